"""POST /feedback."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Annotated, TypedDict

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from widerank_core.budget import check_parsing_budget, within_parsing_budget
from widerank_core.errors import BadRequest, BadValue, shown, suggestion
from widerank_core.events.records import LOG_FORMAT, Event, ItemId, new_request_id
from widerank_core.features.kinds.category import category
from widerank_core.limits import MAX_EVENTS
from widerank_core.ranking.messages import decode
from widerank_core.spec.schema import CLICK, VIEW
from widerank_service.http.bodies import Bodies
from widerank_service.http.errors import HANDLED, Refusal, json_response, storing
from widerank_service.http.score import refused
from widerank_service.runtime.worker import Worker
from widerank_service.telemetry.event_log import EventLog

_MOST_WAITING = 256


class Feedback(msgspec.Struct, forbid_unknown_fields=True):
    """What a person did with an item of a ranking. `position` is where it was displayed, from 1."""

    request_id: Annotated[str, msgspec.Meta(min_length=1, max_length=64)]
    id: ItemId
    event: Annotated[
        str, msgspec.Meta(description="view, click, or one of the spec's events", examples=["click"])
    ]
    position: Annotated[int, msgspec.Meta(ge=1, le=2**31)] | None = None
    value: Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)] | None = None


class FeedbackResponse(TypedDict):
    accepted: int


FeedbackRequest = Feedback | Annotated[list[Feedback], msgspec.Meta(max_length=MAX_EVENTS)]
_DECODER: msgspec.json.Decoder[Feedback | list[Feedback]] = msgspec.json.Decoder(FeedbackRequest)


class FeedbackRoute:
    def __init__(self, worker: Worker, bodies: Bodies) -> None:
        self._worker, self._bodies = worker, bodies
        self._waiting = 0

    async def respond(self, request: Request) -> Response:
        try:
            if not self._worker.events:
                raise Refusal(400, "feedback_off", "feedback is not stored: start the service with --log-dir")
            events = await self._in_turn(
                self._worker.events, await self._bodies.read(request.scope, request.receive)
            )
        except HANDLED as error:
            return refused(self._worker, "/feedback", new_request_id(time.time()), error)
        self._worker.metrics.count_request("/feedback", 200)
        for kind, count in Counter(event.event for event in events).items():
            self._worker.metrics.feedback.labels(kind).inc(count)
        return json_response(FeedbackResponse(accepted=len(events)))

    async def _in_turn(self, log: EventLog, body: bytes) -> list[Event]:
        if self._waiting >= _MOST_WAITING:
            raise Refusal(503, "overloaded", "the log folder's disk is not keeping up; try again shortly")
        self._waiting += 1
        self._bodies.held_bytes += len(body)
        try:
            return await asyncio.to_thread(self._keep, log, body)
        finally:
            self._waiting -= 1
            self._bodies.held_bytes -= len(body)

    def _keep(self, log: EventLog, body: bytes) -> list[Event]:
        known = VIEW, CLICK, *self._worker.watcher.declared_events
        events = within_parsing_budget(partial(_parsed, body, known))
        with storing("feedback"):  # The events are on the disk before they are acknowledged.
            log.feedback.append(msgspec.json.Encoder().encode_lines(events), sync=True)
            self._worker.make_count()
        return events


def _parsed(body: bytes, known: Sequence[str]) -> list[Event]:
    sent = decode(body, _DECODER, Feedback.__struct_fields__)
    entries, now = sent if isinstance(sent, list) else [sent], time.time()
    events = []
    for index, entry in enumerate(entries):
        where = f"[{index}]." if isinstance(sent, list) else ""
        if entry.event not in known:
            hint = suggestion(entry.event, known) or " List it under `events` in the spec."
            raise BadRequest(f"{where}event", f"{shown(entry.event)} is none of {', '.join(known)}.{hint}")
        try:
            check_parsing_budget()
            item = category(entry.id)
        except BadValue as error:
            raise BadRequest(f"{where}id", str(error)) from None
        events.append(
            Event(LOG_FORMAT, entry.request_id, now, item, entry.event, entry.position, entry.value)
        )
    return events
