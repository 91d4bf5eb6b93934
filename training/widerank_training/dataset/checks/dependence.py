"""Whether one column's value follows from another's, as a brand does from an item's id."""

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.hashing import MISSING_KEY, scramble

_FEWEST_PAIRS = 10


class Key:
    """A column of ids in a sample whose rows are in a random order. Rows without an id say nothing."""

    def __init__(self, ids: Column) -> None:
        order = ids.values.argsort(kind="stable")
        sorted_ids = ids.values[order]
        is_pair = (sorted_ids[1:] == sorted_ids[:-1]) & (sorted_ids[1:] != MISSING_KEY)
        self._first = order[:-1][is_pair]
        self._second = order[1:][is_pair]
        self.distinct_rows = np.sort(order[np.append(True, ~is_pair)])  # One row of each id.

    @property
    def recurs(self) -> bool:
        return len(self._first) >= _FEWEST_PAIRS

    def agreement(self, column: Column) -> float:
        """How often two rows with one id have the same value."""
        return self._agreement(_row_hashes(column))

    def _agreement(self, values: Array) -> float:
        return float((values[self._first] == values[self._second]).mean()) if self.recurs else np.nan

    def decides(self, column: Column) -> bool:
        """Whether they nearly always do, beyond how often any two rows do."""
        values = _row_hashes(column)
        return self.recurs and bool(1 - self._agreement(values) <= 0.05 * (values[1:] != values[:-1]).mean())


def _row_hashes(column: Column) -> Array:
    firsts = column.values if column.values.ndim == 1 else column.values[:, 0].astype(np.float64)
    hashes: Array = scramble(np.nan_to_num(firsts).view(np.uint64))
    return hashes if column.offsets is None else np.add.reduceat(hashes, column.starts)
