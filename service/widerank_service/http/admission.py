"""Bounds on what a worker takes in: a body's size, the bytes it holds, and the work that waits."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from starlette.requests import Request

from widerank_core.limits import MAX_BODY_BYTES
from widerank_service.http.errors import Refusal

T = TypeVar("T")

_HELD_BYTES = 8 * MAX_BODY_BYTES
_UPLOAD_SECONDS = 30
_MOST_WAITING = 512
_QUICK_BYTES = 2**20
# The estimate can be wrong. A request that has waited this many times the budget is dropped after all.
_HARD_LIMIT = 5


def _overloaded() -> Refusal:
    return Refusal(503, "overloaded", "the service is overloaded; try again shortly")


class Admission:
    """Admission control.

    A lone request is scored on the event loop, which is quickest. When several wait, they go to one scoring
    thread, so that the loop stays free to refuse further ones at once.
    """

    def __init__(self, max_queue_seconds: float) -> None:
        self._budget = max_queue_seconds
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any], float]] = (
            queue.SimpleQueue()
        )
        self._waiting = self._held_bytes = 0
        self._typical_seconds = 0.001
        threading.Thread(target=self._work, daemon=True, name="score").start()

    async def run(self, request: Request, work: Callable[[bytes], T]) -> T:
        """Read the body, and do the work on it when its turn comes."""
        body = await self.body(request)
        if self._waiting >= _MOST_WAITING or (self._waiting - 1) * self._typical_seconds > self._budget:
            raise _overloaded()
        self._waiting, self._held_bytes = self._waiting + 1, self._held_bytes + len(body)
        try:
            await asyncio.sleep(0)  # Lets in the requests that have arrived meanwhile.
            if self._waiting == 1 and len(body) < _QUICK_BYTES:
                return self._timed(lambda: work(body))
            future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._jobs.put((lambda: work(body), future, time.monotonic()))
            return await future
        finally:
            self._waiting, self._held_bytes = self._waiting - 1, self._held_bytes - len(body)

    async def body(self, request: Request) -> bytes:
        """Bytes are counted as they arrive, so a chunked body has the same limit."""
        chunks, size, declared = [], 0, int(request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                while max(size, declared) <= MAX_BODY_BYTES:
                    message = await request.receive()
                    if message["type"] != "http.request":
                        raise Refusal(400, "disconnected", "the client left before it had sent the body")
                    chunks.append(message["body"])
                    size, self._held_bytes = size + len(chunks[-1]), self._held_bytes + len(chunks[-1])
                    if self._held_bytes > _HELD_BYTES:
                        raise _overloaded()
                    if not message.get("more_body") and size <= MAX_BODY_BYTES:
                        return b"".join(chunks)
            raise Refusal(413, "too_large", f"the body is larger than the limit of {MAX_BODY_BYTES:,} bytes")
        except TimeoutError:
            raise Refusal(
                400, "too_slow", f"the body did not arrive within {_UPLOAD_SECONDS} seconds"
            ) from None
        finally:
            self._held_bytes -= size

    def _timed(self, work: Callable[[], T]) -> T:
        started, result = time.monotonic(), work()
        # One stall must not make a short queue look long.
        seconds = min(time.monotonic() - started, 8 * self._typical_seconds)
        self._typical_seconds += (seconds - self._typical_seconds) / 16
        return result

    def _work(self) -> None:
        while True:
            self._do(*self._jobs.get())

    def _do(self, work: Callable[[], Any], future: asyncio.Future[Any], queued_at: float) -> None:
        outcome = None
        try:
            if time.monotonic() - queued_at > _HARD_LIMIT * self._budget:
                raise _overloaded()
            outcome, settle = self._timed(work), future.set_result
        except Exception as error:
            outcome, settle = error, future.set_exception
        future.get_loop().call_soon_threadsafe(lambda: future.cancelled() or settle(outcome))
