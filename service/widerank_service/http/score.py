"""POST /score."""

import asyncio
import random
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from widerank_core.budget import within_parsing_budget
from widerank_core.events.records import (
    LOG_FORMAT,
    Assignment,
    Candidate,
    Impression,
    new_request_id,
    request_clock,
)
from widerank_core.ranking.explanations import live_value
from widerank_core.ranking.messages import ScoreRequest, decode_request
from widerank_core.ranking.ranking import Ranking, Stopwatch
from widerank_core.ranking.scorer import Scorer
from widerank_service.http.admission import Admission
from widerank_service.http.errors import HANDLED, Refusal, describe, error_response
from widerank_service.runtime.deployment import Deployment
from widerank_service.runtime.worker import Worker
from widerank_service.telemetry import json_logs
from widerank_service.telemetry.event_log import EventLog

_encode = msgspec.json.Encoder().encode


def deployed(worker: Worker) -> Deployment:
    if deployment := worker.watcher.deployment:
        return deployment
    raise Refusal(503, "not_ready", worker.watcher.why_not_ready)


@dataclass(slots=True)
class _Answer:
    request: ScoreRequest
    scorer: Scorer
    assignment: Assignment | None
    ranking: Ranking
    shuffled: bool
    scores: msgspec.Raw
    is_logged: bool = False


class ScoreRoute:
    def __init__(self, worker: Worker, admission: Admission) -> None:
        self._worker, self._admission = worker, admission
        self._random = np.random.default_rng()

    async def respond(self, request: Request) -> Response:
        watch, now = Stopwatch(), request_clock()
        request_id = new_request_id(now)
        try:
            answer = await self._admission.run(
                request, lambda body: within_parsing_budget(partial(self._answer, body, watch, now))
            )
        except HANDLED as error:
            return refused(self._worker, "/score", request_id, error)
        content = {
            "request_id": request_id,
            "model_version": answer.scorer.version,
            "scores": answer.scores,
            "unknown_items": answer.ranking.unknown_items,
        }
        if (events := self._worker.events) and self._worker.watcher.has_live_features:
            answer.is_logged = True
            line = _impression(events, answer, request_id, now)
            answer.ranking.is_degraded |= not events.write_impression(line, answer.scorer)
        marks = {"shuffled": answer.shuffled, "degraded": answer.ranking.is_degraded}
        body = _encode(content | {name: True for name, is_set in marks.items() if is_set})
        watch.lap("respond")
        headers = {"X-Request-Id": request_id, "Server-Timing": f"total;dur={watch.milliseconds}"}
        # The event loop writes a response at the end of its turn, so what can wait gets the next turn.
        asyncio.get_running_loop().call_soon(self._record, answer, request_id, now, watch)
        return Response(body, 200, headers, "application/json")

    def _answer(self, body: bytes, watch: Stopwatch, now: float) -> _Answer:
        watch.lap("queue")
        deployment = deployed(self._worker)
        request = decode_request(body, deployment.live.loaded.separators)
        watch.lap("decode")
        scorer, assignment = deployment.choose(request.context)
        ranking = scorer.rank(request, watch, now)
        # Only the returned items change places, so users see the same items, in another order.
        if shuffled := random.random() < self._worker.settings.shuffle_share:
            self._random.shuffle(ranking.order)
        return _Answer(
            request, scorer, assignment, ranking, shuffled, msgspec.Raw(_encode(ranking.entries()))
        )

    def _record(self, answer: _Answer, request_id: str, now: float, watch: Stopwatch) -> None:
        scorer, ranking = answer.scorer, answer.ranking
        if ranking.is_degraded:
            self._worker.metrics.degraded.inc()
        self._worker.metrics.observe(scorer.loaded, ranking, watch.stages)
        details = {"request_id": request_id, "path": "/score", "status": 200, "version": scorer.version}
        json_logs.write(
            "info", "request", details | {"candidates": len(ranking.ids), "ms": watch.milliseconds}
        )
        if not answer.is_logged and (events := self._worker.events):
            events.add_impression(_impression(events, answer, request_id, now), scorer)


def _impression(events: EventLog, answer: _Answer, request_id: str, now: float) -> bytes:
    """With every value that was used, but for those of the catalog's snapshot."""
    request, spec, ranking, used = answer.request, answer.scorer.spec, answer.ranking, answer.ranking.used
    assert used
    order, provenance, context, counters = (
        ranking.order.tolist(),
        events.provenance(answer.scorer),
        dict(used.context),
        {},
    )
    for name, column in used.live.items():
        if name in spec.item:
            counters[name] = column.values[ranking.order].tolist()
        else:
            context[name] = live_value(column, 0)
    sent, candidates = used.candidates, list(map(request.candidates.__getitem__, order))
    for place, row in enumerate(order if sent.changed or sent.columns or request.bids else ()):
        if sent.columns or request.bids or row in sent.changed:
            own = own if isinstance(own := candidates[place], Candidate) else Candidate(own)
            bid = request.bids[row] if request.bids else own.bid
            candidates[place] = Candidate(own.id, sent.with_changes(row), bid, own.extra)
    impression = Impression(
        format=LOG_FORMAT,
        request_id=request_id,
        time=now,
        version=answer.scorer.version,
        model=provenance.model,
        catalog=provenance.catalog,
        top_k=request.top_k if request.top_k is None else len(order),
        shuffled=answer.shuffled,
        assignment=answer.assignment,
        context=context,
        extra=request.extra,
        candidates=candidates,
        scores=answer.scores,
        counters=counters,
        degraded=ranking.is_degraded,
        store=answer.scorer.store_id,
    )
    # Inline features are logged as they came, and may have come on several lines.
    return _encode(impression).replace(b"\n", b" ")


def refused(worker: Worker, path: str, request_id: str, error: Exception) -> Response:
    """The log gets the error's code but not its message, which can quote a value."""
    status, detail = describe(error)
    worker.metrics.count_request(path, status)
    details = {"request_id": request_id, "path": path, "status": status, "code": detail["code"]}
    json_logs.write("warning", "request", details)
    response = error_response(error)
    response.headers["X-Request-Id"] = request_id
    return response
