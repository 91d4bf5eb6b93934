"""Counting rows and clicks by 64-bit key, out of core."""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.io.table_files import append_table, read_table

_ROWS_PER_PART = 4_000_000


def summed_by_key(keys: Array, counts: Array) -> tuple[Array, Array]:
    """The sorted distinct keys, and the sum of each one's rows of `counts`."""
    order = keys.argsort()
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
    return keys[starts], np.add.reduceat(counts.take(order, axis=0), starts, dtype=np.float64).astype(
        np.float32
    )


class Tally:
    """It deals keys into files by their range, and sums one file at a time. Keys must be spread evenly."""

    def __init__(self, folder: Path, rows: int, bits: int) -> None:
        folder.mkdir()
        self.parts = math.ceil(rows / _ROWS_PER_PART)
        self._files = [folder / str(part) for part in range(self.parts)]
        self._bounds = np.array([2**bits * part // self.parts for part in range(self.parts)], np.uint64)

    def add(self, keys: Array, counts: Array) -> None:
        keys, counts = summed_by_key(keys, counts)
        ends = pairwise([*keys.searchsorted(self._bounds), len(keys)])
        for path, (start, stop) in zip(self._files, ends, strict=True):
            append_table(path, {"keys": Column(keys[start:stop]), "counts": Column(counts[start:stop])})

    def totals(self) -> Iterator[tuple[Array, Array]]:
        """In the order of the keys."""
        for table in map(read_table, self._files):
            yield summed_by_key(table["keys"].values, table["counts"].values)
