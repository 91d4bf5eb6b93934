"""Writing impressions and feedback into the log folder. Each worker has files of its own."""

import logging
import os
import threading
import time
import uuid
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from widerank_core.batching import batched
from widerank_core.events.records import (
    CATALOGS,
    FEEDBACK,
    IMPRESSIONS,
    MODELS,
    STORES,
    ServedModel,
    file_stamp,
)
from widerank_core.hashing import digest
from widerank_core.ranking.scorer import Scorer
from widerank_core.records import encode_record
from widerank_core.storage.interface import Storage

_ROTATE_BYTES = 2**27
_ROTATE_SECONDS = 3600
_QUEUE_BYTES, _WRITE_BYTES = 2**26, 2**22

log = logging.getLogger("widerank")


class RotatingFile:
    def __init__(self, folder: Path, most_bytes: int = _ROTATE_BYTES) -> None:
        self._folder = folder
        self._most_bytes = most_bytes
        self._path: Path | None = None
        self._size = 0
        self._started = 0.0
        self._lock = threading.Lock()

    def append(self, lines: bytes, sync: bool = False) -> None:
        """All of the lines or, with an OSError, none of them."""
        with self._lock:
            if (
                not self._path
                or self._size >= self._most_bytes
                or time.time() > self._started + _ROTATE_SECONDS
            ):
                self._started = time.time()
                self._size = 0
                self._path = self._folder / _new_name(self._started)
            path = self._path
            try:
                if not self._size:
                    self._folder.mkdir(parents=True, exist_ok=True)
                _append(path, lines, sync)
                self._size += len(lines)
            except OSError:
                self._path = None
                with suppress(OSError):
                    os.truncate(path, self._size) if self._size else path.unlink()
                raise


def _append(path: Path, content: bytes, sync: bool) -> None:
    """A buffered file would make more system calls, on a request's time."""
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        while content:
            content = content[os.write(file, content) :]
        if sync:
            os.fsync(file)
    finally:
        os.close(file)


@dataclass(frozen=True)
class ObjectPerWrite:
    """In a bucket, where no file can grow."""

    logs: Storage
    folder: Path

    def append(self, lines: bytes, sync: bool = False) -> None:
        self.logs.write(self.folder / _new_name(time.time()), lines)


def _new_name(started: float) -> str:
    return f"{file_stamp(started)}-{uuid.uuid4().hex[:12]}.jsonl"


@dataclass(frozen=True)
class Provenance:
    """The model and catalog behind a ranking. The log folder gets a copy of each, so it needs no store."""

    model: str
    catalog: str | None


class EventLog:
    def __init__(self, logs: Storage) -> None:
        self._logs = logs
        self.feedback, self._impressions = (
            ObjectPerWrite(logs, logs.local / kind) if logs.is_remote else RotatingFile(logs.local / kind)
            for kind in (FEEDBACK, IMPRESSIONS)
        )
        self._uploaded: set[Provenance] = set()
        self._marked_stores: set[str] = set()
        self._queue: deque[tuple[bytes, Scorer]] = deque()
        self._queued_bytes = self._taken_bytes = 0  # Each has one writer, so neither needs a lock.
        self._provenances: weakref.WeakKeyDictionary[Scorer, Provenance] = weakref.WeakKeyDictionary()
        self._uncopied: set[Scorer] = set()
        self._flushing = threading.Lock()
        self._is_failing = False
        self.written = self.overflowed = self.unwritten = 0

    def provenance(self, scorer: Scorer) -> Provenance:
        if scorer not in self._provenances:
            catalog = (
                items.folder.name if (items := scorer.tables.files.items) and scorer.spec.item_id else None
            )
            self._provenances[scorer] = Provenance(
                digest(_served(scorer).model_dump_json().encode()), catalog
            )
        return self._provenances[scorer]

    def add_impression(self, line: bytes, scorer: Scorer) -> bool:
        """Never waits: past the queue's bound, the impression is lost and counted."""
        if self._queued_bytes - self._taken_bytes + len(line) > _QUEUE_BYTES:
            self.overflowed += 1
            return False
        self._queued_bytes += len(line)
        self._queue.append((line, scorer))
        return True

    def write_impression(self, line: bytes, scorer: Scorer) -> bool:
        """At once, so that any worker can join feedback to it. Returns whether it could.

        A bucket is too slow for that. An event that comes before its ranking waits for it.
        """
        if self._logs.is_remote:
            return self.add_impression(line, scorer)
        try:
            self._impressions.append(line + b"\n")
        except OSError as error:
            self._failed(error, 1)
            return False
        self.written += 1
        self._is_failing = False
        self._uncopied.add(scorer)
        return True

    def _failed(self, error: OSError, lines: int) -> None:
        if not self._is_failing:
            log.error(
                "impressions are being lost" if lines else "impressions cannot be written yet",
                extra={"details": {"reason": error.strerror}},
            )
        self.unwritten += lines
        self._is_failing = True

    def flush(self) -> None:
        """What a bucket does not take stays in the queue, as its outages pass."""
        with self._flushing:
            for scorer in list(self._uncopied):
                with suppress(OSError):
                    self._copy_sources(scorer)
                    self._uncopied.discard(scorer)
            for taken in batched(self._queue.copy(), lambda entry: len(entry[0]), _WRITE_BYTES):
                try:
                    for scorer in {scorer for _, scorer in taken}:
                        self._copy_sources(scorer)
                    self._impressions.append(b"\n".join([*(line for line, _ in taken), b""]))
                    self.written += len(taken)
                    self._is_failing = False
                except OSError as error:
                    self._failed(error, 0 if self._logs.is_remote else len(taken))
                    if self._logs.is_remote:
                        return
                self._taken_bytes += sum(len(self._queue.popleft()[0]) for _ in taken)

    def _copy_sources(self, scorer: Scorer) -> None:
        logs = self._logs
        provenance = self.provenance(scorer)
        if scorer.store_id and scorer.store_id not in self._marked_stores:
            logs.write(logs.local / STORES / scorer.store_id, b"")
            self._marked_stores.add(scorer.store_id)
        if provenance in self._uploaded:
            return
        if not logs.exists(model := logs.local / MODELS / f"{provenance.model}.json"):
            logs.write(model, encode_record(_served(scorer)))
        catalog = logs.local / CATALOGS / f"{provenance.catalog}.parquet"
        if (items := scorer.tables.files.items) and provenance.catalog and not logs.exists(catalog):
            logs.upload(items.items_file, catalog)
        if logs.is_remote:  # From a folder, `--keep-logs` may remove them again.
            self._uploaded.add(provenance)


def _served(scorer: Scorer) -> ServedModel:
    return ServedModel(spec=scorer.spec, position_logits=scorer.loaded.manifest.position_logits)
