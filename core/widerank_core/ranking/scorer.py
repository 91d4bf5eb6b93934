"""The scorer behind /score, the Python API and the dry run."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from widerank_core.column import Table, row_count, slice_rows
from widerank_core.errors import BadRequest, DamagedStore
from widerank_core.events.records import new_request_id
from widerank_core.features.crosses import keys_for_crosses, term_counts
from widerank_core.features.layout import CrossSide
from widerank_core.hashing import MISSING_KEY
from widerank_core.limits import MAX_CROSS_TERMS
from widerank_core.live.reading import FrozenState, StateSource
from widerank_core.live.state import LiveState
from widerank_core.logits import sigmoid
from widerank_core.model.graphs import PairOutputs, SideOutputs
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.model.parallel import ParallelRunner
from widerank_core.ranking import explanations
from widerank_core.ranking import live as live_values
from widerank_core.ranking.context import Declared
from widerank_core.ranking.item_outputs import ItemOutputs
from widerank_core.ranking.items import ItemSide
from widerank_core.ranking.messages import ScoreRequest, ScoreResponse, as_request
from widerank_core.ranking.ranking import Ranking, Stopwatch, Used
from widerank_core.resources import DEFAULT_ITEM_CACHE_MB
from widerank_core.sources.tables import TableFiles, Tables
from widerank_core.store.state import StoreState
from widerank_core.store.store import Store

PROBE_TOLERANCE = 1e-5
_FEW_TERMS = 65_536


def declared_in(state: StoreState) -> Declared:
    return {"context": frozenset(state.declared_context), "item": frozenset(state.declared_item)}


class Scorer:
    """One version with its tables and its live state. It is safe to share between threads.

    >>> scorer = Scorer.load("models")
    >>> scorer.score({"user_id": 42}, ["258", {"id": "100", "features": {"year": 1996}}])["scores"]
    """

    def __init__(
        self,
        loaded: LoadedVersion,
        tables: TableFiles | None = None,
        declared: Declared | None = None,
        runner: ParallelRunner | None = None,
        item_cache_mb: float = DEFAULT_ITEM_CACHE_MB,
        state: StateSource | None = None,
    ) -> None:
        self.loaded, self.spec, self.tables = loaded, loaded.spec, Tables(loaded.spec, tables or TableFiles())
        self.state = state or FrozenState(loaded.live_state)
        self.store_id = ""  # For the log.
        self.declared: Declared = declared or {"context": (), "item": ()}
        self._model, self._runner = loaded.model, runner or ParallelRunner()
        self.items = ItemSide(loaded, self.tables.items, self._runner, int(item_cache_mb * 2**20))

    @classmethod
    def load(
        cls, store: str | Path = "models", version: int | None = None, *, with_catalog: bool = True
    ) -> Self:
        """The store's live version, or the given one, with the store's tables, and its own live state."""
        opened = Store(store)
        state, version = opened.state(), opened.live_version() if version is None else version
        scorer = cls(
            LoadedVersion(opened.bundle(version), version),
            opened.tables(state) if with_catalog else None,
            declared_in(state),
        )
        scorer.replay_probes()
        return scorer

    @property
    def version(self) -> int:
        return self.loaded.version

    @property
    def catalog_items(self) -> int:
        return row_count(self.tables.items)

    def score(
        self,
        context: Mapping[str, Any],
        candidates: Sequence[Any],
        top_k: int | None = None,
        explain: bool = False,
        *,
        features: Mapping[str, Sequence[Any]] | None = None,
        bids: Sequence[float] | None = None,
    ) -> ScoreResponse:
        """Rank candidates as POST /score does, and return its response. Raises BadRequest where it gives 422.

        A candidate is an id, or a dict with `id` and optionally `features` and `bid`. NumPy values are fine.
        `features` and `bids` give the same by columns, which is quicker.
        """
        fields = {"context": context, "candidates": list(candidates), "top_k": top_k, "explain": explain}
        ranking = self.rank(as_request(fields | {"features": features, "bids": bids}))
        return ScoreResponse(
            request_id=new_request_id(time.time()),
            model_version=self.version,
            scores=msgspec.to_builtins(ranking.entries()),
            unknown_items=ranking.unknown_items,
        )

    def rank(
        self, request: ScoreRequest, watch: Stopwatch | None = None, now: float | None = None
    ) -> Ranking:
        return self._rank(request, self.state, watch or Stopwatch(), now or time.time())

    def _rank(self, request: ScoreRequest, state: StateSource, watch: Stopwatch, now: float) -> Ranking:
        user = self.loaded.parser.user(request.context)
        if user != MISSING_KEY and (profile := self.tables.profile(user)):
            request = msgspec.structs.replace(request, context=profile | request.context)
        context, candidates = self.loaded.parser.parse(request, self.declared, now)
        if changes := self.tables.changed_items.rows:
            candidates.note_changes(changes)
        used = Used(candidates, request.context, {})
        watch.lap("parse")
        if not request.candidates:
            return Ranking([], np.empty(0), np.empty(0, np.int64), used=used)
        if reading := state.read(user, now) if self.loaded.live_features else None:
            used.live = live_values.of_context(self.loaded.live_features, reading, context, request.context)
            context |= used.live
            watch.lap("state")

        pending = self.items.gather(candidates, self.declared, now, request.explain)
        watch.lap("items")

        terms, encoders = self._count_cross_terms("context", context, 1, 0), self._model.encoders
        query = of_context = encoders["context"].query(context)
        if uncached := pending.to_compute:
            terms = self._count_cross_terms("item", uncached, row_count(uncached), terms)
            query += encoders["item"].query(uncached)
        indices, split = self._model.vocabularies.lookup(query), len(of_context.keys)
        watch.lap("lookup")

        encoded = encoders["context"].encode(context, 1, indices[:split])
        context_outputs = self._model.sessions.side("context", encoded)
        items = self.items.complete(pending, indices[split:])
        watch.lap("halves")

        context_keys = keys_for_crosses(self._model.paired["context"], context)
        item_keys, counters = items.cross_keys(self._model.paired["item"]), {}
        terms = self._count_cross_terms("pair", context_keys | item_keys, len(items.half), terms)
        if reading:
            counters = live_values.of_items(
                self.items.counters, reading, context_keys | item_keys, items.counters
            )
            used.live |= counters
            watch.lap("state")
        pairs = self._score_pairs(context_keys, context_outputs, items, item_keys, counters, terms)
        watch.lap("pairs")

        ranking = Ranking.of(candidates, sigmoid(pairs.logit), request.top_k, items.is_unknown)
        ranking.cached_items = len(candidates.ids) - pending.misses
        ranking.context, ranking.item_coverage = encoded, items.coverage
        ranking.used, ranking.is_degraded = used, bool(reading and reading.is_degraded)
        if request.explain:
            wide, bias = (context_outputs.wide, items.wide, pairs.wide), self.loaded.manifest.bias
            ranking.explanations = explanations.by_part(
                self._model.layout, bias, wide, pairs.deep, ranking.order
            )
            if ranking.explanations:
                explanations.add_features(ranking, self.loaded, self.tables, context, uncached | counters)
        watch.lap("rank")
        return ranking

    def _score_pairs(
        self,
        context_keys: Table,
        outputs: SideOutputs,
        items: ItemOutputs,
        item_keys: Table,
        counters: Table,
        terms: int,
    ) -> PairOutputs:
        def score(start: int, stop: int) -> PairOutputs:
            part, keys = (
                SideOutputs(items.half[start:stop], items.wide[start:stop]),
                slice_rows(item_keys, start, stop),
            )
            return self._model.pair(outputs, part, context_keys | keys, slice_rows(counters, start, stop))

        return self._runner.run(score, len(items.half), self.loaded.pair_cost, terms / len(items.half))

    def _count_cross_terms(self, side: CrossSide, table: Table, rows: int, earlier: int) -> int:
        """The request's cross terms so far. Too many are refused before they are made."""
        crosses = self.loaded.list_crosses[side]
        terms = sum(math.prod(len(table[name].values) for name in cross) for cross in crosses)
        if terms > _FEW_TERMS:  # That was a quick upper bound.
            terms = int(term_counts(crosses, table, rows).sum())
        terms += earlier
        if terms > MAX_CROSS_TERMS:
            reason = f"the request makes {terms:,.0f} cross terms, past the limit of {MAX_CROSS_TERMS:,}"
            raise BadRequest("candidates", f"{reason}; send fewer candidates or shorter lists", "limit")
        return terms

    def replay_probes(self) -> None:
        """Demand the scores that this version gave when it was trained. That also warms it."""
        for probe in self.loaded.manifest.probes:
            ranking = self._rank(
                as_request(probe.request), FrozenState(LiveState()), Stopwatch(), time.time()
            )
            gap = float(np.abs(ranking.scores - probe.scores).max())
            if not gap <= PROBE_TOLERANCE:
                raise DamagedStore(
                    f"version {self.version} failed its dry run: a probe's score is off by {gap:.1e}"
                )
