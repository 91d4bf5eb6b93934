"""Prometheus metrics, which add up across workers. docs/operations.md lists them."""

import os
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from widerank_core.column import Array
from widerank_core.features.encoder import Encoded, Encoder
from widerank_core.features.field import MISSING_INDEX, OOV_INDEX
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.ranking.ranking import Ranking
from widerank_service.redis.tables import RedisTables
from widerank_service.redis.vocabulary_cache import IndexCache
from widerank_service.telemetry.event_log import EventLog

_SECONDS = [ms / 1000 for ms in (0.1, 0.25, 0.5, 1, 2, 3, 5, 7.5, 10, 12.5, 15, 20, 50, 100, 250, 1000)]
_SCORES = (0.0001, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99)
_SIZES = (1, 10, 50, 100, 200, 500, 1000, 2000, 5000, 10000)
_SCORES_SAMPLED = 4


class _Observed(NamedTuple):
    loaded: LoadedVersion
    scores: Array
    cached_items: int
    context: Encoded | None
    item_coverage: Array | None
    stages: dict[str, float]


class Metrics:
    """A scored request is only noted. `flush` sums them up, several times a second."""

    def __init__(self, cache: IndexCache, redis: RedisTables | None, events: EventLog | None) -> None:
        self._cache = cache
        self._redis = redis
        self._events = events
        self._requests = Counter("widerank_requests", "Requests answered", ["path", "status"])
        self._seconds = Histogram("widerank_request_seconds", "Time to answer /score", buckets=_SECONDS)
        self._stages = Histogram(
            "widerank_stage_seconds", "Time per stage of /score", ["stage"], buckets=_SECONDS
        )
        self._candidates = Histogram("widerank_candidates", "Candidates per request", buckets=_SIZES)
        self._scores = Histogram("widerank_score", "Scores of a few candidates per request", buckets=_SCORES)
        self._values = Counter("widerank_feature_values", "Feature values scored", ["feature", "state"])
        self._caches = Counter("widerank_cache_lookups", "Cache look-ups", ["cache", "result"])
        self._redis_errors = Counter("widerank_redis_errors", "Failed uses of Redis")
        self._round_trips = Counter("widerank_redis_round_trips", "Vocabulary look-ups sent to Redis")
        self._fallbacks = Counter(
            "widerank_redis_fallbacks", "Look-ups that read the store in place of Redis"
        )
        self._impressions = Counter("widerank_impressions_written", "Rankings written to the log folder")
        self._lost = Counter("widerank_impressions_lost", "Rankings that were not written", ["reason"])
        self.degraded = Counter("widerank_degraded_responses", "Rankings made without a current live state")
        self.feedback = Counter("widerank_feedback_events", "Feedback events stored", ["event"])
        self._version = Gauge(
            "widerank_model_version", "The live version", multiprocess_mode="livemostrecent"
        )
        self._refused = Gauge(
            "widerank_model_refused",
            "1 while a worker refuses what the store names",
            multiprocess_mode="livemax",
        )
        self._training_rates = Gauge(
            "widerank_feature_training_rate",
            "The live version's share of missing or unknown values on held-out rows",
            ["feature", "state"],
            multiprocess_mode="livemostrecent",
        )
        self._unsummed: deque[_Observed] = deque()
        self._reported: dict[Counter, int] = {}
        self._shown_version = -1
        self._lock = threading.Lock()

    def count_request(self, path: str, status: int) -> None:
        self._requests.labels(path, status).inc()

    def observe(self, loaded: LoadedVersion, ranking: Ranking, stages: dict[str, float]) -> None:
        inputs = ranking.inputs
        context = inputs.context if inputs else None
        coverage = inputs.items.coverage if inputs else None
        self._unsummed.append(
            _Observed(loaded, ranking.scores, ranking.cached_items, context, coverage, stages)
        )

    def flush(self) -> None:
        with self._lock:
            observed = [self._unsummed.popleft() for _ in range(len(self._unsummed))]
            self._sum_requests(observed)
            self._sum_coverage(observed)
            self._copy_totals()

    def _sum_requests(self, observed: list[_Observed]) -> None:
        self._requests.labels("/score", 200).inc(len(observed))
        if not observed:
            return
        observe_all(self._seconds, [sum(request.stages.values()) for request in observed])
        observe_all(self._candidates, [len(request.scores) for request in observed])
        observe_all(self._scores, np.concatenate([_spread(request.scores) for request in observed]))
        for stage in {stage for request in observed for stage in request.stages}:
            observe_all(self._stages.labels(stage), [request.stages.get(stage, 0) for request in observed])
        hits = sum(request.cached_items for request in observed)
        self._caches.labels("item", "hit").inc(hits)
        self._caches.labels("item", "miss").inc(sum(len(request.scores) for request in observed) - hits)

    def _sum_coverage(self, observed: list[_Observed]) -> None:
        for loaded in {request.loaded for request in observed}:
            own = [request for request in observed if request.loaded is loaded]
            contexts = [request.context for request in own if request.context is not None]
            items = [request.item_coverage for request in own if request.item_coverage is not None]
            if contexts:
                encoders = loaded.model.encoders
                self._count_states(
                    encoders["context"], encoders["context"].coverage(Encoded.concat(contexts))
                )
                self._count_states(encoders["item"], np.concatenate(items))

    def _count_states(self, encoder: Encoder, coverage: Array) -> None:
        for feature, states in zip(encoder.features, coverage.T.copy(), strict=True):
            missing = int(np.count_nonzero(states == MISSING_INDEX))
            unknown = int(np.count_nonzero(states == OOV_INDEX))
            counts = {"missing": missing, "unknown": unknown, "known": len(states) - missing - unknown}
            for state, count in counts.items():
                if count:
                    self._values.labels(feature, state).inc(count)

    def _copy_totals(self) -> None:
        """From the parts that count for themselves, and know nothing of Prometheus."""
        cache = self._cache
        redis = self._redis
        events = self._events
        totals = {self._caches.labels("vocabulary", "hit"): cache.hits}
        totals[self._caches.labels("vocabulary", "miss")] = cache.misses
        if redis:
            totals |= {self._redis_errors: redis.errors, self._round_trips: redis.round_trips}
            totals[self._fallbacks] = redis.fallbacks
        if events:
            totals |= {self._impressions: events.written, self._lost.labels("queue_full"): events.overflowed}
            totals[self._lost.labels("write_failed")] = events.unwritten
        for counter, total in totals.items():
            counter.inc(total - self._reported.get(counter, 0))
        self._reported = totals

    def show_deployment(self, live: LoadedVersion | None, is_refusing: bool) -> None:
        version = live.version if live else 0
        self._refused.set(is_refusing)
        self._version.set(version)
        if live and version != self._shown_version:
            for feature, rates in live.manifest.rates.items():
                for state, rate in rates:
                    self._training_rates.labels(feature, state).set(rate)
        self._shown_version = version

    def exposition(self) -> bytes:
        return generate_latest(_of_all_workers())

    def feature_values(self) -> dict[str, dict[str, float]]:
        """By feature and state, since the service started."""
        counts: dict[str, dict[str, float]] = {}
        for sample in (sample for family in _of_all_workers().collect() for sample in family.samples):
            if sample.name == "widerank_feature_values_total":
                counts.setdefault(sample.labels["feature"], {})[sample.labels["state"]] = sample.value
        return counts


def _of_all_workers() -> CollectorRegistry:
    _forget_dead_workers()
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return registry


def _spread(scores: Array) -> Array:
    return scores[len(scores) // (2 * _SCORES_SAMPLED) :: len(scores) // _SCORES_SAMPLED + 1]


def observe_all(histogram: Histogram, values: Array | list[Any]) -> None:
    """prometheus_client observes only one value at a time, which would hold up requests for milliseconds.

    These fields are private, so pyproject.toml bounds its version, and a test compares the two ways.
    """
    counts = np.bincount(np.searchsorted(histogram._upper_bounds, values)).tolist()
    for bucket, count in zip(histogram._buckets, counts, strict=False):
        if count:
            bucket.inc(count)
    histogram._sum.inc(float(np.sum(values)))


def _forget_dead_workers() -> None:
    for path in Path(os.environ["PROMETHEUS_MULTIPROC_DIR"]).glob("gauge_live*.db"):
        try:
            os.kill(int(path.stem.rpartition("_")[2]), 0)
        except ProcessLookupError:
            with suppress(FileNotFoundError):
                path.unlink()
