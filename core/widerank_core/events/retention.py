"""Removing old files from a log folder, but no ranking that a store still has to train on."""

import mmap
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from widerank_core.events.log_folder import records
from widerank_core.events.records import CATALOGS, FEEDBACK, IMPRESSIONS, MODELS, READERS
from widerank_core.hashing import digest
from widerank_core.records import Record, read_record, write_record

SHORTEST_RETENTION_SECONDS = 3600  # A worker may append to a file for so long.
_REMOVED = "removed.json"


class Reader(Record):
    """A store that trains on this folder. Several may, and none removes what another needs."""

    format: int = 1
    store: Path
    needs_since: float


class Removed(Record):
    format: int = 1
    until: float  # The time of the latest ranking that was removed.


class _Timed(msgspec.Struct):
    time: float


def register_reader(folder: Path, store: Path, needs_since: float) -> None:
    with suppress(OSError):  # A folder that is read-only here is cleaned up from elsewhere, if at all.
        (folder / READERS).mkdir(exist_ok=True)
        reader = Reader(store=store.resolve(), needs_since=needs_since)
        write_record(folder / READERS / f"{digest(bytes(reader.store))}.json", reader)


def removed_until(folder: Path) -> float:
    return read_record(folder / _REMOVED, Removed).until if (folder / _REMOVED).exists() else -1.0


def remove_old_files(folder: Path, before: float, needs_since: float) -> int:
    """Those last written `before` that time. Returns their number."""
    readers = [read_record(path, Reader) for path in (folder / READERS).glob("*.json")]
    needs_since = min([needs_since, *(reader.needs_since for reader in readers)])
    removed = 0
    for kind in (IMPRESSIONS, FEEDBACK):
        for path in _older((folder / kind).glob("*.jsonl"), before):
            # An event is later than its ranking, so an event before that time is for a trained ranking.
            last = max((line.time for _, line in records(path, _Timed, Counter())), default=0.0)
            if last < needs_since:
                if kind == IMPRESSIONS and last > removed_until(folder):
                    write_record(folder / _REMOVED, Removed(until=last))
                path.unlink(missing_ok=True)
                removed += 1
    impressions = sorted(path for path in (folder / IMPRESSIONS).glob("*.jsonl") if path.stat().st_size)
    for path in _older([*(folder / MODELS).glob("*.json"), *(folder / CATALOGS).glob("*.parquet")], before):
        if not any(
            _mentions(lines, path.stem) for lines in impressions
        ):  # The service copies it again if need be.
            path.unlink(missing_ok=True)
            removed += 1
    return removed


def _older(paths: Iterable[Path], before: float) -> list[Path]:
    return [path for path in paths if path.stat().st_mtime < before]


def _mentions(path: Path, name: str) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(name.encode()) >= 0
