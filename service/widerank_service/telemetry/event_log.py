"""Writing impressions and feedback into the log folder. Each worker has files of its own."""

import logging
import os
import shutil
import threading
import time
import uuid
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from widerank_core.events.records import CATALOGS, FEEDBACK, IMPRESSIONS, MODELS, ServedModel, file_stamp
from widerank_core.files import replacing
from widerank_core.hashing import digest
from widerank_core.inference.scorer import Scorer
from widerank_core.records import write_record

_ROTATE_BYTES = 2**27
_ROTATE_SECONDS = 3600
_QUEUE_BYTES = 2**26

log = logging.getLogger("widerank")


class RotatingFile:
    def __init__(self, folder: Path, most_bytes: int = _ROTATE_BYTES) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._path: Path | None = None
        self._size, self._started = 0, 0.0
        self._lock = threading.Lock()

    def append(self, lines: bytes, sync: bool = False) -> None:
        """All of the lines or, with an OSError, none of them."""
        with self._lock:
            if (
                not self._path
                or self._size >= self._most_bytes
                or time.time() > self._started + _ROTATE_SECONDS
            ):
                self._started, self._size = time.time(), 0
                self._path = self._folder / f"{file_stamp(self._started)}-{uuid.uuid4().hex[:12]}.jsonl"
            path = self._path
            try:
                if not self._size:
                    self._folder.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.write(lines)
                    file.flush()
                    if sync:
                        os.fsync(file.fileno())
                self._size += len(lines)
            except OSError:
                self._path = None
                with suppress(OSError):
                    os.truncate(path, self._size) if self._size else path.unlink()
                raise


@dataclass(frozen=True)
class Provenance:
    """The model and catalog behind a ranking. The log folder gets a copy of each, so it needs no store."""

    model: str
    catalog: str | None


class EventLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.feedback = RotatingFile(folder / FEEDBACK)
        self._impressions = RotatingFile(folder / IMPRESSIONS)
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

    def add_impression(self, line: bytes, scorer: Scorer) -> None:
        """Never waits: past the queue's bound, the impression is lost and counted."""
        if self._queued_bytes - self._taken_bytes + len(line) > _QUEUE_BYTES:
            self.overflowed += 1
        else:
            self._queued_bytes += len(line)
            self._queue.append((line, scorer))

    def write_impression(self, line: bytes, scorer: Scorer) -> bool:
        """At once, so that any worker can join feedback to it. Returns whether it could."""
        try:
            self._impressions.append(line + b"\n")
        except OSError as error:
            self._failed(error, 1)
            return False
        self.written, self._is_failing = self.written + 1, False
        self._uncopied.add(scorer)
        return True

    def _failed(self, error: OSError, lines: int) -> None:
        if not self._is_failing:
            log.error("impressions are being lost", extra={"details": {"reason": error.strerror}})
        self.unwritten, self._is_failing = self.unwritten + lines, True

    def flush(self) -> None:
        with self._flushing:
            taken = [self._queue.popleft() for _ in range(len(self._queue))]
            for scorer in list(self._uncopied):
                with suppress(OSError):
                    self._copy_sources(scorer)
                    self._uncopied.discard(scorer)
            if not taken:
                return
            try:
                for scorer in {scorer for _, scorer in taken}:
                    self._copy_sources(scorer)
                self._impressions.append(b"\n".join([*(line for line, _ in taken), b""]))
                self.written, self._is_failing = self.written + len(taken), False
            except OSError as error:
                self._failed(error, len(taken))
            self._taken_bytes += sum(len(line) for line, _ in taken)

    def _copy_sources(self, scorer: Scorer) -> None:
        provenance = self.provenance(scorer)
        model = self._folder / MODELS / f"{provenance.model}.json"
        if not model.exists():
            model.parent.mkdir(parents=True, exist_ok=True)
            write_record(model, _served(scorer))
        catalog = self._folder / CATALOGS / f"{provenance.catalog}.parquet"
        if (items := scorer.tables.files.items) and provenance.catalog and not catalog.exists():
            catalog.parent.mkdir(exist_ok=True)
            with replacing(catalog) as draft:
                shutil.copyfile(items.items_file, draft)


def _served(scorer: Scorer) -> ServedModel:
    return ServedModel(spec=scorer.spec, position_logits=scorer.loaded.manifest.position_logits)
