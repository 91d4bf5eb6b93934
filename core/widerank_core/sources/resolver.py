"""Which source gives a feature its value. `/score` and `dataset` both ask here.

An inline value wins, even a null. Next comes the candidate's id, for the spec's `item_id`, and the catalog,
for the other features that are not `inline`. Otherwise the value is missing, except for the spec's
`time`, which is the time of the request.

A row's changes count as inline values that the request's own override, and so does a user's profile.

The resolver only picks rows, so its columns can hold parsed values, as in `/score`, or raw ones.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.sources.catalog import catalog_features
from widerank_core.spec.schema import Spec


@dataclass(slots=True)
class Supplied:
    """One source's values of a feature, and the candidates that they are for (None: all of them)."""

    column: Column
    rows: Array | None = None


def with_request_time(spec: Spec, context: dict[str, Any], now: float) -> dict[str, Any]:
    if (name := spec.clock_feature) and name in spec.context and name not in context:
        return context | {name: as_time(now)}
    return context


def as_time(seconds: float) -> datetime:
    """A raw value that no time format can misread."""
    return datetime.fromtimestamp(seconds, UTC)


def by_name(
    sent: Sequence[Mapping[str, Any] | None], is_wanted: Callable[[str, int], bool]
) -> dict[str, tuple[list[Any], Array | None]]:
    """From each candidate's values by name, to each name's values and the candidates that sent them.

    `is_wanted(name, candidate)` is asked before anything is collected, so countless names cost little.
    """
    complete = list(filter(None, sent))
    if len(complete) == len(sent) and len(set(map(len, complete))) == 1:
        names = [name for name in complete[0] if is_wanted(name, 0)]
        with suppress(KeyError):  # Usually every candidate sends the same features.
            if len(names) == len(complete[0]):
                return {name: (list(map(itemgetter(name), complete)), None) for name in names}
    found: dict[str, tuple[list[Any], list[int]]] = {}
    for row, of_candidate in enumerate(sent):
        for name, value in (of_candidate or {}).items():
            if name in found or is_wanted(name, row):
                values, rows = found.get(name) or found.setdefault(name, ([], []))
                values.append(value)
                rows.append(row)
    return {name: (values, np.array(rows)) for name, (values, rows) in found.items()}


def first_supplied(sources: Iterable[Supplied | None], count: int, missing: Callable[[], Column]) -> Column:
    """For each of `count` rows, the value of the first source that has one. `missing` gives one row."""
    present = filter(None, sources)
    if (first := next(present, None)) and first.rows is None:
        return first.column
    picks, columns, start = np.full(count, -1), [], 0
    for source in [first, *present] if first else []:
        rows = np.arange(count) if source.rows is None else source.rows
        (open_places,) = (picks[rows] < 0).nonzero()
        picks[rows[open_places]] = start + open_places
        columns.append(source.column)
        start += len(rows)
    return Column.concat([*columns, missing()]).take(np.where(picks < 0, start, picks))


@dataclass(slots=True)
class Resolver:
    spec: Spec
    ids: Column
    inline: Mapping[str, Supplied]
    catalog: Table
    places: Array  # Each candidate's row in `catalog`, or -1.
    request_times: Column | None = None  # Needed if the spec's `time` is an item feature.

    def sources(self, name: str) -> Iterator[Supplied | None]:
        """An item feature's sources, best first. One is only read if those before it leave a gap."""
        yield self.inline.get(name)
        if name == self.spec.item_id:
            yield Supplied(self.ids)
        elif not self.spec.item[name].inline:
            yield self.from_catalog(name)
        if self.request_times and name == self.spec.clock_feature:
            yield Supplied(self.request_times)

    def from_catalog(self, name: str) -> Supplied | None:
        if name not in self.catalog:
            return None
        (rows,) = (self.places >= 0).nonzero()
        return Supplied(
            self.catalog[name].take(self.places[rows]), None if len(rows) == len(self.ids) else rows
        )

    def features(self, names: Iterable[str]) -> Table:
        """Where the sources hold parsed values."""
        return {
            name: first_supplied(self.sources(name), len(self.ids), partial(self.spec.item[name].missing, 1))
            for name in names
        }

    def is_catalog_only(self) -> Array:
        """For each candidate, whether it is in the catalog and overrides nothing."""
        plain: Array = (self.places >= 0) & ~self._sends_any(self.inline)
        return plain

    def is_unknown(self) -> Array:
        """For each candidate, whether the catalog lacks it and it sent none of the catalog's features."""
        spec = self.spec
        expected = set(catalog_features(spec) if spec.item_id else spec.item) - {spec.item_id}
        unknown: Array = (self.places < 0) & ~self._sends_any(expected) & bool(expected or self.catalog)
        return unknown

    def _sends_any(self, names: Iterable[str]) -> Array:
        sends = np.zeros(len(self.ids), bool)
        for supplied in filter(None, map(self.inline.get, names)):
            sends[slice(None) if supplied.rows is None else supplied.rows] = True
        return sends
