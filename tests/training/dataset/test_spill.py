import numpy as np

from widerank_core.column import Column
from widerank_core.features.kinds.number import Number
from widerank_core.io.rows import LABEL
from widerank_training.dataset.spill import FINGERPRINT, Spill


def test_identical_rows_are_counted_across_batches(tmp_path):
    values = np.arange(200_000) % 3 // 2
    spill = Spill.write(
        tmp_path / "rows", [{"x": Column(values * 1.0), LABEL: Column(np.zeros(200_000))}], {"x": Number()}
    )
    (table,) = spill.tables()
    assert (spill.repeats, len(np.unique(table[FINGERPRINT].values))) == (199_998, 200_000)
