"""One worker process: what it holds, and the background tasks that run beside its requests."""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial

from widerank_core.limits import MAX_INTEGER_DIGITS
from widerank_core.storage.interface import Storage
from widerank_core.store.store import model_folder
from widerank_service.live.served import after_logging
from widerank_service.runtime.settings import ServerSettings
from widerank_service.runtime.watcher import ModelWatcher
from widerank_service.telemetry import json_logs
from widerank_service.telemetry.event_log import EventLog
from widerank_service.telemetry.metrics import Metrics

_ALLOCATIONS_PER_COLLECTION = 100_000  # At the default of 700, they would triple the time of a large body.
_FOLD_SECONDS = 1

log = logging.getLogger("widerank")


def _interval(*storages: Storage | None) -> float:
    """Seconds between two looks. Each request to a bucket has a price."""
    return 1 if any(storage and storage.is_remote for storage in storages) else 0.25


class Worker:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.watcher = ModelWatcher(settings)
        self._events = EventLog(self.watcher.logs) if self.watcher.logs else None
        self.metrics = Metrics(self.watcher.index_cache, self.watcher.redis, self._events)
        self._supervisor = os.getppid()
        self._stopping = threading.Event()

    @property
    def events(self) -> EventLog | None:
        return self._events if self.settings.log_dir or self.watcher.has_live_features else None

    def make_count(self) -> None:
        """Called once an event or a deletion is logged, and before it is acknowledged."""
        if (logs := self.watcher.logs) and (deployment := self.watcher.deployment):
            after_logging(
                model_folder(logs.local, deployment.live.spec.name), self.watcher.live_states, _FOLD_SECONDS
            )

    def start(self) -> None:
        """The first load comes before any request, so that a replaced worker refuses none."""
        gc.freeze()  # A full collection would otherwise walk every imported module.
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        sys.set_int_max_str_digits(MAX_INTEGER_DIGITS)  # Reading an integer takes quadratic time.
        self.watcher.poll()
        store, logs = self.watcher.store.storage, self.watcher.logs
        self._every(_interval(store), self.watcher.poll)
        self._every(0.25, self.flush_metrics)
        self._every(0.25, json_logs.flush)
        self._every(1, partial(gc.collect, 1))  # A refusal's traceback holds its request in a cycle.
        self._every(1, self._end_if_orphaned)
        if self.watcher.redis:
            self._every(1, self.watcher.redis.sync)
        self._every(2 * _interval(store, logs), self.watcher.refresh_tables)
        if self._events:
            self._every(_interval(logs), self._events.flush)
            self._every(_interval(logs), self.watcher.keep_states)

    def stop(self) -> None:
        self._stopping.set()
        if self.events:
            self.events.flush()
        self.flush_metrics()
        json_logs.flush()

    def flush_metrics(self) -> None:
        deployment = self.watcher.deployment
        self.metrics.show_deployment(
            deployment.live.loaded if deployment else None, bool(self.watcher.problem)
        )
        self.metrics.flush()

    def _every(self, seconds: float, task: Callable[[], object]) -> None:
        """Each task has its own thread, so a frozen Redis or disk holds up no other."""

        def repeat() -> None:
            while not self._stopping.wait(seconds):
                try:
                    task()
                except Exception:
                    log.exception("a background task failed")

        threading.Thread(target=repeat, daemon=True).start()

    def _end_if_orphaned(self) -> None:
        if os.getppid() != self._supervisor:
            os.kill(os.getpid(), signal.SIGTERM)
