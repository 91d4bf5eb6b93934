"""The training rows of rankings that one model served with one catalog."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadValue
from widerank_core.events.join import Joined
from widerank_core.events.logged_catalog import LoggedCatalog
from widerank_core.events.records import ItemId
from widerank_core.features.kinds.category import category, category_keys
from widerank_core.features.kinds.number import NUMBER, with_decimal_point
from widerank_core.features.vocabulary import find
from widerank_core.io.names import find_column
from widerank_core.sources.resolver import (
    Resolver,
    Sources,
    Supplied,
    as_time,
    by_name,
    first_supplied,
    with_request_time,
)
from widerank_core.spec.schema import CLICK, Spec
from widerank_training.feedback.columns import Columns, as_weights, stored

_NOTHING = Column(np.zeros(1, np.int64))


class ShownRows:
    """A ranking's rows share its context, and an item's rows its catalog values.

    So each raw value is kept and converted once, and the columns that are resolved hold places in `_values`.
    """

    def __init__(
        self, rankings: list[Joined], spec: Spec, catalog: LoggedCatalog | None, columns: Columns
    ) -> None:
        self._spec, self._columns = spec, columns
        self._values: list[Any] = [None]
        self._impressions = impressions = [ranking.impression for ranking in rankings]
        self._items = [ranking.items for ranking in rankings]
        lengths = np.array(list(map(len, self._items)))
        self._ranking_of, self._starts = (
            np.repeat(np.arange(len(rankings)), lengths),
            lengths.cumsum() - lengths,
        )
        # These two have a row for each ranking, and the rest one for each item.
        self._context = self._supplied([with_request_time(spec, i.context, i.time) for i in impressions])
        self._request_extra = self._supplied([impression.extra for impression in impressions])
        self._item_extra = self._supplied(self._of_items("extras"))
        self._times = self._kept([as_time(impression.time) for impression in impressions]).take(
            self._ranking_of
        )
        ids = self._of_items("ids")
        distinct = {item: number for number, item in enumerate(dict.fromkeys(ids))}
        id_numbers = np.fromiter(map(distinct.__getitem__, ids), np.int64, len(ids))
        self._ids = self._kept(list(map(category, distinct))).take(id_numbers)
        table, places = self._catalog_rows(catalog, list(distinct))
        inline = self._supplied(self._of_items("features"))
        self._resolver = Resolver(spec, self._ids, inline, table, places[id_numbers], self._times)

    def _of_items(self, name: str) -> list[Any]:
        return list(chain.from_iterable(map(attrgetter(name), self._items)))

    def _kept(self, values: Sequence[Any]) -> Column:
        self._values += values
        return Column(np.arange(len(self._values) - len(values), len(self._values)))

    def _supplied(self, sent: Sequence[Mapping[str, Any] | None]) -> dict[str, Supplied]:
        columns = self._columns
        found = (
            by_name(sent, lambda name, _: name in columns.types or name in columns.extras)
            if any(sent)
            else {}
        )
        return {name: Supplied(self._kept(values), rows) for name, (values, rows) in found.items()}

    def _converted(self, column: Column, convert: Callable[[list[Any]], pa.Array]) -> pa.Array:
        used = pa.array(column.values).dictionary_encode()
        return convert(list(map(self._values.__getitem__, used.dictionary.to_numpy().tolist()))).take(
            used.indices
        )

    def arrays(self) -> list[pa.Array]:
        return [self._array(name, kind) for name, kind in self._columns.types.items()]

    def _array(self, name: str, kind: pa.DataType) -> pa.Array:
        columns = self._columns
        if label := columns.labels.get(name):
            has_event = ~np.isnan(self._event_values(label.event))
            return pa.array([label.negative, label.positive], kind).take(has_event.view(np.int8))
        if name in columns.own:
            return self._own_array(columns.own[name], kind)
        column = first_supplied(self._sources(name), len(self._ids), lambda: _NOTHING)
        if name in columns.weights:
            return as_weights(list(map(self._values.__getitem__, column.values.tolist())))
        feature = self._spec.features.get(name) or columns.features.get(name)
        return self._converted(column, partial(stored, kind=kind, feature=feature))

    def _event_values(self, event: str) -> Array:
        """NaN for the rows that did not have it."""
        values = np.full(len(self._ids), np.nan)
        for start, items in zip(self._starts.tolist(), self._items, strict=True):
            for row, value in items.events.get(event, {}).items():
                values[start + row] = value
        return values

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
        stored = Sources(table=self._resolver.from_catalog(name), clock=times)
        return [self._resolver.inline.get(name), context, *chain(*extras), *stored]

    def _for_each_item(self, by_ranking: Supplied | None) -> Supplied | None:
        if not by_ranking or by_ranking.rows is None:
            return by_ranking and Supplied(by_ranking.column.take(self._ranking_of))
        places = find(by_ranking.rows, self._ranking_of)
        return Supplied(by_ranking.column.take(places[places >= 0]), np.flatnonzero(places >= 0))

    def _own_array(self, name: str, kind: pa.DataType) -> pa.Array:
        match name:
            case "served_at" | "candidate_id":
                return self._converted(
                    self._times if name == "served_at" else self._ids, partial(pa.array, type=kind)
                )
            case "position" | "logged_score":
                return pa.array(self._of_items("positions" if name == "position" else "scores"), kind)
            case "impressions":
                return pa.repeat(pa.scalar(1, kind), len(self._ids))
            case "event_value":
                return pa.array(np.nan_to_num(self._event_values(self._columns.event or CLICK)))
        of_ranking = attrgetter("version" if name == "model_version" else name)
        return pa.array(list(map(of_ranking, self._impressions)), kind).take(self._ranking_of)

    def _catalog_rows(self, catalog: LoggedCatalog | None, ids: list[ItemId]) -> tuple[Table, Array]:
        """Under the names of the file's columns."""
        if not catalog or not self._spec.item_id:
            return {}, np.full(len(ids), -1)
        listed, places = catalog.lookup(self._spec.item_id, category_keys(ids))
        features, table = self._columns.features | self._spec.features, {}
        for name in self._columns.types.keys() - self._columns.weights:
            if (place := find_column(name, catalog.columns)) is not None:
                values = listed[catalog.columns[place]]
                may_be_numbers = name not in features or features[name].has_decimal_mark
                table[name] = self._kept(
                    list(map(_if_number, values)) if may_be_numbers and catalog.decimal == "," else values
                )
        return table, places


def _if_number(value: Any) -> Any:
    """With a decimal point in place of its comma, if that makes it a number."""
    with suppress(BadValue):
        if NUMBER.fullmatch(converted := str(with_decimal_point(value)).strip()):
            return converted
    return value
