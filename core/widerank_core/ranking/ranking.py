"""A scored request, and its entries as callers see them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from widerank_core.column import Array, Table
from widerank_core.events.records import ItemId
from widerank_core.features.encoder import Encoded
from widerank_core.ranking.candidates import Candidates
from widerank_core.ranking.messages import Explanation


class Stopwatch:
    """Seconds spent in each stage of a request."""

    def __init__(self) -> None:
        self._started = self._last = time.perf_counter()
        self.stages: dict[str, float] = {}

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.stages[stage], self._last = self.stages.get(stage, 0.0) + now - self._last, now

    @property
    def milliseconds(self) -> float:
        """From the start to the last lap."""
        return round(1000 * (self._last - self._started), 3)


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    """A ScoredItem that is quick to make and to encode."""

    id: ItemId
    score: float
    explanation: Explanation | None = None


@dataclass(slots=True)
class Used:
    """What the tables and the live state added to a request. The log needs it."""

    candidates: Candidates
    context: dict[str, Any]  # With the user's profile.
    live: Table  # Of the context, one row; of the items, one for each candidate.


@dataclass(slots=True)
class Ranking:
    ids: Sequence[ItemId]  # In the request's order, like `scores`.
    scores: Array
    order: Array  # The indices of the candidates to return, best first.
    unknown_items: list[ItemId] = field(default_factory=list)
    explanations: dict[int, Explanation] | None = None
    # For the metrics of missing and unknown values.
    context: Encoded | None = None
    item_coverage: Array | None = None
    cached_items: int = 0
    is_degraded: bool = False
    used: "Used | None" = None

    @classmethod
    def of(cls, candidates: Candidates, scores: Array, top_k: int | None, is_unknown: Array) -> "Ranking":
        values = scores if candidates.bids is None else scores * candidates.bids
        deleted = [row for row, change in candidates.changed.items() if change.is_deleted]
        if deleted:
            kept = np.delete(np.arange(len(values)), deleted)
            order = kept[_best_first(values[kept], top_k)]
            is_unknown[deleted] = True
        else:
            order = _best_first(values, top_k)
        return cls(candidates.ids, scores, order, candidates.distinct_ids(is_unknown))

    def entries(self) -> list[Entry]:
        order = self.order.tolist()
        ids, scores = map(self.ids.__getitem__, order), self.scores.take(self.order).tolist()
        if self.explanations:
            return list(map(Entry, ids, scores, map(self.explanations.get, order)))
        return list(map(Entry, ids, scores))


def _best_first(values: Array, top_k: int | None) -> Array:
    """Ties keep the request's order."""
    order = (-values).argsort()
    ranked = values.take(order)
    ties = ranked[1:] == ranked[:-1]
    if np.count_nonzero(ties):  # Far quicker than a stable sort from the start.
        order[1:] += (~ties).cumsum() * len(values)
        order.sort()
        order %= len(values)
    return order[: top_k if top_k is None else min(top_k, len(order))]
