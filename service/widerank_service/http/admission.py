"""Admission control: a bound on the work that waits in a worker."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from starlette.types import Receive, Scope

from widerank_service.http.bodies import Bodies
from widerank_service.http.errors import overloaded

T = TypeVar("T")

_MOST_WAITING = 512
_QUICK_BYTES = 2**20
# The estimate can be wrong. A request that has waited this many times the budget is dropped after all.
_HARD_LIMIT = 5


class Admission:
    """A lone request is scored on the event loop, which is quickest.

    When several wait, they go to one scoring thread, so that the loop stays free to refuse further ones at
    once.
    """

    def __init__(self, bodies: Bodies, max_queue_seconds: float) -> None:
        self._bodies = bodies
        self._budget = max_queue_seconds
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any], float]] = (
            queue.SimpleQueue()
        )
        self._waiting = 0
        self._typical_seconds = 0.001
        threading.Thread(target=self._work, daemon=True, name="score").start()

    async def run(self, scope: Scope, receive: Receive, work: Callable[[bytes], T]) -> T:
        """Read the body, and do the work on it when its turn comes."""
        body = await self._bodies.read(scope, receive)
        if self._waiting >= _MOST_WAITING or (self._waiting - 1) * self._typical_seconds > self._budget:
            raise overloaded()
        self._waiting += 1
        self._bodies.held_bytes += len(body)
        try:
            await asyncio.sleep(0)  # Lets in the requests that have arrived meanwhile.
            if self._waiting == 1 and len(body) < _QUICK_BYTES:
                return self._timed(lambda: work(body))
            future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._jobs.put((lambda: work(body), future, time.monotonic()))
            return await future
        finally:
            self._waiting -= 1
            self._bodies.held_bytes -= len(body)

    def _timed(self, work: Callable[[], T]) -> T:
        started = time.monotonic()
        result = work()
        # One stall must not make a short queue look long.
        seconds = min(time.monotonic() - started, 8 * self._typical_seconds)
        self._typical_seconds += (seconds - self._typical_seconds) / 16
        return result

    def _work(self) -> None:
        while True:
            self._do(*self._jobs.get())

    def _do(self, work: Callable[[], Any], future: asyncio.Future[Any], queued_at: float) -> None:
        outcome: Any
        try:
            if time.monotonic() - queued_at > _HARD_LIMIT * self._budget:
                raise overloaded()
            outcome = self._timed(work)
            settle = future.set_result
        except Exception as error:
            outcome = error
            settle = future.set_exception
        future.get_loop().call_soon_threadsafe(lambda: future.cancelled() or settle(outcome))
