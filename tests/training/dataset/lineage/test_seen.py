import numpy as np
import pytest

from widerank_core.column import Column
from widerank_core.hashing import scramble
from widerank_training.dataset.lineage.seen import SeenRows
from widerank_training.dataset.rows.spill import FINGERPRINT, IDENTITY, SPLIT_KEY


def rows(numbers):
    keys = Column(scramble(np.array(numbers, np.uint64)))
    return {IDENTITY: keys, SPLIT_KEY: keys, FINGERPRINT: keys}


@pytest.fixture
def seen(monkeypatch):
    """Of 100,000 rows, it can remember 5,000."""
    monkeypatch.setattr("widerank_training.dataset.lineage.seen._MOST_HASHES", 5000)
    remembered = SeenRows()
    remembered.add(rows(range(100_000)))
    return remembered


def test_a_long_history_leaves_new_rows_new(seen):
    assert seen.is_unseen(rows(range(100_000, 103_000))).all()


def test_old_rows_are_never_taken_for_new_among_them(seen):
    unseen = seen.is_unseen(rows(range(97_000, 103_000)))
    assert (unseen[:3000].any(), unseen[3000:].any()) == (False, True)
