"""The training rows of rankings that one model served with one catalog."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadValue
from widerank_core.events.join import Joined
from widerank_core.events.logged_catalog import LoggedCatalog
from widerank_core.features.kinds.category import category, category_keys
from widerank_core.features.kinds.number import NUMBER, with_decimal_point
from widerank_core.features.kinds.time import Time
from widerank_core.io.names import find_column
from widerank_core.sources.resolver import Resolver, Supplied, by_name, first_supplied
from widerank_core.spec.schema import Spec
from widerank_training.feedback.columns import Columns, as_weights, stored

_NOTHING = Column(np.array([None]))


class ShownRows:
    def __init__(
        self, rankings: list[Joined], spec: Spec, catalog: LoggedCatalog | None, columns: Columns
    ) -> None:
        self._spec, self._columns = spec, columns
        self._impressions = [ranking.impression for ranking in rankings for _ in ranking.items]
        self._items = [item for ranking in rankings for item in ranking.items]
        candidates = [item.candidate for item in self._items]
        self._ids = [candidate.id for candidate in candidates]
        self._context = _supplied([impression.context for impression in self._impressions])
        self._extras = [
            _supplied([c.extra for c in candidates]),
            _supplied([i.extra for i in self._impressions]),
        ]
        inline = _supplied([msgspec.json.decode(candidate.features) for candidate in candidates])
        self._resolver = Resolver(spec, _raw(self._ids), inline, *self._catalog_rows(catalog))

    def arrays(self) -> list[pa.Array]:
        return [self._array(name, kind) for name, kind in self._columns.types.items()]

    def _array(self, name: str, kind: pa.DataType) -> pa.Array:
        columns = self._columns
        if name in columns.labels:
            return pa.array([columns.labels[name][item.clicked] for item in self._items], kind)
        if name in columns.own:
            return pa.array(self._own_values(columns.own[name]), kind)
        values = first_supplied(self._sources(name), len(self._items), lambda: _NOTHING).values
        # The rows of a ranking share its context's very objects, so each object is converted once.
        _, firsts, codes = np.unique(
            np.fromiter(map(id, values), np.int64), return_index=True, return_inverse=True
        )
        distinct = values[firsts].tolist()
        feature = self._spec.features.get(name) or columns.features.get(name)
        return (as_weights(distinct) if name in columns.weights else stored(distinct, kind, feature)).take(
            codes
        )

    def _sources(self, name: str) -> Iterable[Supplied | None]:
        """The serving version's features are what it used. Another column takes whatever was logged."""
        if name in self._spec.context:
            return [self._context.get(name)]
        if name in self._spec.item:
            return self._resolver.sources(name)
        # An extra value also stands in for a feature of its name that only another version has.
        keys = [name] if name in self._columns.features else []
        keys += [key for key, column in self._columns.extras.items() if column == name]
        extras = [sent.get(key) for key in keys for sent in self._extras]
        return [
            self._resolver.inline.get(name),
            self._context.get(name),
            *extras,
            self._resolver.from_catalog(name),
        ]

    def _own_values(self, name: str) -> Sequence[Any] | Array:
        match name:
            case "request_id":
                return [impression.request_id for impression in self._impressions]
            case "served_at":
                return Time().canonical([impression.time for impression in self._impressions])
            case "model_version":
                return [impression.version for impression in self._impressions]
            case "shuffled":
                return [impression.shuffled for impression in self._impressions]
            case "candidate_id":
                return list(map(category, self._ids))
            case "position":
                return [item.position for item in self._items]
        return [item.score for item in self._items]

    def _catalog_rows(self, catalog: LoggedCatalog | None) -> tuple[Table, Array]:
        """Under the names of the file's columns."""
        if not catalog or not self._spec.item_id:
            return {}, np.full(len(self._ids), -1)
        listed, places = catalog.lookup(self._spec.item_id, category_keys(self._ids))
        features, table = self._columns.features | self._spec.features, {}
        for name in self._columns.types.keys() - self._columns.weights:
            if (place := find_column(name, catalog.columns)) is not None:
                values = listed[catalog.columns[place]]
                may_be_numbers = name not in features or features[name].python_type is float
                table[name] = _raw(
                    list(map(_if_number, values)) if may_be_numbers and catalog.decimal == "," else values
                )
        return table, places


def _raw(values: Sequence[Any]) -> Column:
    return Column(np.fromiter(values, object, len(values)))


def _supplied(sent: Sequence[Mapping[str, Any] | None]) -> dict[str, Supplied]:
    return {name: Supplied(_raw(values), rows) for name, (values, rows) in by_name(sent).items()}


def _if_number(value: Any) -> Any:
    """With a decimal point in place of its comma, if that makes it a number."""
    with suppress(BadValue):
        if NUMBER.fullmatch(converted := str(with_decimal_point(value)).strip()):
            return converted
    return value
