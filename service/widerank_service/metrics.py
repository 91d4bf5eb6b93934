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
from widerank_core.layout import MISSING_ROW, UNKNOWN_ROW
from widerank_core.spec import Side
from widerank_service.deployment import Follower
from widerank_service.event_log import EventLog
from widerank_service.scoring.model import Model
from widerank_service.scoring.ranking import Ranking

_SECONDS = (
    0.0001,
    0.00025,
    0.0005,
    0.001,
    0.002,
    0.003,
    0.005,
    0.0075,
    0.01,
    0.0125,
    0.015,
    0.02,
    0.05,
    0.1,
    0.25,
    1,
)
_SCORES = (0.0001, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99)
_SIZES = (1, 10, 50, 100, 200, 500, 1000, 2000, 5000, 10000)
_SCORES_SAMPLED = 4


class _Observed(NamedTuple):
    model: Model
    scores: Array
    cached_items: int
    coverage: dict[Side, Array]
    stages: dict[str, float]


class Metrics:
    """A scored request is only noted. `flush` sums them up, several times a second."""

    def __init__(self, follower: Follower, events: EventLog | None) -> None:
        self._follower, self._events = follower, events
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

    def observe(self, model: Model, ranking: Ranking, stages: dict[str, float]) -> None:
        self._unsummed.append(
            _Observed(model, ranking.scores, ranking.cached_items, ranking.coverage, stages)
        )

    def flush(self) -> None:
        with self._lock:
            observed = [self._unsummed.popleft() for _ in range(len(self._unsummed))]
            self._sum_requests(observed)
            self._sum_coverage(observed)
            self._copy_totals()
            self._show_state()

    def _sum_requests(self, observed: list[_Observed]) -> None:
        self._requests.labels("/score", 200).inc(len(observed))
        if not observed:
            return
        _observe_all(self._seconds, [sum(request.stages.values()) for request in observed])
        _observe_all(self._candidates, [len(request.scores) for request in observed])
        _observe_all(self._scores, np.concatenate([_spread(request.scores) for request in observed]))
        for stage in {stage for request in observed for stage in request.stages}:
            _observe_all(self._stages.labels(stage), [request.stages.get(stage, 0) for request in observed])
        hits = sum(request.cached_items for request in observed)
        self._caches.labels("item", "hit").inc(hits)
        self._caches.labels("item", "miss").inc(sum(len(request.scores) for request in observed) - hits)

    def _sum_coverage(self, observed: list[_Observed]) -> None:
        groups: dict[tuple[Model, Side], list[Array]] = {}
        for request in observed:
            for side, states in request.coverage.items():
                groups.setdefault((request.model, side), []).append(states)
        for (model, side), parts in groups.items():
            by_feature = np.concatenate(parts).T.copy()
            for feature, states in zip(model.network.encoders[side].features, by_feature, strict=True):
                missing, unknown = (
                    int(np.count_nonzero(states == row)) for row in (MISSING_ROW, UNKNOWN_ROW)
                )
                for state, count in (
                    ("missing", missing),
                    ("unknown", unknown),
                    ("known", len(states) - missing - unknown),
                ):
                    if count:
                        self._values.labels(feature, state).inc(count)

    def _copy_totals(self) -> None:
        """From the parts that count for themselves, and know nothing of Prometheus."""
        cache, redis, events = self._follower.row_cache, self._follower.redis, self._events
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

    def _show_state(self) -> None:
        deployment = self._follower.deployment
        version = deployment.live.version if deployment else 0
        self._refused.set(bool(self._follower.problem))
        self._version.set(version)
        if deployment and version != self._shown_version:
            for feature, rates in deployment.live.model.manifest.rates.items():
                for state, rate in rates:
                    self._training_rates.labels(feature, state).set(rate)
        self._shown_version = version

    def exposition(self) -> bytes:
        self.flush()
        _forget_dead_workers()
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


def _spread(scores: Array) -> Array:
    return scores[len(scores) // (2 * _SCORES_SAMPLED) :: len(scores) // _SCORES_SAMPLED + 1]


def _observe_all(histogram: Histogram, values: Array | list[Any]) -> None:
    """prometheus_client observes only one value at a time, which would hold up requests for milliseconds."""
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
