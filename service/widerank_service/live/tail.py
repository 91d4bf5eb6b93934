"""Reading the log folder from a cursor on, in the order of time."""

import heapq
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol

import msgspec

from widerank_core.events.log_folder import read_line
from widerank_core.events.records import FEEDBACK, IMPRESSIONS, Event, file_stamp
from widerank_core.sources.changes import ChangeBatch, read_batches_from
from widerank_service.live.records import DELETED, Cursor

_OPEN_SECONDS = (
    2 * 3600
)  # A file is written for an hour from the time in its name. The rest is for slow clocks.


class Served(msgspec.Struct, gc=False):
    """The part of an `Impression` that live features need."""

    request_id: str
    time: float
    top_k: int | None
    context: msgspec.Raw
    candidates: msgspec.Raw
    store: str = ""
    line: tuple[str, int, int] | None = None


Line = Served | Event | ChangeBatch  # The last holds users who were deleted.
DECODERS: dict[str, Any] = {FEEDBACK: msgspec.json.Decoder(Event), IMPRESSIONS: msgspec.json.Decoder(Served)}


class LogReader(Protocol):
    def read(self, cursor: Cursor, most: int) -> list[Line]:
        """It moves the cursor. Fewer than `most` lines are all that had been written when it began."""

    def ranking(self, name: str, start: int, length: int) -> Served | None: ...


def cursor_at(moment: float) -> Cursor:
    return Cursor(file_stamp(max(moment - _OPEN_SECONDS, 0)))


def decoded_lines(name: str, texts: Iterable[bytes], offset: int) -> Iterator[tuple[Line, int]]:
    """Each with the offset after it. A last line that is not whole is left, and a torn one is skipped."""
    decode = DECODERS[name.partition("/")[0]].decode
    for text in texts:
        start, offset = offset, offset + len(text)
        with suppress(msgspec.DecodeError, UnicodeError):
            if isinstance(line := decode(text), Served):
                line.line = name, start, len(text)
            yield line, offset


class Tail:
    def __init__(self, log_dir: Path, deleted_users: Path) -> None:
        self._log_dir, self._deleted_users = log_dir, deleted_users

    def read(self, cursor: Cursor, most: int) -> list[Line]:
        started, offsets = time.time(), cursor.offsets
        streams = [
            self._lines(name, offsets.get(name, 0)) for kind in DECODERS for name in self._grown(kind, cursor)
        ]
        deletions = read_batches_from(self._deleted_users, offsets.get(DELETED, 0))
        streams.append((batch.time, batch, DELETED, offset) for batch, offset in deletions)
        lines = []
        for _, line, name, offset in islice(heapq.merge(*streams, key=itemgetter(0)), most):
            lines.append(line)
            offsets[name] = offset
        if len(lines) < most:
            cursor.raise_floor(cursor_at(started).floor)
        return lines

    def _grown(self, kind: str, cursor: Cursor) -> Iterator[str]:
        with suppress(FileNotFoundError):
            for file in sorted(name for name in os.listdir(self._log_dir / kind) if name >= cursor.floor):  # noqa: PTH208
                with suppress(FileNotFoundError):
                    if (self._log_dir / (name := f"{kind}/{file}")).stat().st_size > cursor.offsets.get(
                        name, 0
                    ):
                        yield name

    def _lines(self, name: str, offset: int) -> Iterator[tuple[float, Line, str, int]]:
        with suppress(FileNotFoundError), (self._log_dir / name).open("rb") as file:
            file.seek(offset)
            yield from ((line.time, line, name, end) for line, end in decoded_lines(name, file, offset))

    def ranking(self, name: str, start: int, length: int) -> Served | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            served: Served = DECODERS[IMPRESSIONS].decode(read_line(self._log_dir / name, start, length))
            return served
        return None
