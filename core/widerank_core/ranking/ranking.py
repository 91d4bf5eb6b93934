"""A ranked request: what its stages found, and its entries as callers see them."""

from dataclasses import dataclass, field

import msgspec
import numpy as np

from widerank_core.column import Array
from widerank_core.events.records import ItemId
from widerank_core.ranking.candidates import Candidates
from widerank_core.ranking.context import Context
from widerank_core.ranking.encoding import Inputs
from widerank_core.ranking.live import LiveValues
from widerank_core.ranking.messages import Explanation


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    """A ScoredItem that is quick to make and to encode."""

    id: ItemId
    score: float
    explanation: Explanation | None = None


@dataclass(slots=True)
class Ranking:
    """The defaults are those of a request without candidates."""

    context: Context
    candidates: Candidates
    live: LiveValues = field(default_factory=LiveValues)
    inputs: Inputs | None = None
    cached_items: int = 0
    scores: Array = field(default_factory=lambda: np.empty(0))  # In the request's order.
    order: Array = field(default_factory=lambda: np.empty(0, np.int64))  # The page, as indices into it.
    explanations: dict[int, Explanation] | None = None

    @property
    def unknown_items(self) -> list[ItemId]:
        return self.candidates.unknown_ids(self.inputs.items.is_unknown) if self.inputs else []

    def entries(self) -> list[Entry]:
        order = self.order.tolist()
        ids = map(self.candidates.ids.__getitem__, order)
        scores = self.scores.take(self.order).tolist()
        if self.explanations:
            return list(map(Entry, ids, scores, map(self.explanations.get, order)))
        return list(map(Entry, ids, scores))
