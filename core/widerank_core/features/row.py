"""One row, such as a request's context, with its single values as plain Python numbers.

A NumPy call costs as much for one value as for hundreds, so 24 columns of one value each are slow. The
`RowEncoder` reads the `Encoder`'s own tables value by value, and leaves lists and statistics to it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.features.crosses import cross_salt, keys_for_crosses
from widerank_core.features.encoder import Encoded, Encoder
from widerank_core.features.field import Field
from widerank_core.features.vocabulary import Query


@dataclass(slots=True)
class Row:
    singles: dict[str, Any] = field(default_factory=dict)  # A category's key is an int, and others floats.
    columns: Table = field(default_factory=dict)  # Lists, vectors and counters, as columns of one row.

    def add(self, names: Sequence[str], parsed: Column) -> None:
        """`parsed` has a row for each name."""
        if parsed.offsets is None and parsed.values.ndim == 1:
            self.singles.update(zip(names, parsed.values.tolist(), strict=True))
        else:
            self.columns.update(zip(names, parsed.split_rows(), strict=True))

    def column(self, name: str) -> Column:
        if name in self.columns:
            return self.columns[name]
        value = self.singles[name]
        return Column(np.array([value], np.uint64 if isinstance(value, int) else np.float64))

    def table(self, names: Iterable[str]) -> Table:
        return {name: self.column(name) for name in names}


class RowEncoder:
    def __init__(self, encoder: Encoder, paired: Sequence[Field]) -> None:
        """`paired` are the fields whose cross keys the caller needs."""
        self._encoder = encoder
        singles = encoder.layout.singles
        self._categories = [field.feature for field in encoder.queried if not field.is_list]
        self._lists = [field.feature for field in encoder.queried if field.is_list]
        # For each of a number's steps: its fields' indices, and its dense numbers.
        self._by_step = {
            name: list(zip(steps.indices.T.tolist(), steps.dense.tolist(), strict=True))
            for name, steps in encoder.steps.items()
        }
        # For each field: where its index comes among those that `encode` collects, and its offset.
        collected = [*encoder.looked_up, *(place for places in encoder.computed.values() for place in places)]
        self._order = [(collected.index(place), field.offset) for place, field in enumerate(singles)]

        crossed = {field.feature: field for field in [*encoder.crossed, *paired]}
        self._crossed_numbers = {
            name: field.cross_values(encoder.steps[name].values).tolist()
            for name, field in crossed.items()
            if name in encoder.steps
        }
        self._crossed_singles = [name for name in crossed if name in (*self._categories, *encoder.steps)]
        self._crossed_others = [field for name, field in crossed.items() if name not in self._crossed_singles]
        self._salts = np.array([[cross_salt(name)] for name in self._crossed_singles], np.uint64)

    def query(self, row: Row) -> Query:
        singles = np.array([row.singles[name] for name in self._categories], np.uint64)
        lists = [row.columns[name].values for name in self._lists]
        sizes = [1] * len(singles) + [len(keys) for keys in lists]
        return Query(self._encoder.tables, sizes, np.concatenate([singles, *lists]) if lists else singles)

    def encode(self, row: Row, looked_up: Array) -> tuple[Encoded, Table]:
        """With the row's cross keys. `looked_up` is the vocabularies' answer to `query(row)`."""
        encoder = self._encoder
        steps = {name: of.place(row.singles[name]) for name, of in encoder.steps.items()}
        found = looked_up[: len(self._categories)].tolist()
        dense: list[float] = []
        for name in encoder.computed:
            indices, numbers = self._by_step[name][steps[name]] if name in steps else self._compute(name, row)
            found += indices
            dense += numbers
        keys = self._cross_keys(row, steps)
        encoded = encoder.completed(
            np.array([[found[place] + offset for place, offset in self._order]], np.int64),
            np.array([dense], np.float32),
            looked_up[len(self._categories) :],
            row.columns,
            keys,
        )
        return encoded, keys

    def _compute(self, name: str, row: Row) -> tuple[list[int], list[float]]:
        indices, dense = self._encoder.compute(name, row.column(name).values)
        return indices[:, 0].tolist(), dense[0].tolist()

    def _cross_keys(self, row: Row, steps: dict[str, int]) -> Table:
        others = self._crossed_others
        keys = keys_for_crosses(others, row.table([field.feature for field in others]))
        if self._crossed_singles:
            values = [
                [self._crossed_numbers[name][steps[name]] if name in steps else row.singles[name]]
                for name in self._crossed_singles
            ]
            salted = np.array(values, np.uint64) * self._salts
            keys.update(zip(self._crossed_singles, map(Column, salted), strict=True))
        return keys
