"""POST /score."""

import random
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response

from widerank_core.budget import within_parsing_budget
from widerank_core.events.records import LOG_FORMAT, Assignment, Impression, new_request_id, request_clock
from widerank_core.inference.messages import ScoreRequest, decode_request
from widerank_core.inference.ranking import Ranking, Stopwatch
from widerank_core.inference.scorer import Scorer
from widerank_service.http.admission import Admission
from widerank_service.http.errors import HANDLED, Refusal, describe, error_response
from widerank_service.runtime.deployment import Deployment
from widerank_service.runtime.worker import Worker
from widerank_service.telemetry import json_logs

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
        body = _encode(content | {"shuffled": True} if answer.shuffled else content)
        watch.lap("respond")
        headers = {"X-Request-Id": request_id, "Server-Timing": f"total;dur={watch.milliseconds}"}
        afterwards = BackgroundTask(self._record, answer, request_id, now, watch)
        return Response(body, 200, headers, "application/json", afterwards)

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

    async def _record(self, answer: _Answer, request_id: str, now: float, watch: Stopwatch) -> None:
        """Runs once the response is sent."""
        request, scorer, ranking = answer.request, answer.scorer, answer.ranking
        self._worker.metrics.observe(scorer.loaded, ranking, watch.stages)
        details = {"request_id": request_id, "path": "/score", "status": 200, "version": scorer.version}
        json_logs.write(
            "info", "request", details | {"candidates": len(ranking.ids), "ms": watch.milliseconds}
        )
        if events := self._worker.events:
            provenance = events.provenance(scorer)
            impression = Impression(
                format=LOG_FORMAT,
                request_id=request_id,
                time=now,
                version=scorer.version,
                model=provenance.model,
                catalog=provenance.catalog,
                top_k=request.top_k if request.top_k is None else len(ranking.order),
                shuffled=answer.shuffled,
                assignment=answer.assignment,
                context=request.context,
                extra=request.extra,
                candidates=list(map(request.candidates.__getitem__, ranking.order.tolist())),
                scores=answer.scores,
            )
            # Inline features are logged as they came, and may have come on several lines.
            events.add_impression(_encode(impression).replace(b"\n", b" "), scorer)


def refused(worker: Worker, path: str, request_id: str, error: Exception) -> Response:
    """The log gets the error's code but not its message, which can quote a value."""
    status, detail = describe(error)
    worker.metrics.count_request(path, status)
    details = {"request_id": request_id, "path": path, "status": status, "code": detail["code"]}
    json_logs.write("warning", "request", details)
    response = error_response(error)
    response.headers["X-Request-Id"] = request_id
    return response
