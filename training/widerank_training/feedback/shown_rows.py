"""The training rows of rankings that one model served with one catalog."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadValue
from widerank_core.events.join import Joined
from widerank_core.events.logged_catalog import LoggedCatalog
from widerank_core.features.kinds.category import category, category_keys
from widerank_core.features.kinds.number import NUMBER, with_decimal_point
from widerank_core.features.vocabulary import find
from widerank_core.io.names import find_column
from widerank_core.sources.resolver import (
    Resolver,
    Supplied,
    as_time,
    by_name,
    first_supplied,
    with_request_time,
)
from widerank_core.spec.schema import CLICK, Spec
from widerank_training.feedback.columns import Columns, as_weights, stored

_NOTHING = Column(np.array([None]))


class ShownRows:
    def __init__(
        self, rankings: list[Joined], spec: Spec, catalog: LoggedCatalog | None, columns: Columns
    ) -> None:
        self._spec, self._columns = spec, columns
        impressions = [ranking.impression for ranking in rankings]
        self._impressions = [ranking.impression for ranking in rankings for _ in ranking.items]
        self._items = [item for ranking in rankings for item in ranking.items]
        self._ids = [item.id for item in self._items]
        self._ranking_of = np.repeat(np.arange(len(rankings)), [len(ranking.items) for ranking in rankings])
        wanted = columns.types.keys() | columns.extras.keys()
        # These two have a row for each ranking, and the rest one for each item.
        self._context = _supplied([with_request_time(spec, i.context, i.time) for i in impressions], wanted)
        self._request_extra = _supplied([impression.extra for impression in impressions], wanted)
        self._item_extra = _supplied([item.extra for item in self._items], wanted)
        self._times = _raw([as_time(impression.time) for impression in impressions]).take(self._ranking_of)
        inline = _supplied([item.features for item in self._items], wanted)
        self._resolver = Resolver(spec, _raw(self._ids), inline, *self._catalog_rows(catalog), self._times)

    def arrays(self) -> list[pa.Array]:
        return [self._array(name, kind) for name, kind in self._columns.types.items()]

    def _array(self, name: str, kind: pa.DataType) -> pa.Array:
        columns = self._columns
        if name in columns.labels:
            return pa.array([columns.labels[name].of(item) for item in self._items], kind)
        if name in columns.own:
            return pa.array(self._own_values(columns.own[name]), kind)
        values = first_supplied(self._sources(name), len(self._items), lambda: _NOTHING).values
        if name in columns.weights:
            return as_weights(values.tolist())
        feature = self._spec.features.get(name) or columns.features.get(name)
        return _once_each(partial(stored, kind=kind, feature=feature), values)

    def _sources(self, name: str) -> Iterable[Supplied | None]:
        """The serving version's features are what it used. Another column takes whatever was logged."""
        if name in self._spec.item:
            return self._resolver.sources(name)
        context = self._for_each_item(self._context.get(name))
        if name in self._spec.context:
            return [context]
        # An extra value also stands in for a feature of its name that only another version has.
        keys = [name] if name in self._columns.features else []
        keys += [key for key, column in self._columns.extras.items() if column == name]
        extras = (
            (self._item_extra.get(key), self._for_each_item(self._request_extra.get(key))) for key in keys
        )
        times = Supplied(self._times) if name in self._columns.clocks else None
        return [
            self._resolver.inline.get(name),
            context,
            *chain(*extras),
            self._resolver.from_catalog(name),
            times,
        ]

    def _for_each_item(self, by_ranking: Supplied | None) -> Supplied | None:
        if not by_ranking or by_ranking.rows is None:
            return by_ranking and Supplied(by_ranking.column.take(self._ranking_of))
        places = find(by_ranking.rows, self._ranking_of)
        return Supplied(by_ranking.column.take(places[places >= 0]), np.flatnonzero(places >= 0))

    def _own_values(self, name: str) -> Sequence[Any] | Array:
        match name:
            case "request_id":
                return [impression.request_id for impression in self._impressions]
            case "served_at":
                return self._times.values
            case "model_version":
                return [impression.version for impression in self._impressions]
            case "shuffled":
                return [impression.shuffled for impression in self._impressions]
            case "candidate_id":
                return list(map(category, self._ids))
            case "impressions":
                return [1] * len(self._items)
            case "position":
                return [item.position for item in self._items]
            case "event_value":
                return [item.events.get(self._columns.event or CLICK, 0.0) for item in self._items]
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
                may_be_numbers = name not in features or features[name].has_decimal_mark
                table[name] = _raw(
                    list(map(_if_number, values)) if may_be_numbers and catalog.decimal == "," else values
                )
        return table, places


def _once_each(convert: Callable[[list[Any]], pa.Array], values: Array) -> pa.Array:
    """The rows of a ranking share its context's very objects, and those of an item its catalog's."""
    _, firsts, codes = np.unique(
        np.fromiter(map(id, values), np.int64), return_index=True, return_inverse=True
    )
    return convert(values[firsts].tolist()).take(codes)


def _raw(values: Sequence[Any]) -> Column:
    return Column(np.fromiter(values, object, len(values)))


def _supplied(sent: Sequence[Mapping[str, Any] | None], wanted: Container[str]) -> dict[str, Supplied]:
    found = by_name(sent, lambda name, _: name in wanted)
    return {name: Supplied(_raw(values), rows) for name, (values, rows) in found.items()}


def _if_number(value: Any) -> Any:
    """With a decimal point in place of its comma, if that makes it a number."""
    with suppress(BadValue):
        if NUMBER.fullmatch(converted := str(with_decimal_point(value)).strip()):
            return converted
    return value
