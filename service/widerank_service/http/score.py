"""POST /score."""

import asyncio
import random
from functools import partial

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from widerank_core.budget import within_parsing_budget
from widerank_core.events.records import (
    new_request_id,
    request_clock,
)
from widerank_core.ranking.messages import decode_request
from widerank_core.ranking.stopwatch import Stopwatch
from widerank_service.http.admission import Admission
from widerank_service.http.errors import HANDLED, Refusal, describe, error_response
from widerank_service.runtime.deployment import Deployment
from widerank_service.runtime.worker import Worker
from widerank_service.telemetry import json_logs
from widerank_service.telemetry.event_log import EventLog
from widerank_service.telemetry.impressions import Answer, impression_line

_encode = msgspec.json.Encoder().encode


def deployed(worker: Worker) -> Deployment:
    if deployment := worker.watcher.deployment:
        return deployment
    raise Refusal(503, "not_ready", worker.watcher.why_not_ready)


class ScoreRoute:
    def __init__(self, worker: Worker, admission: Admission) -> None:
        self._worker = worker
        self._admission = admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watch = Stopwatch()
        now = request_clock()
        request_id = new_request_id(now)
        try:
            answer = await self._admission.run(scope, receive, partial(self._answer, request_id, now, watch))
        except HANDLED as error:
            await refused(self._worker, "/score", request_id, error)(scope, receive, send)
            return
        events = self._worker.events
        is_logged = False
        if events and self._worker.watcher.has_live_features:
            is_logged = True
            answer.is_degraded |= not events.write_impression(impression_line(events, answer), answer.scorer)
        body = _body(answer)
        watch.lap("respond")
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"x-request-id", request_id.encode()),
            (b"server-timing", b"total;dur=%a" % watch.milliseconds),
        ]
        # The event loop writes a response at the end of its turn, so what can wait gets the next turn.
        asyncio.get_running_loop().call_soon(self._record, answer, watch, None if is_logged else events)
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _answer(self, request_id: str, now: float, watch: Stopwatch, body: bytes) -> Answer:
        watch.lap("queue")
        deployment = deployed(self._worker)
        request = decode_request(body, deployment.live.loaded.separators)
        watch.lap("decode")
        scorer, assignment = deployment.choose(request.context)
        shuffle = random.random() < self._worker.settings.shuffle_share
        ranking = within_parsing_budget(partial(scorer.rank, request, watch, now, shuffle=shuffle))
        scores = msgspec.Raw(_encode(ranking.entries()))
        is_degraded = ranking.live.is_degraded
        return Answer(request_id, now, request, scorer, assignment, ranking, scores, shuffle, is_degraded)

    def _record(self, answer: Answer, watch: Stopwatch, events: EventLog | None) -> None:
        """`events` is the log that still lacks the impression."""
        scorer = answer.scorer
        if answer.is_degraded:
            self._worker.metrics.degraded.inc()
        self._worker.metrics.observe(scorer.loaded, answer.ranking, watch.stages)
        details = {
            "request_id": answer.request_id,
            "path": "/score",
            "status": 200,
            "version": scorer.version,
            "candidates": len(answer.request.candidates),
            "ms": watch.milliseconds,
        }
        json_logs.write("info", "request", details)
        if events:
            events.add_impression(impression_line(events, answer), scorer)


def _body(answer: Answer) -> bytes:
    content = {
        "request_id": answer.request_id,
        "model_version": answer.scorer.version,
        "scores": answer.scores,
        "unknown_items": answer.ranking.unknown_items,
    }
    if answer.is_shuffled:
        content["shuffled"] = True
    if answer.is_degraded:
        content["degraded"] = True
    return _encode(content)


def refused(worker: Worker, path: str, request_id: str, error: Exception) -> Response:
    """The log gets the error's code but not its message, which can quote a value."""
    status, detail = describe(error)
    worker.metrics.count_request(path, status)
    details = {"request_id": request_id, "path": path, "status": status, "code": detail["code"]}
    json_logs.write("warning", "request", details)
    response = error_response(error)
    response.headers["X-Request-Id"] = request_id
    return response
