"""Which source gives a feature its value. `/score`, `predict` and `dataset` all ask here.

Callers say what each source holds, and `Sources` has their order. A source can hold raw values by name, for
one row, or one feature's column, for many.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.sources.catalog import catalog_features
from widerank_core.spec.schema import Spec

T = TypeVar("T")


class Sources(NamedTuple, Generic[T]):
    """Best first. The first that has a value wins, even with a null. Without any, the value is missing."""

    sent: T | None = None  # By the request, or in the file's own column.
    live: T | None = None  # Histories and counters.
    changed: T | None = None  # Upserts and deletions, since the table was replaced.
    table: T | None = None  # The catalog, or the users' profiles. A candidate's id stands for its `item_id`.
    clock: T | None = None  # The time of the request, for the spec's `time`.


@dataclass(slots=True)
class Supplied:
    """One source's values of a feature, and the rows that they are for (None: all of them)."""

    column: Column
    rows: Array | None = None


def merged(sources: Sources[dict[str, T]]) -> dict[str, T]:
    """One row's values by name."""
    values: dict[str, T] = {}
    for source in reversed(sources):
        if source:
            values |= source
    return values


def with_request_time(spec: Spec, context: dict[str, Any], now: float) -> dict[str, Any]:
    name = spec.clock_feature
    if name is None or name not in spec.context:
        return context
    return merged(Sources(sent=context, clock={name: as_time(now)}))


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
                values, rows = found.setdefault(name, ([], []))
                values.append(value)
                rows.append(row)
    return {name: (values, np.array(rows)) for name, (values, rows) in found.items()}


def first_supplied(sources: Iterable[Supplied | None], count: int, missing: Callable[[], Column]) -> Column:
    """For each of `count` rows, the value of the first source that has one. `missing` gives one row."""
    present = list(filter(None, sources))
    if present and present[0].rows is None:
        return present[0].column
    picks = np.full(count, -1)
    columns = []
    start = 0
    for source in present:
        rows = np.arange(count) if source.rows is None else source.rows
        (open_places,) = (picks[rows] < 0).nonzero()
        picks[rows[open_places]] = start + open_places
        columns.append(source.column)
        start += len(rows)
    return Column.concat([*columns, missing()]).take(np.where(picks < 0, start, picks))


@dataclass(slots=True)
class Resolver:
    """The item features of some candidates. It only picks rows, so its columns may be parsed or raw."""

    spec: Spec
    ids: Column
    inline: Mapping[str, Supplied]  # With the changes to their items, as the log has them.
    catalog: Table
    places: Array  # Each candidate's row in `catalog`, or -1.
    request_times: Column | None = None  # Needed if the spec's `time` is an item feature.

    def sources(self, name: str) -> Sources[Supplied]:
        sent = self.inline.get(name)
        if sent and sent.rows is None:  # It leaves no gap, so the catalog need not be read.
            return Sources(sent=sent)
        if name == self.spec.item_id:
            return Sources(sent=sent, table=Supplied(self.ids))
        times = self.request_times if name == self.spec.clock_feature else None
        return Sources(
            sent=sent,
            table=None if self.spec.item[name].inline else self.from_catalog(name),
            clock=Supplied(times) if times else None,
        )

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
