"""POST /feedback."""

import asyncio
import time
from collections import Counter
from typing import Annotated, TypedDict

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from widerank_core.errors import BadRequest, BadValue
from widerank_core.events.records import LOG_FORMAT, Event, EventKind, ItemId, new_request_id
from widerank_core.features.feature import each
from widerank_core.features.kinds.category import category
from widerank_core.inference.messages import decode
from widerank_core.limits import MAX_EVENTS
from widerank_service.http.admission import Admission
from widerank_service.http.errors import HANDLED, Refusal, json_response
from widerank_service.http.score import refused
from widerank_service.runtime.worker import Worker
from widerank_service.telemetry.event_log import EventLog

_MOST_WAITING = 256


class Feedback(msgspec.Struct, forbid_unknown_fields=True):
    """What a person did with an item of a ranking."""

    request_id: Annotated[str, msgspec.Meta(min_length=1, max_length=64)]
    id: ItemId
    event: EventKind


class FeedbackResponse(TypedDict):
    accepted: int


FeedbackRequest = Feedback | Annotated[list[Feedback], msgspec.Meta(max_length=MAX_EVENTS)]
_DECODER: msgspec.json.Decoder[Feedback | list[Feedback]] = msgspec.json.Decoder(FeedbackRequest)


class FeedbackRoute:
    def __init__(self, worker: Worker, admission: Admission) -> None:
        self._worker, self._admission = worker, admission
        self._waiting = 0

    async def respond(self, request: Request) -> Response:
        self._waiting += 1
        try:
            if not self._worker.events:
                raise Refusal(400, "feedback_off", "feedback is not stored: start the service with --log-dir")
            if self._waiting > _MOST_WAITING:
                raise Refusal(503, "overloaded", "the log folder's disk is not keeping up; try again shortly")
            events = await asyncio.to_thread(_store, self._worker.events, await self._admission.body(request))
        except HANDLED as error:
            return refused(self._worker, "/feedback", new_request_id(time.time()), error)
        finally:
            self._waiting -= 1
        self._worker.metrics.count_request("/feedback", 200)
        for kind, count in Counter(event.event for event in events).items():
            self._worker.metrics.feedback.labels(kind).inc(count)
        return json_response(FeedbackResponse(accepted=len(events)))


def _store(log: EventLog, body: bytes) -> list[Event]:
    """The events are on the disk before they are acknowledged."""
    sent = decode(body, _DECODER)
    entries, now = sent if isinstance(sent, list) else [sent], time.time()
    try:
        ids = each(category, [entry.id for entry in entries])
    except BadValue as error:
        raise BadRequest(f"[{error.index}].id" if isinstance(sent, list) else "id", str(error)) from None
    events = [
        Event(LOG_FORMAT, e.request_id, now, item, e.event) for e, item in zip(entries, ids, strict=True)
    ]
    try:
        log.feedback.append(msgspec.json.Encoder().encode_lines(events), sync=True)
    except OSError as error:
        raise Refusal(
            503, "not_stored", f"the feedback was not stored ({error.strerror}); send it again"
        ) from None
    return events
