"""From rankings and their events to outcomes: what each new line adds to what was counted of its ranking."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from widerank_core.column import Column, Table
from widerank_core.errors import BadValue
from widerank_core.events.records import Candidate, ItemId
from widerank_core.events.shown import shown_places
from widerank_core.features.feature import Feature, sound_values
from widerank_core.features.kinds.category import category, category_keys
from widerank_core.features.vocabulary import find
from widerank_core.live.definitions import Outcomes, definitions, source_features
from widerank_core.sources.resolver import Resolver, Supplied, by_name
from widerank_core.spec.schema import Spec
from widerank_service.live.records import RankingRecord
from widerank_service.live.tail import Served

_CANDIDATES = msgspec.json.Decoder(list[ItemId | Candidate])


class _Row(NamedTuple):
    order: int  # The place of its line among the new ones.
    time: float
    context: int
    candidate: ItemId | Candidate
    impressions: int
    event: str | None  # For histories.
    counted_event: str | None  # For counters.


@dataclass
class OutcomeRows:
    contexts: list[dict[str, Any]] = field(default_factory=list)
    rows: list[_Row] = field(default_factory=list)

    def add(
        self,
        served: Served,
        record: RankingRecord,
        counted: int | None,
        arrivals: Sequence[tuple[int, float]],
    ) -> None:
        """`counted` is how many of the record's events an earlier fold took, or None for a new ranking.

        `arrivals` has the order and the time of each of the others.
        """
        candidates = _CANDIDATES.decode(served.candidates) if served.top_k or record.events else []
        ids = [category(c.id if isinstance(c, Candidate) else c) for c in candidates] if record.events else []
        places = {item: place for place, item in reversed(list(enumerate(ids)))}

        def shown(events: Sequence[tuple[str, str]]) -> set[int]:
            by_place: dict[int, set[str]] = {}
            for item, event in events:
                if item in places:
                    by_place.setdefault(places[item], set()).add(event)
            return set(shown_places(by_place, served.top_k, record.needs_views))

        before = set() if counted is None else shown(record.events[:counted])
        after = shown(record.events)
        number = len(self.contexts)
        first = len(self.rows)
        for place in before ^ after:
            change = 1 if place in after else -1
            self.rows.append(_Row(-1, served.time, number, candidates[place], change, None, None))
        newly_shown = after - before
        for item, event in record.events[: counted or 0]:  # Those that came before any view.
            if places.get(item) in newly_shown:
                self.rows.append(_Row(-1, served.time, number, candidates[places[item]], 0, None, event))
        for (item, event), (order, time) in zip(record.events[counted or 0 :], arrivals, strict=True):
            if item in places:
                counted_event = event if places[item] in after else None
                self.rows.append(_Row(order, time, number, candidates[places[item]], 0, event, counted_event))
        if len(self.rows) > first:
            self.contexts.append(msgspec.json.decode(served.context))

    def outcomes(self, spec: Spec, catalog: Table) -> Outcomes:
        _, times, contexts, candidates, impressions, events, counted_events = zip(
            *sorted(self.rows, key=attrgetter("order")), strict=True
        )
        names = source_features(spec)
        table = {
            name: _parsed(spec.context[name], [context.get(name) for context in self.contexts]).take(
                np.array(contexts)
            )
            for name in names
            if name in spec.context
        }
        table |= _item_features(spec, catalog, candidates, [name for name in names if name in spec.item])
        amounts, counted = (
            {d.event: np.array([event == d.event for event in of], np.float32) for d in definitions(spec)}
            for of in (events, counted_events)
        )
        return Outcomes(table, np.array(times), np.array(impressions, np.float32), amounts, counted)


def _parsed(feature: Feature, values: Sequence[Any]) -> Column:
    """The version that served may not have checked them."""
    try:
        return feature.parse(values)
    except BadValue:
        return feature.parse(sound_values(feature, values))


def _item_features(
    spec: Spec, catalog: Table, candidates: Sequence[ItemId | Candidate], names: list[str]
) -> Table:
    keys = category_keys([c.id if isinstance(c, Candidate) else c for c in candidates])
    sent = [msgspec.json.decode(c.features) if isinstance(c, Candidate) else None for c in candidates]
    inline = {
        name: Supplied(_parsed(spec.item[name], values), rows)
        for name, (values, rows) in by_name(sent, lambda name, _: name in names).items()
    }
    places = find(catalog[str(spec.item_id)].values, keys) if catalog else np.full(len(keys), -1)
    return Resolver(spec, Column(keys), inline, catalog, places).features(names)
