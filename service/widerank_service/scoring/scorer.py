"""The scorer behind /score, the Python API, `predict`, `evaluate` and the dry run."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from widerank_core.catalog import Catalog
from widerank_core.column import Array, Table, row_count, slice_rows
from widerank_core.encoding import Encoded, keys_for_crosses, pieces
from widerank_core.errors import BadRequest
from widerank_core.events import new_request_id
from widerank_core.files import DamagedStore
from widerank_core.graphs import Arrays
from widerank_core.limits import MAX_CROSS_TERMS, MAX_EXPLAINED
from widerank_core.logits import sigmoid
from widerank_core.parsing import all_missing
from widerank_core.store import Store, StoreState
from widerank_service.scoring.item_cache import ItemCache
from widerank_service.scoring.items import Items
from widerank_service.scoring.messages import ScoreRequest, ScoreResponse, as_bad_request, check_nesting
from widerank_service.scoring.model import Model
from widerank_service.scoring.parts import Parts
from widerank_service.scoring.ranking import Ranking, Stopwatch, explain
from widerank_service.scoring.reading import Declared

DEFAULT_ITEM_CACHE_MB = 256
PROBE_TOLERANCE = 1e-5
_COVERAGE = "coverage"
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
        self._cache: ItemCache | None = None
        if catalog and model.spec.item_id:
            catalog.hold(self)
            self._catalog_table = catalog.columns(model.spec)
            example = self._catalog_outputs(slice_rows(self._catalog_table, 0, 1))
            self._cache = ItemCache(self.catalog_items, example, int(item_cache_mb * 2**20))

    @classmethod
    def load(cls, store: str | Path = "models", version: int | None = None) -> Self:
        """The store's live version, or the given one, with the store's catalog."""
        opened = Store(store)
        state, version = opened.state(), opened.live_version() if version is None else version
        scorer = cls(Model(opened.bundle(version), version), opened.catalog(state), declared_in(state))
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
        fields = {"context": dict(context), "candidates": candidates, "top_k": top_k, "explain": explain}
        ranking = self.rank(_as_request(fields))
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
        candidates = model.reader.candidates(request.candidates, self.declared)
        if request.extra:
            check_nesting("extra", [request.extra])
        if not request.candidates:
            return Ranking([], np.empty(0), np.empty(0, np.int64))
        if request.explain and min(len(candidates.ids), request.top_k or math.inf) > MAX_EXPLAINED:
            raise BadRequest(
                "explain", f"the limit is {MAX_EXPLAINED:,} explained entries; set top_k", "limit"
            )
        watch.lap("parse")

        items = Items(model.spec, self._catalog_table, candidates)
        outputs, cached = self._outputs(context, items, watch)
        scores = sigmoid(outputs["logit"])
        order = _best_first(scores if candidates.bids is None else scores * candidates.bids, request.top_k)
        ranking = Ranking(candidates.ids, scores, order, items.unknown(), cached_items=cached)
        ranking.coverage = {"context": outputs["context_coverage"], "item": outputs[_COVERAGE]}
        if request.explain:
            ranking.explanations = explain(self._network.layout, model.manifest.bias, outputs, order)
        watch.lap("rank")
        return ranking

    def _outputs(self, context: Table, items: Items, watch: Stopwatch) -> tuple[Arrays, int]:
        """All three graphs' results, and how many items came from the cache."""
        network, count = self._network, len(items.places)
        places = items.cache_places()
        item_outputs, fresh = self._cache.get(places) if self._cache else (None, np.arange(count))
        fresh_table = items.table(self.model.spec.item, fresh) if len(fresh) else {}
        paired = (
            fresh_table if len(fresh) == count else items.table(f.feature for f in network.paired["item"])
        )
        self._check_terms(context, fresh_table, paired, count)
        watch.lap("items")

        # One look-up serves the context and every item that is not cached.
        context_encoder, item_encoder = network.encoders["context"], network.encoders["item"]
        queries = context_encoder.queries(context) + (item_encoder.queries(fresh_table) if len(fresh) else [])
        answers = iter(network.vocabularies.rows(queries))
        watch.lap("lookup")

        encoded = context_encoder.encode(context, 1, answers)
        context_outputs = network.graphs.side("context", encoded)
        if len(fresh):
            computed = self._item_outputs(item_encoder.encode(fresh_table, len(fresh), answers))
            if self._cache:
                self._cache.put(places[fresh], computed)
            for name, array in (item_outputs or {}).items():
                array[fresh] = computed[name]
            item_outputs = item_outputs or computed
        assert item_outputs
        watch.lap("halves")

        context_keys = keys_for_crosses(network.paired["context"], context)
        item_keys = keys_for_crosses(network.paired["item"], paired)

        def pair(start: int, stop: int) -> Arrays:
            part = {name: array[start:stop] for name, array in item_outputs.items()}
            return network.graphs.pair(
                context_outputs, part, context_keys | slice_rows(item_keys, start, stop)
            )

        outputs = self._parts.run(pair, count, self.model.pair_cost) | context_outputs | item_outputs
        watch.lap("pairs")
        return outputs | {"context_coverage": context_encoder.coverage(encoded)}, count - len(fresh)

    def _item_outputs(self, encoded: Encoded) -> Arrays:
        def part(start: int, stop: int) -> Arrays:
            return self._network.graphs.side("item", encoded.slice(start, stop))

        coverage = self._network.encoders["item"].coverage(encoded)
        return self._parts.run(part, len(encoded), self.model.item_cost) | {_COVERAGE: coverage}

    def _catalog_outputs(self, table: Table) -> Arrays:
        inline = {
            name: all_missing(f, row_count(table)) for name, f in self.model.spec.item.items() if f.inline
        }
        return self._item_outputs(self._network.encoders["item"](table | inline, self._network.vocabularies))

    def _check_terms(self, context: Table, fresh: Table, paired: Table, count: int) -> None:
        terms = 0.0
        for cross in self.model.list_crosses:
            if cross.side != "item" or fresh:
                table = context | (fresh if cross.side == "item" else paired)
                lengths = [table[name].lengths.astype(np.float64) for name in cross.features]
                terms += math.prod(lengths, start=np.ones(1)).sum()
        if terms > MAX_CROSS_TERMS:
            reason = (
                f"{count:,} candidates make {terms:,.0f} cross terms, past the limit of {MAX_CROSS_TERMS:,}"
            )
            raise BadRequest("candidates", f"{reason}; send fewer candidates or shorter lists", "limit")

    def cache_filling(self) -> Iterator[None]:
        """Fills the item cache ahead, a little at each step, if the whole catalog fits in it."""
        if self._cache and self._cache.capacity == self.catalog_items:
            start, crosses = 0, [cross.features for cross in self.model.list_crosses if cross.side == "item"]
            for piece in pieces(self._catalog_table, crosses, _FILL_ROWS):
                self._cache.put(np.arange(start, start + row_count(piece)), self._catalog_outputs(piece))
                start += row_count(piece)
                yield

    def replay_probes(self) -> None:
        """Demand the scores that this version gave when it was trained. That also warms it."""
        for probe in self.model.manifest.probes:
            gap = float(np.abs(self.rank(_as_request(probe.request)).scores - probe.scores).max())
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


def _as_request(fields: Mapping[str, Any]) -> ScoreRequest:
    def plain(value: Any) -> Any:
        if isinstance(value, np.floating):  # Through its spelling, a float32 0.7 stays 0.7.
            return float(str(value))
        if isinstance(value, np.generic):
            return str(value) if isinstance(value, np.datetime64) else value.item()
        if hasattr(value, "isoformat"):
            return value.isoformat()
        if isinstance(value, Iterable):
            return dict(value) if isinstance(value, Mapping) else list(value)
        raise BadRequest(None, f"a value of type {type(value).__name__} cannot be scored")

    try:
        return msgspec.convert(msgspec.to_builtins(fields, enc_hook=plain), ScoreRequest)
    except msgspec.ValidationError as error:
        raise as_bad_request(error) from None
