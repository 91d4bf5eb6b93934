from typing import get_args

import numpy as np
import pytest

from widerank_core.column import Column, row_count
from widerank_core.features.kinds.number import Number
from widerank_core.io.rows import LABEL, weights_of
from widerank_training.dataset.rows.spill import FINGERPRINT, Spill
from widerank_training.dataset.rows.split import Part, Split


def spilled(folder, values, labels):
    table = {"x": Column(np.asarray(values, float)), LABEL: Column(np.asarray(labels, np.float32))}
    spill = Spill.write(folder / "rows", [table], {"x": Number()})
    return spill, next(spill.tables())


def test_identical_rows_are_counted_across_batches(tmp_path):
    spill, table = spilled(tmp_path, np.arange(200_000) % 3 // 2, np.arange(200_000) % 5 == 0)
    assert (spill.repeats, len(np.unique(table[FINGERPRINT].values))) == (199_996, 200_000)


@pytest.mark.parametrize(("copies", "same_label"), [(2, True), (2, False), (16, False), (60, True)])
def test_copies_stay_on_one_side(tmp_path, copies, same_label):
    random, values = np.random.default_rng(0), np.tile(np.arange(3000), copies)
    labels = random.random(len(values)) < 0.3
    spill, table = spilled(tmp_path, values, labels[values] if same_label else labels)
    parts = [set(values[Split.of_log(spill).is_in(part, table)]) for part in get_args(Part)]
    assert sum(map(len, parts)) == 3000
    assert min(map(len, parts)) > 100


@pytest.mark.parametrize(("distinct", "copies"), [(2, 5000), (50, 16), (500, 200)])
def test_few_distinct_rows_still_split_well(tmp_path, distinct, copies):
    values = np.tile(np.arange(distinct), copies)
    spill, table = spilled(tmp_path, values, np.random.default_rng(0).random(len(values)) < 0.2)
    split = Split.of_log(spill)
    assert len(set(values[split.is_in("training", table)])) == distinct
    for part in ("validation", "test"):
        chosen = split.is_in(part, table)
        assert chosen.mean() == pytest.approx(split.share, rel=0.25)
        assert table[LABEL].values[chosen].mean() == pytest.approx(0.2, abs=2.5 * 0.4 / np.sqrt(chosen.sum()))


def test_the_test_rows_keep_every_rare_click(tmp_path, monkeypatch):
    monkeypatch.setattr("widerank_training.dataset.rows.split._MOST_ROWS", 1000)
    spill, table = spilled(tmp_path, np.arange(200_000), np.random.default_rng(0).random(200_000) < 0.005)
    split = Split.of_log(spill)
    whole, sample = table[LABEL].values[split.is_in("test", table)], split.sample("test", spill, [table])
    assert (sample[LABEL].values.sum(), row_count(sample) < 1300) == (whole.sum(), True)
    assert np.average(sample[LABEL].values, weights=weights_of(sample)) == pytest.approx(
        whole.mean(), rel=0.1
    )
