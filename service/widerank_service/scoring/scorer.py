"""The scorer behind /score, the Python API, `predict`, `evaluate` and the dry run."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from widerank_core.catalog import Catalog
from widerank_core.column import Array, Table, row_count, slice_rows
from widerank_core.crosses import term_counts
from widerank_core.encoding import keys_for_crosses, pieces
from widerank_core.errors import BadRequest
from widerank_core.events import new_request_id
from widerank_core.files import DamagedStore
from widerank_core.graphs import Arrays
from widerank_core.layout import CrossSide
from widerank_core.limits import MAX_CROSS_TERMS, MAX_EXPLAINED
from widerank_core.logits import sigmoid
from widerank_core.parsing import all_missing
from widerank_core.store import Store, StoreState
from widerank_service.scoring.halves import COVERAGE, UNKNOWN, item_arrays, paired_keys
from widerank_service.scoring.item_cache import ItemCache
from widerank_service.scoring.items import Items
from widerank_service.scoring.messages import ScoreRequest, ScoreResponse, as_request, check_nesting
from widerank_service.scoring.model import Model
from widerank_service.scoring.parts import Parts
from widerank_service.scoring.ranking import Ranking, Stopwatch, explain
from widerank_service.scoring.reading import Declared
from widerank_service.settings import DEFAULT_ITEM_CACHE_MB

PROBE_TOLERANCE = 1e-5
_FILL_ROWS = 512


def declared_in(state: StoreState) -> Declared:
    return {"context": frozenset(state.declared_context), "item": frozenset(state.declared_item)}


class Scorer:
    """One version with one catalog. It is safe to share between threads.

    >>> scorer = Scorer.load("models")
    >>> scorer.score({"user_id": 42}, ["258", {"id": "100", "features": {"year": 1996}}])["scores"]
    """

    def __init__(
        self,
        model: Model,
        catalog: Catalog | None = None,
        declared: Declared | None = None,
        parts: Parts | None = None,
        item_cache_mb: float = DEFAULT_ITEM_CACHE_MB,
    ) -> None:
        self.model, self.catalog = model, catalog
        self.declared: Declared = declared or {"context": (), "item": ()}
        self._network, self._parts = model.network, parts or Parts()
        self._catalog_table: Table = {}
        if catalog and model.spec.item_id:
            catalog.hold(self)
            self._catalog_table = catalog.columns(model.spec)
        example = self._arrays_of(
            {name: all_missing(feature, 1) for name, feature in model.spec.item.items()}
        )
        self._cache = ItemCache(example, int(item_cache_mb * 2**20))

    @classmethod
    def load(
        cls, store: str | Path = "models", version: int | None = None, *, with_catalog: bool = True
    ) -> Self:
        """The store's live version, or the given one, with the store's catalog."""
        opened = Store(store)
        state, version = opened.state(), opened.live_version() if version is None else version
        scorer = cls(
            Model(opened.bundle(version), version),
            opened.catalog(state) if with_catalog else None,
            declared_in(state),
        )
        scorer.replay_probes()
        return scorer

    @property
    def version(self) -> int:
        return self.model.version

    @property
    def catalog_items(self) -> int:
        return row_count(self._catalog_table)

    def score(
        self,
        context: Mapping[str, Any],
        candidates: Sequence[Any],
        top_k: int | None = None,
        explain: bool = False,
    ) -> ScoreResponse:
        """Rank candidates as POST /score does, and return its response. Raises BadRequest where it gives 422.

        A candidate is an id, or a dict with `id` and optionally `features` and `bid`. NumPy values are fine.
        """
        fields = {"context": context, "candidates": list(candidates), "top_k": top_k, "explain": explain}
        ranking = self.rank(as_request(fields))
        return ScoreResponse(
            request_id=new_request_id(time.time()),
            model_version=self.version,
            scores=msgspec.to_builtins(ranking.entries()),
            unknown_items=ranking.unknown_items,
        )

    def logits(self, rows: Table) -> Array:
        """For a log's parsed rows, each with a context of its own, as if each were shown first."""
        return self._network.logits(rows)

    def rank(self, request: ScoreRequest, watch: Stopwatch | None = None) -> Ranking:
        watch, model = watch or Stopwatch(), self.model
        context = model.reader.context(request.context, self.declared)
        candidates = model.reader.candidates(request.candidates)
        if request.extra:
            check_nesting("extra", [request.extra])
        if not request.candidates:
            return Ranking([], np.empty(0), np.empty(0, np.int64))
        if request.explain and min(len(candidates.ids), request.top_k or math.inf) > MAX_EXPLAINED:
            raise BadRequest(
                "explain", f"the limit is {MAX_EXPLAINED:,} explained entries; set top_k", "limit"
            )
        watch.lap("parse")

        context_encoder, network = self._network.encoders["context"], self._network
        items, fresh = self._cache.get(candidates.tags)
        watch.lap("items")
        new = None
        if len(fresh):
            sent = model.reader.inline(candidates, fresh, self.declared)
            watch.lap("parse")
            new = Items(model.spec, self._catalog_table, candidates.keys[fresh], sent)
        terms = self._count_terms("context", context, 1, 0)
        if new:
            terms = self._count_terms("item", new.table, len(fresh), terms)

        # One look-up serves the context and every item that is not cached.
        queries = context_encoder.queries(context) + (
            network.encoders["item"].queries(new.table) if new else []
        )
        answers = iter(network.vocabularies.rows(queries))
        watch.lap("lookup")

        encoded = context_encoder.encode(context, 1, answers)
        context_outputs = network.graphs.side("context", encoded)
        if new:
            computed = self._computed(new, candidates.tags[fresh], answers)
            for name, array in (items or {}).items():
                array[fresh] = computed[name]
            items = items or computed
        assert items
        watch.lap("halves")

        outputs = self._pair_outputs(context, context_outputs, items, terms)
        watch.lap("pairs")

        scores = sigmoid(outputs["logit"])
        order = _best_first(scores if candidates.bids is None else scores * candidates.bids, request.top_k)
        ranking = Ranking(candidates.ids, scores, order, candidates.distinct_ids(items[UNKNOWN]))
        ranking.cached_items = len(scores) - len(fresh)
        ranking.coverage = {"context": context_encoder.coverage(encoded), "item": items[COVERAGE]}
        if request.explain:
            ranking.explanations = explain(
                network.layout, model.manifest.bias, outputs | context_outputs | items, order
            )
        watch.lap("rank")
        return ranking

    def _computed(self, new: Items, tags: Array, answers: Iterator[Array]) -> Arrays:
        encoded = self._network.encoders["item"].encode(new.table, len(tags), answers)
        arrays = item_arrays(self.model, self._parts, new.table, encoded, new.are_unknown())
        self._cache.put(tags, arrays, new.are_just_the_catalog_s())
        return arrays

    def _pair_outputs(self, context: Table, context_outputs: Arrays, items: Arrays, terms: float) -> Arrays:
        context_keys = keys_for_crosses(self._network.paired["context"], context)
        item_keys = paired_keys(self.model, items)
        self._count_terms("pair", context_keys | item_keys, len(items[UNKNOWN]), terms)

        def pair(start: int, stop: int) -> Arrays:
            part = {name: array[start:stop] for name, array in items.items()}
            return self._network.graphs.pair(
                context_outputs, part, context_keys | slice_rows(item_keys, start, stop)
            )

        return self._parts.run(pair, len(items[UNKNOWN]), self.model.pair_cost)

    def _count_terms(self, side: CrossSide, table: Table, rows: int, earlier: float) -> float:
        """The request's cross terms so far. Too many are refused before they are made."""
        crosses = self.model.list_crosses[side]
        terms = earlier + (float(term_counts(crosses, table, rows).sum()) if crosses else 0)
        if terms > MAX_CROSS_TERMS:
            reason = f"the request makes {terms:,.0f} cross terms, past the limit of {MAX_CROSS_TERMS:,}"
            raise BadRequest("candidates", f"{reason}; send fewer candidates or shorter lists", "limit")
        return terms

    def cache_filling(self) -> Iterator[None]:
        """Fills the item cache ahead, a little at each step, if the whole catalog fits in it."""
        spec, crosses = self.model.spec, self.model.list_crosses["item"]
        if spec.item_id and 0 < self.catalog_items <= self._cache.capacity:
            inline = {name: all_missing(f, self.catalog_items) for name, f in spec.item.items() if f.inline}
            for piece in pieces(self._catalog_table | inline, crosses, _FILL_ROWS):
                self._cache.put(
                    piece[spec.item_id].values, self._arrays_of(piece), np.ones(row_count(piece), bool)
                )
                yield

    def _arrays_of(self, table: Table) -> Arrays:
        encoder = self._network.encoders["item"]
        answers = iter(self._network.vocabularies.rows(encoder.queries(table)))
        encoded = encoder.encode(table, row_count(table) or 1, answers)  # A model may have no item features.
        return item_arrays(self.model, self._parts, table, encoded, np.zeros(len(encoded), bool))

    def replay_probes(self) -> None:
        """Demand the scores that this version gave when it was trained. That also warms it."""
        for probe in self.model.manifest.probes:
            gap = float(np.abs(self.rank(as_request(probe.request)).scores - probe.scores).max())
            if not gap <= PROBE_TOLERANCE:
                raise DamagedStore(
                    f"version {self.version} failed its dry run: a probe's score is off by {gap:.1e}"
                )


def _best_first(values: Array, top_k: int | None) -> Array:
    """Ties keep the request's order."""
    order = (-values).argsort()
    ranked = values[order]
    ties = ranked[1:] == ranked[:-1]
    if ties.any():  # Far quicker than a stable sort from the start.
        order[1:] += (~ties).cumsum() * len(values)
        order.sort()
        order %= len(values)
    return order[: top_k if top_k is None else min(top_k, len(order))]
