"""Which items of one ranking were shown, where, and what people did with them."""

import itertools
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from widerank_core.events.records import Candidate, Impression, ItemId
from widerank_core.features.kinds.category import category
from widerank_core.spec.schema import VIEW

# A feedback event as the join finds it: the item's id, the event, its time, its position and its value.
Received = tuple[str, str, float, int | None, float | None]


class _Score(msgspec.Struct, gc=False):
    score: float


_FEATURES = msgspec.json.Decoder(dict[str, Any] | None)
_SCORES = msgspec.json.Decoder(list[_Score])
_spelled = lru_cache(2**16, typed=True)(category)


@dataclass(slots=True)
class Shown:
    """One ranking's shown items. Each list has an entry for each of them."""

    ids: Sequence[ItemId]
    positions: Sequence[int]  # As displayed, from 1.
    scores: Sequence[float]
    features: Sequence[dict[str, Any] | None]  # Those sent inline.
    extras: Sequence[dict[str, Any] | None]
    # By event, and then by the item's place in the lists: its value, or 0.
    events: dict[str, dict[int, float]]

    def __len__(self) -> int:
        return len(self.ids)


def shown_items(
    impression: Impression,
    received: Iterable[Received],
    deadline: float,
    needs_views: bool,
    counts: Counter[str],
) -> Shown:
    """A repeated id's feedback goes to its first place. Events that do not count are tallied in `counts`."""
    candidates: list[Any] = impression.candidates
    has_objects = Candidate in set(map(type, candidates))
    ids = [c.id if isinstance(c, Candidate) else c for c in candidates] if has_objects else candidates
    places: dict[str, int] = {}
    events: dict[int, dict[str, float]] = {}
    stated: dict[int | str, int] = {}  # Positions by place, or by id for an item from elsewhere.
    for item, event, when, position, value in received:
        places = places or dict(zip(map(_spelled, reversed(ids)), reversed(range(len(ids))), strict=True))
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
    scores, nothing = _SCORES.decode(impression.scores) if shown else [], [None] * len(shown)
    by_event: dict[str, dict[int, float]] = {}
    for row, place in enumerate(shown if events else ()):
        for event in events.get(place, ()):
            by_event.setdefault(event, {})[row] = events[place][event]
    return Shown(
        ids=[ids[place] for place in shown],
        positions=_positions(stated, shown),
        scores=[scores[place].score for place in shown],
        features=[_features(impression, at) for at in shown]
        if has_objects or impression.counters
        else nothing,
        extras=[getattr(candidates[place], "extra", None) for place in shown] if has_objects else nothing,
        events=by_event,
    )


def shown_places(events: Mapping[int, Container[str]], top_k: int | None, needs_views: bool) -> list[int]:
    """With views, the items that have any event. Without, the `top_k`, unless this frontend `needs_views`."""
    has_views = any(VIEW in of_item for of_item in events.values())
    return sorted(events) if has_views else [] if needs_views else list(range(top_k or 0))


def _features(impression: Impression, place: int) -> dict[str, Any] | None:
    candidate = impression.candidates[place]
    sent = _FEATURES.decode(candidate.features) if isinstance(candidate, Candidate) else None
    counters = {name: values[place] for name, values in impression.counters.items()}
    return (sent or {}) | counters if counters else sent


def _positions(stated: dict[int | str, int], shown: list[int]) -> list[int]:
    """The items whose position no event states fill the free positions, in the order of the response."""
    if not (stated and shown):
        return [place + 1 for place in shown]
    free = itertools.filterfalse(set(stated.values()).__contains__, itertools.count(1))
    positions = [stated.get(place) or next(free) for place in range(shown[-1] + 1)]
    return [positions[place] for place in shown]
