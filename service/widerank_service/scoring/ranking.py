"""A scored request, and its entries as callers see them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from widerank_core.column import Array
from widerank_core.events import ItemId
from widerank_core.graphs import Arrays
from widerank_core.layout import CrossSide, Layout
from widerank_core.spec import Side
from widerank_service.scoring.messages import Explanation

_SIDES: tuple[CrossSide, ...] = ("context", "item", "pair")


class Stopwatch:
    """Seconds spent in each stage of a request."""

    def __init__(self) -> None:
        self.started = self._last = time.perf_counter()
        self.stages: dict[str, float] = {}

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.stages[stage], self._last = self.stages.get(stage, 0.0) + now - self._last, now


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    """A ScoredItem that is quick to make and to encode."""

    id: ItemId
    score: float
    explanation: Explanation | None = None


@dataclass(slots=True)
class Ranking:
    ids: Sequence[ItemId]  # In the request's order, like `scores`.
    scores: Array
    order: Array  # The indices of the candidates to return, best first.
    unknown_items: list[ItemId] = field(default_factory=list)
    explanations: dict[int, Explanation] | None = None
    coverage: dict[Side, Array] = field(default_factory=dict)
    cached_items: int = 0

    def entries(self) -> list[Entry]:
        order = self.order.tolist()
        ids, scores = map(self.ids.__getitem__, order), self.scores[self.order].tolist()
        if self.explanations:
            return list(map(Entry, ids, scores, map(self.explanations.get, order)))
        return list(map(Entry, ids, scores))


def explain(layout: Layout, bias: float, outputs: Arrays, rows: Array) -> dict[int, Explanation]:
    """`outputs` holds all three graphs' results."""
    parts = {side: layout.of_side(side).wide_parts for side in _SIDES if f"{side}_wide" in outputs}
    explanations = {}
    for row in rows.tolist():
        wide: dict[str, float] = {}
        for side, names in parts.items():
            terms = outputs[f"{side}_wide"][0 if side == "context" else row].tolist()
            for name, term in zip(
                names, terms, strict=False
            ):  # A side without features has one term, a zero.
                wide[name] = wide.get(name, 0.0) + term
        deep = float(outputs["deep"][row]) if "deep" in outputs else 0.0
        explanations[row] = Explanation(bias=bias, deep=deep, wide=wide)
    return explanations
