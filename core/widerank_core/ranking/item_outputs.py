"""All that depends on an item alone, as arrays with a row per item: the form in which it is cached."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.features.field import Field


@dataclass(slots=True)
class ItemOutputs:
    half: Array
    wide: Array  # [n, 1]: the sum of its wide terms. For an explanation, each of them.
    coverage: Array
    is_unknown: Array
    counters: Array  # [n, the item's counters, 2]: those that were sent inline, and NaN for the others.
    # For each field that is crossed with the context, its cross keys. A list's are packed into bytes.
    packed_keys: Sequence[Array]

    @classmethod
    def of_arrays(cls, arrays: Sequence[Array]) -> "ItemOutputs":
        return cls(arrays[0], arrays[1], arrays[2], arrays[3], arrays[4], arrays[5:])

    def arrays(self) -> list[Array]:
        return [self.half, self.wide, self.coverage, self.is_unknown, self.counters, *self.packed_keys]

    def cross_keys(self, paired: Sequence[Field]) -> Table:
        return {
            field.feature: _unpack(keys.tolist()) if field.is_list else Column(keys)
            for field, keys in zip(paired, self.packed_keys, strict=True)
        }


def pack_keys(keys: Column) -> Array:
    if keys.offsets is None:
        return keys.values
    joined = keys.values.tobytes()
    return np.array([joined[start:stop] for start, stop in pairwise((8 * keys.offsets).tolist())], object)


def _unpack(lists: list[bytes]) -> Column:
    lengths = np.fromiter(map(len, lists), np.int64, len(lists)) // 8
    return Column.of_lists(np.frombuffer(b"".join(lists), np.uint64), lengths)
