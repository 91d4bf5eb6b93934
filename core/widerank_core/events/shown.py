"""Which items of one ranking were shown, where, and what people did with them."""

import itertools
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from widerank_core.events.records import Candidate, Impression, ItemId
from widerank_core.features.kinds.category import category
from widerank_core.spec.schema import VIEW

_FEATURES = msgspec.json.Decoder(dict[str, Any] | None)


class _Score(msgspec.Struct):
    score: float


class Received(NamedTuple):
    """A feedback event, as the join finds it."""

    id: str
    event: str
    time: float
    position: int | None
    value: float | None


@dataclass(frozen=True)
class Shown:
    position: int  # As displayed, from 1.
    id: ItemId
    features: dict[str, Any] | None  # Those sent inline.
    extra: dict[str, Any] | None
    score: float
    events: dict[str, float]  # Each with its value, or 0.


def shown_items(
    impression: Impression,
    received: Iterable[Received],
    deadline: float,
    needs_views: bool,
    counts: Counter[str],
) -> list[Shown]:
    """A repeated id's feedback goes to its first place. Events that do not count are tallied in `counts`."""
    candidates = [c if isinstance(c, Candidate) else Candidate(c) for c in impression.candidates]
    places: dict[str, int] = {}
    events: dict[int, dict[str, float]] = {}
    stated: dict[int | str, int] = {}  # Positions by place, or by id for an item from elsewhere.
    for item, event, when, position, value in received:
        places = places or {category(c.id): place for place, c in reversed(list(enumerate(candidates)))}
        if position and when <= deadline:
            stated.setdefault(places.get(item, item), position)
        if item not in places:
            counts["unmatched_events"] += 1
        elif event in events.get(places[item], ()):
            counts["duplicate_events"] += 1
        elif when > deadline:
            counts["late_events"] += 1
        else:
            events.setdefault(places[item], {})[event] = value or 0.0
    shown = shown_places(events, impression.top_k, needs_views)
    scores = msgspec.json.decode(impression.scores, type=list[_Score]) if shown else []
    positions = _positions(stated, shown[-1] + 1 if shown else 0)
    return [
        Shown(positions[at], c.id, _features(impression, at), c.extra, scores[at].score, events.get(at, {}))
        for at, c in zip(shown, map(candidates.__getitem__, shown), strict=True)
    ]


def shown_places(events: Mapping[int, Container[str]], top_k: int | None, needs_views: bool) -> list[int]:
    """With views, the items that have any event. Without, the `top_k`, unless this frontend `needs_views`."""
    has_views = any(VIEW in of_item for of_item in events.values())
    return sorted(events) if has_views else [] if needs_views else list(range(top_k or 0))


def _features(impression: Impression, place: int) -> dict[str, Any] | None:
    candidate = impression.candidates[place]
    sent = _FEATURES.decode(candidate.features) if isinstance(candidate, Candidate) else None
    counters = {name: values[place] for name, values in impression.counters.items()}
    return (sent or {}) | counters if counters else sent


def _positions(stated: dict[int | str, int], places: int) -> list[int]:
    """The items whose position no event states fill the free positions, in the order of the response."""
    taken = set(stated.values())
    free = (position for position in itertools.count(1) if position not in taken)
    return [stated.get(place) or next(free) for place in range(places)]
