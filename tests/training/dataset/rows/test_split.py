import numpy as np
import pytest

from widerank_core.column import Column
from widerank_core.io.rows import TIME
from widerank_training.dataset.rows.spill import FINGERPRINT, SPLIT_KEY
from widerank_training.dataset.rows.split import with_more_validation


def rows(times, random, copies=1):
    keys = random.integers(2**63, size=len(times), dtype=np.uint64)
    fingerprints = random.integers(2**63, size=len(times) * copies, dtype=np.uint64)
    columns = {TIME: np.repeat(times, copies), SPLIT_KEY: np.repeat(keys, copies), FINGERPRINT: fingerprints}
    return {name: Column(values) for name, values in columns.items()}


def test_the_cross_search_borrows_the_latest_training_rows():
    random = np.random.default_rng(0)
    training, validation = with_more_validation(
        rows(random.permutation(900.0 - np.arange(900)), random), rows(901.0 + np.arange(50), random)
    )
    assert sorted(training[TIME].values) == list(range(1, 851))
    assert sorted(validation[TIME].values) == list(range(851, 951))


@pytest.mark.parametrize("seed", range(5))
def test_copies_are_borrowed_together(seed):
    random = np.random.default_rng(seed)
    training, validation = with_more_validation(rows(np.zeros(300), random, 7), rows(np.zeros(50), random))
    assert len(validation[TIME]) >= 100
    assert not set(training[SPLIT_KEY].values) & set(validation[SPLIT_KEY].values)
