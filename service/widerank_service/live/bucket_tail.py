"""Reading a log in a bucket from a cursor on. Each object is written once, and is read whole."""

import heapq
import io
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from pathlib import Path

import msgspec

from widerank_core.batching import batched
from widerank_core.events.records import IMPRESSIONS, file_stamp
from widerank_core.sources.changes import read_batches_from
from widerank_core.storage.interface import Storage
from widerank_service.live.records import DELETED, Cursor
from widerank_service.live.tail import DECODERS, Line, Served, decoded_lines

# An object can appear so long after the time in its name: for retries, and for slow clocks.
_LATE_SECONDS = 30
_OBJECTS_AT_ONCE, _OBJECTS_KEPT = 16, 64
_READERS = ThreadPoolExecutor(_OBJECTS_AT_ONCE)


class BucketTail:
    """A `LogReader`. Replicas see the same objects, so they can share a cursor."""

    def __init__(self, logs: Storage, deleted_users: Path) -> None:
        self._logs, self._deleted_users = logs, deleted_users
        self._content = lru_cache(_OBJECTS_KEPT)(self._read)

    def _read(self, name: str) -> bytes:
        stored = self._logs.read(self._logs.local / name)
        return stored.content if stored else b""

    def read(self, cursor: Cursor, most: int) -> list[Line]:
        read_until, lines = time.time(), list[Line]()
        reached = file_stamp(read_until)
        unread = heapq.merge(
            *(self._unread(kind, cursor) for kind in DECODERS), key=lambda found: found[0].partition("/")[2]
        )
        for chunk in batched(unread, lambda _: 1, _OBJECTS_AT_ONCE):
            names = [name for name, _ in chunk]
            for name, content in zip(names, _READERS.map(self._content, names), strict=True):
                lines += (line for line, _ in decoded_lines(name, io.BytesIO(content), 0))
                cursor.offsets[name] = len(content)
            if len(lines) >= most:
                read_until, reached = min(read_until, chunk[-1][1]), names[-1].partition("/")[2]
                break
        self._logs.follow(self._deleted_users)
        for batch, offset in read_batches_from(self._deleted_users, cursor.offsets.get(DELETED, 0)):
            if batch.time > read_until and len(lines) >= most:
                break
            lines.append(batch)
            cursor.offsets[DELETED] = offset
        cursor.raise_floor(min(reached, file_stamp(read_until - _LATE_SECONDS)))
        return sorted(lines, key=attrgetter("time"))

    def _unread(self, kind: str, cursor: Cursor) -> Iterator[tuple[str, float]]:
        for path, written in self._logs.files(self._logs.local / kind, cursor.floor):
            if (name := f"{kind}/{path.name}") not in cursor.offsets:
                yield name, written

    def ranking(self, name: str, start: int, length: int) -> Served | None:
        with suppress(msgspec.DecodeError):
            served: Served = DECODERS[IMPRESSIONS].decode(self._content(name)[start : start + length])
            return served
        return None
