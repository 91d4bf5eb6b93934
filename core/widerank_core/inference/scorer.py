"""The scorer behind /score, the Python API and the dry run."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from widerank_core.budget import check_parsing_budget
from widerank_core.column import Array, Column, Table, row_count, slice_rows
from widerank_core.errors import BadRequest, DamagedStore
from widerank_core.events.records import new_request_id
from widerank_core.features.crosses import keys_for_crosses, split_by_cross_terms, term_counts
from widerank_core.features.layout import CrossSide
from widerank_core.features.vocabulary import find
from widerank_core.inference.item_cache import ItemCache
from widerank_core.inference.item_outputs import ItemOutputs, pack_keys
from widerank_core.inference.loaded_version import LoadedVersion
from widerank_core.inference.messages import ScoreRequest, ScoreResponse, as_request
from widerank_core.inference.parallel import ParallelRunner
from widerank_core.inference.ranking import Ranking, Stopwatch, explain
from widerank_core.inference.request_parser import Candidates, Declared
from widerank_core.inference.sessions import PairOutputs, SideOutputs
from widerank_core.limits import MAX_CROSS_TERMS
from widerank_core.logits import sigmoid
from widerank_core.resources import DEFAULT_ITEM_CACHE_MB
from widerank_core.sources.catalog import Catalog
from widerank_core.sources.resolver import Resolver
from widerank_core.store.store import Store, StoreState

PROBE_TOLERANCE = 1e-5
_FILL_ROWS = 512
_FEW_TERMS = 65_536


def declared_in(state: StoreState) -> Declared:
    return {"context": frozenset(state.declared_context), "item": frozenset(state.declared_item)}


@dataclass(slots=True)
class _Uncached:
    """The candidates of a request that the item cache lacks."""

    rows: Array
    tags: Array
    resolver: Resolver
    table: Table


class Scorer:
    """One version with one catalog. It is safe to share between threads.

    >>> scorer = Scorer.load("models")
    >>> scorer.score({"user_id": 42}, ["258", {"id": "100", "features": {"year": 1996}}])["scores"]
    """

    def __init__(
        self,
        loaded: LoadedVersion,
        catalog: Catalog | None = None,
        declared: Declared | None = None,
        runner: ParallelRunner | None = None,
        item_cache_mb: float = DEFAULT_ITEM_CACHE_MB,
    ) -> None:
        self.loaded, self.catalog, self.spec = loaded, catalog, loaded.spec
        self.declared: Declared = declared or {"context": (), "item": ()}
        self._model, self._runner = loaded.model, runner or ParallelRunner()
        self._catalog_table: Table = {}
        if catalog and self.spec.item_id:
            catalog.hold(self)
            self._catalog_table = catalog.columns(self.spec)
        example = self._outputs_for({name: feature.missing(1) for name, feature in self.spec.item.items()}, 1)
        self._cache = ItemCache(example.arrays(), int(item_cache_mb * 2**20))

    @classmethod
    def load(
        cls, store: str | Path = "models", version: int | None = None, *, with_catalog: bool = True
    ) -> Self:
        """The store's live version, or the given one, with the store's catalog."""
        opened = Store(store)
        state, version = opened.state(), opened.live_version() if version is None else version
        scorer = cls(
            LoadedVersion(opened.bundle(version), version),
            opened.catalog(state) if with_catalog else None,
            declared_in(state),
        )
        scorer.replay_probes()
        return scorer

    @property
    def version(self) -> int:
        return self.loaded.version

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

    def rank(
        self, request: ScoreRequest, watch: Stopwatch | None = None, now: float | None = None
    ) -> Ranking:
        watch, now = watch or Stopwatch(), now or time.time()
        context, candidates = self.loaded.parser.parse(request, self.declared, now)
        watch.lap("parse")
        if not request.candidates:
            return Ranking([], np.empty(0), np.empty(0, np.int64))

        cached, misses = self._cache.get(candidates.tags)
        watch.lap("items")
        uncached = self._resolve(candidates, misses, now) if len(misses) else None
        watch.lap("parse")

        terms = self._count_cross_terms("context", context, 1, 0)
        terms = self._count_cross_terms("item", uncached.table, len(misses), terms) if uncached else terms
        context_indices, item_indices = self._look_up(context, uncached)
        watch.lap("lookup")

        encoded = self._model.encoders["context"].encode(context, 1, context_indices)
        context_outputs = self._model.sessions.side("context", encoded)
        items = self._complete(cached, uncached, item_indices)
        watch.lap("halves")

        pairs = self._score_pairs(context, context_outputs, items, terms)
        watch.lap("pairs")

        ranking = Ranking.of(candidates, sigmoid(pairs.logit), request.top_k, items.is_unknown)
        ranking.cached_items = len(candidates.ids) - len(misses)
        ranking.context, ranking.item_coverage = encoded, items.coverage
        if request.explain:
            wide, bias = (context_outputs.wide, items.wide, pairs.wide), self.loaded.manifest.bias
            ranking.explanations = explain(self._model.layout, bias, wide, pairs.deep, ranking.order)
        watch.lap("rank")
        return ranking

    def _resolve(self, candidates: Candidates, rows: Array, now: float) -> _Uncached:
        keys, catalog = candidates.keys[rows], self._catalog_table
        places = find(catalog[self.spec.item_id or ""].values, keys) if catalog else np.full(len(rows), -1)
        inline = self.loaded.parser.inline(candidates, rows, self.declared)
        resolver = Resolver(self.spec, Column(keys), inline, catalog, places)
        if self.spec.clock_feature in self.spec.item:
            resolver.request_times = Column(np.full(len(rows), now))
        check_parsing_budget()
        return _Uncached(rows, candidates.tags[rows], resolver, resolver.features())

    def _look_up(self, context: Table, uncached: _Uncached | None) -> tuple[list[Array], list[Array]]:
        """The vocabulary indices of the context and of the items, in one round trip."""
        encoders = self._model.encoders
        of_context = encoders["context"].queries(context)
        of_items = encoders["item"].queries(uncached.table) if uncached else []
        answers = self._model.vocabularies.lookup(of_context + of_items)
        return answers[: len(of_context)], answers[len(of_context) :]

    def _complete(
        self, cached: list[Array] | None, uncached: _Uncached | None, indices: list[Array]
    ) -> ItemOutputs:
        """Compute the items that the cache lacked, offer them to it, and put them in their places."""
        computed: list[Array] = []
        if uncached:
            outputs = self._compute(uncached.table, indices, uncached.resolver.is_unknown())
            computed = outputs.arrays()
            self._cache.put(uncached.tags, computed, uncached.resolver.is_catalog_only())
            for array, part in zip(cached or (), computed, strict=False):
                array[uncached.rows] = part
        return ItemOutputs.of_arrays(cached or computed)

    def _compute(self, items: Table, indices: list[Array], is_unknown: Array) -> ItemOutputs:
        encoder, sessions = self._model.encoders["item"], self._model.sessions
        encoded = encoder.encode(items, len(is_unknown), indices)
        ragged = [column for column in encoded.lists + encoded.crosses if column.offsets is not None]
        half, wide = self._runner.run(
            lambda start, stop: sessions.side("item", encoded.slice(start, stop)),
            len(encoded),
            self.loaded.item_cost,
            sum(column.lengths.max() for column in ragged),
        )
        keys = keys_for_crosses(self._model.paired["item"], items).values()
        return ItemOutputs(half, wide, encoder.coverage(encoded), is_unknown, list(map(pack_keys, keys)))

    def _outputs_for(self, items: Table, count: int) -> ItemOutputs:
        indices = self._model.vocabularies.lookup(self._model.encoders["item"].queries(items))
        return self._compute(items, indices, np.zeros(count, bool))

    def _score_pairs(
        self, context: Table, outputs: SideOutputs, items: ItemOutputs, terms: int
    ) -> PairOutputs:
        context_keys = keys_for_crosses(self._model.paired["context"], context)
        item_keys, count = items.cross_keys(self._model.paired["item"]), len(items.half)
        terms = self._count_cross_terms("pair", context_keys | item_keys, count, terms)

        def score(start: int, stop: int) -> PairOutputs:
            part = SideOutputs(items.half[start:stop], items.wide[start:stop])
            return self._model.pair(outputs, part, context_keys | slice_rows(item_keys, start, stop))

        return self._runner.run(score, count, self.loaded.pair_cost, terms / count)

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

    def fill_cache(self, start: int) -> int | None:
        """Cache a few catalog items from `start` on. Returns where to go on, or None when that is all.

        A catalog that does not fit in the cache is left to be cached on demand.
        """
        if not (self.spec.item_id and start < self.catalog_items <= self._cache.capacity):
            return None
        items = slice_rows(self._catalog_table, start, min(start + _FILL_ROWS, self.catalog_items))
        items |= {name: f.missing(row_count(items)) for name, f in self.spec.item.items() if f.inline}
        piece = next(split_by_cross_terms(items, self.loaded.list_crosses["item"], _FILL_ROWS))
        count = row_count(piece)
        self._cache.put(
            piece[self.spec.item_id].values, self._outputs_for(piece, count).arrays(), np.ones(count, bool)
        )
        return start + count

    def replay_probes(self) -> None:
        """Demand the scores that this version gave when it was trained. That also warms it."""
        for probe in self.loaded.manifest.probes:
            gap = float(np.abs(self.rank(as_request(probe.request)).scores - probe.scores).max())
            if not gap <= PROBE_TOLERANCE:
                raise DamagedStore(
                    f"version {self.version} failed its dry run: a probe's score is off by {gap:.1e}"
                )
