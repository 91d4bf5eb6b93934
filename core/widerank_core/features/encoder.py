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
from widerank_core.features.steps import Steps, encode_fields, side_by_side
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

    @classmethod
    def concat(cls, parts: Sequence["Encoded"]) -> "Encoded":
        return cls(
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.dense for part in parts]),
            list(map(Column.concat, zip(*(part.lists for part in parts), strict=True))),
            list(map(Column.concat, zip(*(part.crosses for part in parts), strict=True))),
            np.concatenate([part.statistics for part in parts]),
        )

    def slice(self, start: int, stop: int) -> "Encoded":
        if start == 0 and stop >= len(self):
            return self
        lists, crosses = ([column.slice(start, stop) for column in of] for of in (self.lists, self.crosses))
        rows = slice(start, stop)
        return Encoded(self.indices[rows], self.dense[rows], lists, crosses, self.statistics[rows])

    @property
    def ragged_values(self) -> int:
        """Of all its lists and crosses."""
        return sum(len(column.values) for column in self.lists + self.crosses)


class Encoder:
    """Encodes a layout's fields. The look-up is a separate step, so that callers can batch several."""

    def __init__(self, layout: Layout, counts: CountTable | None = None) -> None:
        self.layout = layout
        self._counts = counts or CountTable()
        singles = layout.singles
        # The single-valued fields, by their places: those with a vocabulary, and each other feature's.
        self.looked_up = [place for place, field in enumerate(singles) if field.table]
        self.computed: dict[str, list[int]] = {}
        for place, field in enumerate(singles):
            if not field.table:
                self.computed.setdefault(field.feature, []).append(place)
        self._fields = {name: [singles[place] for place in places] for name, places in self.computed.items()}
        self.steps = {
            name: Steps(fields)
            for name, fields in self._fields.items()
            if all(field.steps is not None for field in fields)
        }
        self.queried = [field for field in singles + layout.lists if field.table]
        self.tables = tuple(field.table for field in self.queried)
        self.crossed = layout.joined_by([*layout.crosses, *layout.target_statistics])
        self._offsets = np.array([field.offset for field in singles], np.int64)
        self._main_singles = [place for place, field in enumerate(singles) if field.is_main]
        # The order of `coverage`'s columns.
        self.features = [field.feature for field in singles + layout.lists if field.is_main]

    def __call__(self, table: Table, vocabularies: Vocabularies) -> Encoded:
        return self.encode(table, row_count(table), vocabularies.lookup(self.query(table)))

    def query(self, table: Table) -> Query:
        keys = [table[field.feature].values for field in self.queried]
        return Query(self.tables, list(map(len, keys)), np.concatenate(keys) if keys else _NO_KEYS)

    def encode(self, table: Table, count: int, looked_up: Array) -> Encoded:
        """`looked_up` is the vocabularies' answer to `query(table)`."""
        of_singles = len(self.looked_up) * count
        singles = np.empty((len(self._offsets), count), np.int64)
        singles[self.looked_up] = looked_up[:of_singles].reshape(len(self.looked_up), count)
        dense = []
        for name, places in self.computed.items():
            singles[places], numbers = self.compute(name, table[name].values)
            dense.append(numbers)
        indices = np.add(singles.T, self._offsets, order="C")
        keys = keys_for_crosses(self.crossed, table)
        return self.completed(indices, side_by_side(dense, count), looked_up[of_singles:], table, keys)

    def compute(self, name: str, values: Array) -> tuple[Array, Array]:
        """The indices and dense numbers of a feature that is `computed`."""
        steps = self.steps.get(name)
        return steps.encode(values) if steps else encode_fields(self._fields[name], values)

    def completed(self, indices: Array, dense: Array, looked_up: Array, table: Table, keys: Table) -> Encoded:
        """With the lists, whose values are `looked_up`, and with the crosses and statistics of the `keys`."""
        lists = []
        start = 0
        for field in self.layout.lists:
            column = table[field.feature]
            if field.table:
                found = looked_up[start : start + len(column.values)]
                start += len(found)
            else:
                found = field.indices(column.values)
            lists.append(Column(found + field.offset, column.offsets, field.list_weights(column)))
        crosses = [cross_indices(cross, keys) for cross in self.layout.crosses]
        statistics = encode_statistics(self.layout, self._counts, keys, table, len(indices))
        return Encoded(indices, dense, lists, crosses, statistics)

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
    return side_by_side(parts, count)


def counter_counts(layout: Layout, table: Table, count: int) -> Array:
    """[n, counters, 2]. A missing value counts nothing."""
    found = side_by_side([table[name].values for name in layout.counters], count)
    counts: Array = np.fmax(found.astype(np.float32, copy=False), 0).reshape(count, len(layout.counters), 2)
    return counts


def coverage_by_feature(fields: Sequence[Field], vocabularies: Vocabularies, rows: Table) -> dict[str, Array]:
    """`Encoder.coverage` of any number of rows."""
    encoder = Encoder(Layout.arrange(list(fields), []))
    pieces = split_by_cross_terms(rows, [], _COVERAGE_ROWS)
    states = np.concatenate([encoder.coverage(encoder(piece, vocabularies)) for piece in pieces])
    return dict(zip(encoder.features, states.T, strict=True))
