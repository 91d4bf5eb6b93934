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
from widerank_core.hashing import MISSING_KEY
from widerank_core.inference import live_values
from widerank_core.inference.item_cache import ItemCache
from widerank_core.inference.item_outputs import ItemOutputs, pack_keys
from widerank_core.inference.loaded_version import LoadedVersion
from widerank_core.inference.messages import ScoreRequest, ScoreResponse, as_request
from widerank_core.inference.parallel import ParallelRunner
from widerank_core.inference.ranking import Ranking, Stopwatch, Used, explain
from widerank_core.inference.request_parser import Candidates, Declared
from widerank_core.inference.sessions import PairOutputs, SideOutputs
from widerank_core.limits import MAX_CROSS_TERMS
from widerank_core.live.reading import FrozenState, StateSource
from widerank_core.live.state import LiveState
from widerank_core.logits import sigmoid
from widerank_core.resources import DEFAULT_ITEM_CACHE_MB
from widerank_core.sources.resolver import Resolver
from widerank_core.sources.tables import TableFiles, Tables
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
    table: Table
    is_unknown: Array
    will_return: Array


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
        self._item_counters = [d for d in loaded.live_features if d.name in self.spec.item]
        self.declared: Declared = declared or {"context": (), "item": ()}
        self._model, self._runner = loaded.model, runner or ParallelRunner()
        self._catalog_table = self.tables.items
        example = self._outputs_for({name: feature.missing(1) for name, feature in self.spec.item.items()}, 1)
        self._cache = ItemCache(example.arrays(), int(item_cache_mb * 2**20))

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

        context_keys = keys_for_crosses(self._model.paired["context"], context)
        item_keys, counters = items.cross_keys(self._model.paired["item"]), {}
        terms = self._count_cross_terms("pair", context_keys | item_keys, len(items.half), terms)
        if reading:
            counters = live_values.of_items(
                self._item_counters, reading, context_keys | item_keys, items.counters
            )
            used.live |= counters
            watch.lap("state")
        pairs = self._score_pairs(context_keys, context_outputs, items, item_keys, counters, terms)
        watch.lap("pairs")

        ranking = Ranking.of(candidates, sigmoid(pairs.logit), request.top_k, items.is_unknown)
        ranking.cached_items = len(candidates.ids) - len(misses)
        ranking.context, ranking.item_coverage = encoded, items.coverage
        ranking.used, ranking.is_degraded = used, bool(reading and reading.is_degraded)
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
        is_unknown, will_return = resolver.is_unknown(), resolver.is_catalog_only()
        for place, row in enumerate(rows.tolist() if candidates.changed else ()):
            if (changed := candidates.changed.get(row)) and not candidates.sends_features(row):
                is_unknown[place], will_return[place] = changed.is_deleted, True
        return _Uncached(rows, candidates.tags[rows], resolver.features(), is_unknown, will_return)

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
            outputs = self._compute(uncached.table, indices, uncached.is_unknown)
            computed = outputs.arrays()
            self._cache.put(uncached.tags, computed, uncached.will_return)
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
        counters = np.empty((len(encoded), len(self._item_counters), 2), np.float32)
        for place, definition in enumerate(self._item_counters):
            counters[:, place] = items[definition.name].values
        return ItemOutputs(
            half, wide, encoder.coverage(encoded), is_unknown, counters, list(map(pack_keys, keys))
        )

    def _outputs_for(self, items: Table, count: int) -> ItemOutputs:
        indices = self._model.vocabularies.lookup(self._model.encoders["item"].queries(items))
        return self._compute(items, indices, np.zeros(count, bool))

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

    def fill_cache(self, start: int) -> int | None:
        """Cache a few catalog items from `start` on. Returns where to go on, or None when that is all.

        A catalog that does not fit in the cache is left to be cached on demand.
        """
        if not (self.spec.item_id and start < self.catalog_items <= self._cache.capacity):
            return None
        items = slice_rows(self._catalog_table, start, min(start + _FILL_ROWS, self.catalog_items))
        items |= {
            name: f.missing(row_count(items)) for name, f in self.spec.item.items() if name not in items
        }
        piece = next(split_by_cross_terms(items, self.loaded.list_crosses["item"], _FILL_ROWS))
        count = row_count(piece)
        self._cache.put(
            piece[self.spec.item_id].values, self._outputs_for(piece, count).arrays(), np.ones(count, bool)
        )
        return start + count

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
