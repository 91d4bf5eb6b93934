"""The scorer behind /score, the Python API and the dry run."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from widerank_core.column import row_count
from widerank_core.errors import DamagedStore
from widerank_core.events.records import new_request_id
from widerank_core.live.reading import FrozenState, StateSource
from widerank_core.live.state import LiveState
from widerank_core.model.graphs import SCORE
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.model.parallel import ParallelRunner
from widerank_core.ranking.candidates import read_candidates
from widerank_core.ranking.context import ContextResolver
from widerank_core.ranking.encoding import encode, look_up
from widerank_core.ranking.explanations import explain
from widerank_core.ranking.items import Items
from widerank_core.ranking.live import add_to_context, add_to_items
from widerank_core.ranking.messages import ScoreRequest, ScoreResponse, as_request, check_options
from widerank_core.ranking.names import Declared, declared_in
from widerank_core.ranking.page import page_of
from widerank_core.ranking.prediction import predict
from widerank_core.ranking.ranking import Ranking
from widerank_core.ranking.stopwatch import Stopwatch
from widerank_core.ranking.value import values_of
from widerank_core.resources import DEFAULT_ITEM_CACHE_MB
from widerank_core.sources.tables import TableFiles, Tables
from widerank_core.store.store import Store

PROBE_TOLERANCE = 1e-5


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
        self.loaded = loaded
        self.spec = loaded.spec
        self.tables = Tables(loaded.spec, tables or TableFiles())
        self.state = state or FrozenState(loaded.live_state)
        self.store_id = ""  # For the log.
        self.declared: Declared = declared or {"context": (), "item": ()}
        self._runner = runner or ParallelRunner()
        self._contexts = ContextResolver(loaded.spec, self.tables)
        self.items = Items(loaded, self.tables.items, self._runner, int(item_cache_mb * 2**20))

    @classmethod
    def load(
        cls, store: str | Path = "models", version: int | None = None, *, with_catalog: bool = True
    ) -> Self:
        """The store's live version, or the given one, with the store's tables, and its own live state."""
        opened = Store(store)
        state = opened.state()
        version = opened.live_version() if version is None else version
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
        self,
        request: ScoreRequest,
        watch: Stopwatch | None = None,
        now: float | None = None,
        *,
        shuffle: bool = False,
        state: StateSource | None = None,
    ) -> Ranking:
        """Runs the stages. `state` stands in for the scorer's own live state."""
        watch = watch or Stopwatch()
        now = now or time.time()

        context = self._contexts.resolve(request.context, self.declared, now)
        candidates = read_candidates(request, self.tables.changed_items.rows)
        check_options(request)
        watch.lap("parse")
        if not candidates.ids:
            return Ranking(context, candidates)

        live = add_to_context(self.loaded, state or self.state, context, now)
        watch.lap("state")
        pending = self.items.resolve(candidates, self.declared, now, request.explain)
        watch.lap("items")
        found = look_up(self.loaded, context, pending)
        watch.lap("lookup")
        inputs = encode(self.loaded, context, self.items, pending, found)
        watch.lap("halves")
        add_to_items(live, self.items.counters, inputs)
        watch.lap("state")
        predictions = predict(self.loaded, self._runner, inputs, live.of_items, request.explain)
        watch.lap("pairs")
        values = values_of(candidates, predictions)
        order = page_of(candidates, values, request.top_k, shuffle)

        cached = len(candidates.ids) - pending.misses
        ranking = Ranking(context, candidates, live, inputs, cached, predictions.by_outcome[SCORE], order)
        if request.explain:
            ranking.explanations = explain(
                self.loaded, self.tables, ranking, pending.to_compute, predictions.outputs
            )
        watch.lap("rank")
        return ranking

    def replay_probes(self) -> None:
        """Demand the scores that this version gave when it was trained. That also warms it."""
        for probe in self.loaded.manifest.probes:
            ranking = self.rank(as_request(probe.request), state=FrozenState(LiveState()))
            gap = float(np.abs(ranking.scores - probe.scores).max())
            if not gap <= PROBE_TOLERANCE:
                raise DamagedStore(
                    f"version {self.version} failed its dry run: a probe's score is off by {gap:.1e}"
                )
