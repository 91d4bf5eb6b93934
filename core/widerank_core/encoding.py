"""From parsed columns to the model's inputs. Training and serving both encode with this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Column, Table, row_count, slice_rows
from widerank_core.crosses import cross_keys, cross_rows, term_counts
from widerank_core.layout import FIRST_VALUE_ROW, MISSING_ROW, Field, Layout
from widerank_core.values import MISSING_KEY
from widerank_core.vocabulary import Query, Vocabularies

_TERMS_PER_PIECE = 2_000_000
_THURSDAY = 3  # The weekday of 1 January 1970, counted from Monday.


@dataclass(slots=True)
class Encoded:
    """Row numbers into the model's tables, in the layout's order."""

    rows: Array  # [n, single-valued fields]
    quantiles: Array  # [n, numbers]
    lists: list[Column]
    crosses: list[Column]

    def __len__(self) -> int:
        return len(self.rows)

    def slice(self, start: int, stop: int) -> "Encoded":
        if start == 0 and stop >= len(self):
            return self
        return Encoded(
            self.rows[start:stop],
            self.quantiles[start:stop],
            [column.slice(start, stop) for column in self.lists],
            [column.slice(start, stop) for column in self.crosses],
        )


class Encoder:
    """Encodes a layout's fields. The look-up is a separate step, so that callers can batch several."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._crossed = layout.joined_by(layout.crosses)
        self._offsets = np.array([field.offset for field in layout.singles], np.int64)
        self._main_singles = [place for place, field in enumerate(layout.singles) if field.is_main]
        # The order of `coverage`'s columns.
        self.features = [field.feature for field in layout.singles + layout.lists if field.is_main]

    def queries(self, table: Table) -> list[Query]:
        return [(field.table, table[field.feature].values) for field in self.layout.vocabularies]

    def encode(self, table: Table, count: int, answers: Iterator[Array]) -> Encoded:
        """`answers` yields the look-up's result for each of `queries(table)`."""
        singles, quantiles, lists = [], [], []
        for field in self.layout.fields:
            column = table[field.feature]
            rows = next(answers) if field.kind == "vocabulary" else computed_rows(field, column.values)
            if field.is_list:
                lists.append(column.with_values(rows + field.offset))
            else:
                singles.append(rows)
            if field.kind == "fine_buckets":
                quantiles.append(field.quantiles[rows])
        keys = keys_for_crosses(self._crossed, table)
        return Encoded(
            rows=np.add(np.array(singles, np.int64).reshape(len(singles), count).T, self._offsets, order="C"),
            quantiles=np.array(quantiles, np.float32).reshape(len(quantiles), count).T.copy(),
            lists=lists,
            crosses=[cross_rows(cross, keys) for cross in self.layout.crosses],
        )

    def __call__(self, table: Table, vocabularies: Vocabularies) -> Encoded:
        return self.encode(table, row_count(table), iter(vocabularies.rows(self.queries(table))))

    def coverage(self, encoded: Encoded) -> Array:
        """[n, features]: MISSING_ROW, UNKNOWN_ROW (for a list, if any value is) or FIRST_VALUE_ROW."""
        columns = [(encoded.rows - self._offsets)[:, self._main_singles]]
        for field, column in zip(self.layout.lists, encoded.lists, strict=True):
            columns.append(np.minimum.reduceat(column.values, column.starts)[:, None] - field.offset)
        lowest: Array = np.minimum(np.concatenate(columns, axis=1), FIRST_VALUE_ROW)
        return lowest.astype(np.uint8)


def keys_for_crosses(fields: Sequence[Field], table: Table) -> Table:
    """A category joins a cross by its value, a number by its bucket and a time by its hour."""
    keys = {}
    for field in fields:
        column = table[field.feature]
        if field.kind not in ("vocabulary", "hashed"):
            column = Column(computed_rows(field, column.values))
        keys[field.feature] = cross_keys(field.feature, column)
    return keys


def computed_rows(field: Field, values: Array) -> Array:
    """Rows within a field that needs no vocabulary. A number on an edge belongs to the bucket above it."""
    if field.kind == "hashed":
        rows = (values % np.uint64(field.size - FIRST_VALUE_ROW)).view(np.int64) + FIRST_VALUE_ROW
        rows[values == MISSING_KEY] = MISSING_ROW
        return rows
    if field.kind in ("buckets", "fine_buckets"):
        return field.bucket_rows.take(field.bounds.searchsorted(values, side="right"))
    part = values // 3600 % 24 if field.kind == "hour" else (values // 86400 + _THURSDAY) % 7
    return np.where(np.isnan(values), MISSING_ROW, part + FIRST_VALUE_ROW).astype(np.int64)


def pieces(table: Table, crosses: Sequence[Sequence[str]], most_rows: int) -> Iterator[Table]:
    """Cut a table into runs of rows whose cross terms fit in a modest amount of memory."""
    rows = row_count(table)
    totals = np.concatenate([[0], term_counts(crosses, table, rows).cumsum()])
    start = 0
    while start < rows:
        fitting = int(totals.searchsorted(totals[start] + _TERMS_PER_PIECE, side="right")) - 1
        stop = min(max(fitting, start + 1), start + most_rows)
        yield slice_rows(table, start, stop)
        start = stop
