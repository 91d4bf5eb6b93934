"""`evaluate --by`: dividing rows by a column's values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue
from widerank_core.features.feature import Feature
from widerank_core.features.field import Spellings
from widerank_core.features.kinds.boolean import Boolean
from widerank_core.features.kinds.categories import Categories
from widerank_core.features.kinds.category import Category
from widerank_core.features.kinds.history import written_keys
from widerank_core.features.kinds.number import Number
from widerank_core.features.kinds.time import Time
from widerank_core.hashing import MISSING_KEY
from widerank_core.io.cells import ArrowCells
from widerank_core.io.names import folded
from widerank_core.io.rows import Source
from widerank_core.sources.resolver import as_time
from widerank_core.spec.schema import Spec

MISSING, OTHERS = "(missing)", "(others)"
_MOST_SLICES, _MOST_DAYS, _RANGES, _DAY = 20, 100, 5, 86_400


def _kind_of(cells: ArrowCells) -> Feature:
    """Of a column that the spec does not declare. Whole numbers may be ids, so they are categories."""
    if cells.flattened():
        return Categories()
    with suppress(BadValue):
        return Number() if (Number().parse_cells(cells).values % 1 > 0).any() else Category()
    with suppress(BadValue):
        Time().parse_cells(cells)
        return Time()
    return Category()


class Slicer:
    """A time goes by day, a number with many values by fifths, and a list by each of its values."""

    def __init__(self, spec: Spec, column: str) -> None:
        self.column = column
        kinds = {folded(name): feature for name, feature in spec.features.items()}
        if spec.time:
            kinds[folded(spec.time.column)] = spec.time.feature
        feature = kinds.get(folded(column))
        is_usable = feature and (feature.is_categorical or isinstance(feature, Number | Time | Boolean))
        self._feature, self._is_settled = (feature, True) if feature and is_usable else (Category(), False)
        self._spellings: Spellings = {}
        self.source = Source(column, self._parse)

    def _parse(self, cells: ArrowCells) -> Column:
        def noted(values: Sequence[Any]) -> Column:
            column = self._feature.parse(values)
            self._spellings |= self._feature.spellings(values)
            return column

        if not self._is_settled:
            self._feature, self._is_settled = _kind_of(cells), True
        return cells.apply(noted) if self._feature.is_categorical else self._feature.parse_cells(cells)

    def slices(self, column: Column) -> Iterator[tuple[str, Array]]:
        """Each one's name and rows."""
        is_missing = self._feature.is_missing(column)
        found = self._by_value(column) if self._feature.is_categorical else self._in_order(column.values)
        for name, rows in [*found, (MISSING, np.flatnonzero(is_missing))]:
            if len(rows):
                yield name, rows

    def _by_value(self, column: Column) -> Iterator[tuple[str, Array]]:
        keys, counts = np.unique(column.values[column.values != MISSING_KEY], return_counts=True)
        common, owners = keys[np.argsort(-counts, kind="stable")[:_MOST_SLICES]], column.owners
        for key, written in zip(common, written_keys(common), strict=True):
            yield self._spellings.get(int(key), written), np.unique(owners[column.values == key])
        yield OTHERS, np.unique(owners[~np.isin(column.values, np.append(common, MISSING_KEY))])

    def _in_order(self, values: Array) -> Iterator[tuple[str, Array]]:
        values = values // _DAY * _DAY if isinstance(self._feature, Time) else values
        known = np.sort(values[~np.isnan(values)])
        if len(starts := np.unique(known)) > (
            _MOST_DAYS if isinstance(self._feature, Time) else _MOST_SLICES
        ):
            starts = np.unique(known[np.arange(_RANGES) * len(known) // _RANGES])
        for start, stop in pairwise([*starts, np.inf]):
            rows = np.flatnonzero((values >= start) & (values < stop))
            yield " to ".join(dict.fromkeys(map(self._spelled, (start, values[rows].max())))), rows

    def _spelled(self, value: float) -> str:
        if isinstance(self._feature, Boolean):
            return "true" if value else "false"
        return f"{as_time(value):%Y-%m-%d}" if isinstance(self._feature, Time) else f"{value:.12g}"
