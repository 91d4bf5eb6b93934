"""One worker process: what it holds, and the chores that run beside its requests."""

import gc
import logging
import os
import signal
import threading
from collections.abc import Callable

from widerank_service import json_logs
from widerank_service.deployment import Follower
from widerank_service.event_log import EventLog
from widerank_service.metrics import Metrics
from widerank_service.settings import Settings

log = logging.getLogger("widerank")


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.follower = Follower(settings)
        self.events = EventLog(settings.log_dir) if settings.log_dir else None
        self.metrics = Metrics(self.follower, self.events)
        self._supervisor = os.getppid()
        self._stopping = threading.Event()

    def start(self) -> None:
        """The first load comes before any request, so that a replaced worker refuses none."""
        gc.freeze()  # A full collection would otherwise walk every imported module.
        self.follower.follow()
        self._every(0.25, self.follower.follow)
        self._every(0.25, self.metrics.flush)
        self._every(0.25, json_logs.flush)
        self._every(1, self._end_if_orphaned)
        if self.follower.redis:
            self._every(1, self.follower.redis.upkeep)
        if self.events:
            self._every(0.25, self.events.flush)

    def stop(self) -> None:
        self._stopping.set()
        if self.events:
            self.events.flush()
        self.metrics.flush()
        json_logs.flush()

    def _every(self, seconds: float, chore: Callable[[], None]) -> None:
        """Each chore has its own thread, so a frozen Redis or disk holds up no other."""

        def repeat() -> None:
            while not self._stopping.wait(seconds):
                try:
                    chore()
                except Exception:
                    log.exception("a background task failed")

        threading.Thread(target=repeat, daemon=True, name=chore.__qualname__).start()

    def _end_if_orphaned(self) -> None:
        if os.getppid() != self._supervisor:
            os.kill(os.getpid(), signal.SIGTERM)
