"""From parsed columns to the model's inputs. Training and serving both encode with this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Column, Table, row_count
from widerank_core.features.crosses import (
    cross_indices,
    keys_for_crosses,
    split_by_cross_terms,
)
from widerank_core.features.field import FIRST_VALUE_INDEX, Field
from widerank_core.features.layout import Layout
from widerank_core.features.target_statistics import CountTable, served_inputs, statistic_keys
from widerank_core.features.vocabulary import Query, Vocabularies

_COVERAGE_ROWS = 50_000
_NO_KEYS = np.empty(0, np.uint64)


@dataclass(slots=True)
class Encoded:
    """The model's inputs, in the layout's order."""

    indices: Array  # [n, single-valued fields], into the embedding and wide tables.
    dense: Array  # [n, dense inputs]
    lists: list[Column]  # The indices of each list field, with their weights if it has any.
    crosses: list[Column]  # The indices of each cross's terms, into the wide table.
    statistics: Array  # [n, the target statistics' inputs]

    def __len__(self) -> int:
        return len(self.indices)

    def slice(self, start: int, stop: int) -> "Encoded":
        if start == 0 and stop >= len(self):
            return self
        lists, crosses = ([column.slice(start, stop) for column in of] for of in (self.lists, self.crosses))
        rows = slice(start, stop)
        return Encoded(self.indices[rows], self.dense[rows], lists, crosses, self.statistics[rows])


class Encoder:
    """Encodes a layout's fields. The look-up is a separate step, so that callers can batch several.

    Fields with a vocabulary are handled together, as a request's time goes by the number of NumPy calls.
    """

    def __init__(self, layout: Layout, counts: CountTable | None = None) -> None:
        self.layout, self._counts = layout, counts or CountTable()
        singles = list(enumerate(layout.singles))
        self._looked_up = np.array([place for place, field in singles if field.table], np.int64)
        self._computed = [(place, field) for place, field in singles if not field.table]
        queried = [field for field in layout.singles + layout.lists if field.table]
        self._tables, self._queried = tuple(f.table for f in queried), [f.feature for f in queried]
        self._crossed = layout.joined_by([*layout.crosses, *layout.target_statistics])
        self._offsets = np.array([field.offset for field in layout.singles], np.int64)
        self._main_singles = [place for place, field in singles if field.is_main]
        # The order of `coverage`'s columns.
        self.features = [field.feature for field in layout.singles + layout.lists if field.is_main]

    def query(self, table: Table) -> Query:
        keys = [table[name].values for name in self._queried]
        return Query(self._tables, list(map(len, keys)), np.concatenate(keys) if keys else _NO_KEYS)

    def encode(self, table: Table, count: int, looked_up: Array) -> Encoded:
        """`looked_up` is the vocabularies' answer to `query(table)`."""
        layout, start = self.layout, len(self._looked_up) * count
        singles, dense, lists = np.empty((len(layout.singles), count), np.int64), [], []
        singles[self._looked_up] = looked_up[:start].reshape(len(self._looked_up), count)
        for place, field in self._computed:
            values = table[field.feature].values
            singles[place] = indices = field.indices(values)
            if field.dense_width:
                dense.append(field.dense(values, indices))
        for field in layout.lists:
            column = table[field.feature]
            if field.table:
                indices = looked_up[start : (start := start + len(column.values))]
            else:
                indices = field.indices(column.values)
            lists.append(Column(indices + field.offset, column.offsets, field.list_weights(column)))
        keys = keys_for_crosses(self._crossed, table)
        return Encoded(
            indices=np.add(singles.T, self._offsets, order="C"),
            dense=_side_by_side(dense, count),
            lists=lists,
            crosses=[cross_indices(cross, keys) for cross in layout.crosses],
            statistics=encode_statistics(layout, self._counts, keys, table, count),
        )

    def __call__(self, table: Table, vocabularies: Vocabularies) -> Encoded:
        return self.encode(table, row_count(table), vocabularies.lookup(self.query(table)))

    def coverage(self, encoded: Encoded) -> Array:
        """[n, features]: MISSING_INDEX, OOV_INDEX (for a list, if any value is) or FIRST_VALUE_INDEX."""
        columns = [(encoded.indices - self._offsets)[:, self._main_singles]]
        for field, column in zip(self.layout.lists, encoded.lists, strict=True):
            columns.append(np.minimum.reduceat(column.values, column.starts)[:, None] - field.offset)
        lowest: Array = np.minimum(np.concatenate(columns, axis=1), FIRST_VALUE_INDEX)
        return lowest.astype(np.uint8)


def encode_statistics(
    layout: Layout, counts: CountTable, cross_keys: Table, counters: Table, count: int
) -> Array:
    parts = []
    if layout.target_statistics:
        parts.append(counts.inputs(statistic_keys(layout.target_statistics, cross_keys), layout.click_rate))
    if layout.counters:
        parts.append(served_inputs(counter_counts(layout, counters, count), layout.click_rate))
    return _side_by_side(parts, count)


def _side_by_side(parts: list[Array], count: int) -> Array:
    if len(parts) > 1:
        return np.concatenate(parts, axis=1)
    return parts[0] if parts else np.empty((count, 0), np.float32)


def counter_counts(layout: Layout, table: Table, count: int) -> Array:
    """[n, counters, 2]. A missing value counts nothing."""
    found = np.empty((count, len(layout.counters), 2), np.float32)
    for place, name in enumerate(layout.counters):
        np.fmax(table[name].values, 0, out=found[:, place])
    return found


def coverage_by_feature(fields: Sequence[Field], vocabularies: Vocabularies, rows: Table) -> dict[str, Array]:
    """`Encoder.coverage` of any number of rows."""
    encoder = Encoder(Layout.arrange(list(fields), []))
    pieces = split_by_cross_terms(rows, [], _COVERAGE_ROWS)
    states = np.concatenate([encoder.coverage(encoder(piece, vocabularies)) for piece in pieces])
    return dict(zip(encoder.features, states.T, strict=True))
