"""Reading the log folder from a cursor on, in the order of time."""

import heapq
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from widerank_core.events.log_folder import read_line
from widerank_core.events.records import FEEDBACK, IMPRESSIONS, Event, file_stamp
from widerank_core.sources.changes import ChangeBatch, read_batches_from
from widerank_service.live.records import Cursor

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
    line: tuple[str, int, int] | None = None


Line = Served | Event | ChangeBatch  # The last holds users who were deleted.
_DECODERS: dict[str, Any] = {FEEDBACK: msgspec.json.Decoder(Event), IMPRESSIONS: msgspec.json.Decoder(Served)}
_DELETED = "deleted"


class Tail:
    def __init__(self, log_dir: Path, deleted_users: Path) -> None:
        self._log_dir, self._deleted_users = log_dir, deleted_users

    @staticmethod
    def cursor_at(moment: float) -> Cursor:
        return Cursor(file_stamp(max(moment - _OPEN_SECONDS, 0)))

    def read(self, cursor: Cursor, most: int) -> list[Line]:
        """It moves the cursor. Fewer than `most` lines are all that had been written when it began."""
        started, offsets = time.time(), cursor.offsets
        streams = [
            self._lines(kind, name, offsets.get(name, 0))
            for kind in _DECODERS
            for name in self._grown(kind, cursor)
        ]
        deletions = read_batches_from(self._deleted_users, offsets.get(_DELETED, 0))
        streams.append((batch.time, batch, _DELETED, offset) for batch, offset in deletions)
        lines = []
        for _, line, name, offset in islice(heapq.merge(*streams, key=itemgetter(0)), most):
            lines.append(line)
            offsets[name] = offset
        if len(lines) < most:
            cursor.floor = max(cursor.floor, self.cursor_at(started).floor)
            cursor.offsets = {
                n: at for n, at in offsets.items() if n == _DELETED or n.partition("/")[2] >= cursor.floor
            }
        return lines

    def _grown(self, kind: str, cursor: Cursor) -> Iterator[str]:
        with suppress(FileNotFoundError):
            for file in sorted(name for name in os.listdir(self._log_dir / kind) if name >= cursor.floor):  # noqa: PTH208
                with suppress(FileNotFoundError):
                    if (self._log_dir / (name := f"{kind}/{file}")).stat().st_size > cursor.offsets.get(
                        name, 0
                    ):
                        yield name

    def _lines(self, kind: str, name: str, offset: int) -> Iterator[tuple[float, Line, str, int]]:
        """A last line that is not whole is left for the next reading, and a torn one is skipped."""
        with suppress(FileNotFoundError), (self._log_dir / name).open("rb") as file:
            file.seek(offset)
            for text in file:
                start, offset = offset, offset + len(text)
                with suppress(msgspec.DecodeError, UnicodeError):
                    line = _DECODERS[kind].decode(text)
                    if kind == IMPRESSIONS:
                        line.line = name, start, len(text)
                    yield line.time, line, name, offset

    def ranking(self, name: str, start: int, length: int) -> Served | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            served: Served = _DECODERS[IMPRESSIONS].decode(read_line(self._log_dir / name, start, length))
            return served
        return None
