"""Removing old files from a log folder, but no ranking that a store still has to train on."""

import mmap
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from widerank_core.events.log_folder import records
from widerank_core.events.records import CATALOGS, FEEDBACK, IMPRESSIONS, MODELS, READERS
from widerank_core.hashing import digest
from widerank_core.records import Record, decode_record, encode_record, read_record
from widerank_core.storage.interface import Storage

SHORTEST_RETENTION_SECONDS = 3600  # A worker may append to a file for so long.
_REMOVED = "removed.json"


class Reader(Record):
    """A store that trains on this folder. Several may, and none removes what another needs."""

    format: int = 1
    store: str
    needs_since: float


class Removed(Record):
    format: int = 1
    until: float  # The time of the latest ranking that was removed.


class _Timed(msgspec.Struct):
    time: float


def register_reader(folder: Storage, store: Storage, needs_since: float) -> None:
    with suppress(OSError):  # A folder that is read-only here is cleaned up from elsewhere, if at all.
        name = store.location if store.is_remote else str(store.local.resolve())
        path = folder.local / READERS / f"{digest(os.fsencode(name))}.json"
        folder.write(path, encode_record(Reader(store=name, needs_since=needs_since)))


def removed_until(folder: Storage) -> float:
    stored = folder.read(path := folder.local / _REMOVED)
    return decode_record(stored.content, Removed, folder.name_of(path)).until if stored else -1.0


def remove_old_files(folder: Storage, before: float, needs_since: float) -> int:
    """Those last written `before` that time. Returns their number."""
    folder.fetch_folder(folder.local / READERS)
    readers = [read_record(path, Reader) for path in (folder.local / READERS).glob("*.json")]
    needs_since = min([needs_since, *(reader.needs_since for reader in readers)])
    removed = 0
    for kind in (IMPRESSIONS, FEEDBACK):
        # An event is later than its ranking, so an event before that time is for a trained ranking.
        ends = {path: end for path, end in _old_files(folder, kind, before) if end < needs_since}
        if kind == IMPRESSIONS and ends and max(ends.values()) > removed_until(folder):
            folder.write(folder.local / _REMOVED, encode_record(Removed(until=max(ends.values()))))
        folder.remove(ends)
        removed += len(ends)
    return removed if folder.is_remote else removed + _remove_unused_copies(folder.local, before)


def _old_files(folder: Storage, kind: str, before: float) -> Iterator[tuple[Path, float]]:
    """Each with the time of its last line. An object is not read: it was written just after that."""
    for path, written in folder.files(folder.local / kind):
        if path.suffix == ".jsonl" and written < before:
            times = (
                [written] if folder.is_remote else (line.time for _, line in records(path, _Timed, Counter()))
            )
            yield path, max(times, default=0.0)


def _remove_unused_copies(folder: Path, before: float) -> int:
    """Of specs and catalogs. The service copies one again if need be."""
    impressions = [path for path in (folder / IMPRESSIONS).glob("*.jsonl") if path.stat().st_size]
    removed = 0
    for path in [*(folder / MODELS).glob("*.json"), *(folder / CATALOGS).glob("*.parquet")]:
        if path.stat().st_mtime < before and not any(_mentions(lines, path.stem) for lines in impressions):
            path.unlink(missing_ok=True)
            removed += 1
    return removed


def _mentions(path: Path, name: str) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(name.encode()) >= 0
