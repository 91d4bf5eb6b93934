"""Encoding a number by look-ups.

A price has a few hundred buckets, and a time 168 hours of the week. So what the feature's fields make of
each such step is worked out once, and a value then needs one search, however many fields there are.
"""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from widerank_core.column import Array
from widerank_core.features.field import Field


def encode_fields(fields: Sequence[Field], values: Array) -> tuple[Array, Array]:
    """One feature's indices, as [fields, n], and its dense numbers, as [n, their width]."""
    indices = [field.indices(values) for field in fields]
    dense = [f.dense(values, own) for f, own in zip(fields, indices, strict=True) if f.dense_width]
    return np.array(indices), side_by_side(dense, len(values))


def side_by_side(parts: list[Array], count: int) -> Array:
    if len(parts) > 1:
        return np.concatenate(parts, axis=1)
    return parts[0] if parts else np.empty((count, 0), np.float32)


class Steps:
    """Of one feature. The last step is for a missing value, as NaN sorts past infinity."""

    def __init__(self, fields: Sequence[Field]) -> None:
        lowest = np.unique(np.concatenate([np.asarray(field.steps) for field in fields]))
        self.values = np.append(lowest, np.nan)  # One for each step.
        self.indices, self.dense = encode_fields(fields, self.values)
        self._period = fields[0].period
        self._ends = np.append(lowest[1:], np.inf)
        self._listed_ends = self._ends.tolist()

    def places(self, values: Array) -> Array:
        return self._ends.searchsorted(values % self._period if self._period else values, side="right")

    def place(self, value: float) -> int:
        return bisect_right(self._listed_ends, value % self._period if self._period else value)

    def encode(self, values: Array) -> tuple[Array, Array]:
        """As `encode_fields`."""
        places = self.places(values)
        return self.indices.take(places, axis=1), self.dense.take(places, axis=0)
