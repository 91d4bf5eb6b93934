"""Columns of arrays: the one shape in which rows travel between files, training and serving."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_ZERO = np.zeros(1, np.int64)


@dataclass(slots=True)
class Column:
    """One value per row or, with `offsets`, a list per row: row i is values[offsets[i]:offsets[i + 1]]."""

    values: Array
    offsets: Array | None = None
    weights: Array | None = None  # Of a weighted list: one for each value.

    @classmethod
    def of_lists(cls, values: Array, lengths: Array, weights: Array | None = None) -> "Column":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.add.accumulate(lengths, out=offsets[1:])
        return cls(values, offsets, weights)

    @classmethod
    def concat(cls, columns: Sequence["Column"]) -> "Column":
        if len(columns) == 1:
            return columns[0]
        values = np.concatenate([column.values for column in columns])
        if all(column.offsets is None for column in columns):
            return cls(values)
        weights = None
        if any(column.weights is not None for column in columns):
            weights = np.concatenate([column.weights_or_ones for column in columns])
        offsets, end = [_ZERO], 0
        for column in columns:
            start, end = end, end + len(column.values)
            offsets.append(
                np.arange(start + 1, end + 1) if column.offsets is None else column.offsets[1:] + start
            )
        return cls(values, np.concatenate(offsets), weights)

    def __len__(self) -> int:
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        if self.offsets is None:
            return np.ones(len(self.values), np.int64)
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def starts(self) -> Array:
        return np.arange(len(self.values)) if self.offsets is None else self.offsets[:-1]

    @property
    def owners(self) -> Array:
        """The row that each value belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def weights_or_ones(self) -> Array:
        return np.ones(len(self.values), np.float32) if self.weights is None else self.weights

    def split_rows(self) -> list["Column"]:
        """A column of one row for each row."""
        if len(self) == 1:
            return [self]
        if self.offsets is None:
            return list(map(Column, self.values[:, None]))
        return [self.slice(row, row + 1) for row in range(len(self))]

    def with_values(self, values: Array) -> "Column":
        """Without the weights."""
        return Column(values, self.offsets)

    def keep_values(self, mask: Array) -> "Column":
        return self._lists_of(mask, np.bincount(self.owners[mask], minlength=len(self)))

    def _lists_of(self, places: Any, lengths: Array) -> "Column":
        return Column.of_lists(
            self.values[places], lengths, None if self.weights is None else self.weights[places]
        )

    def take(self, rows: Array) -> "Column":
        if self.offsets is None:
            return Column(self.values.take(rows, axis=0))
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        ends = lengths.cumsum()
        places = np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + lengths, lengths)
        return self._lists_of(places, lengths)

    def slice(self, start: int, stop: int) -> "Column":
        if self.offsets is None:
            return Column(self.values[start:stop])
        offsets = self.offsets[start : stop + 1]
        weights = None if self.weights is None else self.weights[offsets[0] : offsets[-1]]
        return Column(self.values[offsets[0] : offsets[-1]], offsets - offsets[0], weights)


Table = dict[str, Column]


def row_count(table: Table) -> int:
    return len(next(iter(table.values()), ()))


def take_rows(table: Table, rows: Array) -> Table:
    return {name: column.take(rows) for name, column in table.items()}


def keep_rows(table: Table, mask: Array) -> Table:
    return table if mask.all() else take_rows(table, np.flatnonzero(mask))


def slice_rows(table: Table, start: int, stop: int) -> Table:
    return {name: column.slice(start, stop) for name, column in table.items()}


def value_count(table: Table) -> int:
    return sum(column.values.size for column in table.values())


def concat_rows(tables: Sequence[Table]) -> Table:
    return {name: Column.concat([table[name] for table in tables]) for name in tables[0]}
