"""Reading the files of log folders."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from widerank_core.errors import WiderankError, shown
from widerank_core.events.records import FEEDBACK, IMPRESSIONS, IN_USE, LOG_FORMAT, file_stamp
from widerank_core.files import scratch_folder
from widerank_core.records import from_newer_release
from widerank_core.storage.folder import Folder
from widerank_core.storage.interface import Storage
from widerank_core.storage.locations import open_storage

T = TypeVar("T")

_CLOCK_SLACK_SECONDS = 3600
_UNKNOWN_KEY = re.compile("Object contains unknown field `(.*?)`")


class _Format(msgspec.Struct):
    format: int


@contextmanager
def log_folders(roots: Sequence[str | Path]) -> Iterator[list[Storage]]:
    """Each root, or the folders below it where replicas have one each. A bucket's copies are temporary."""
    with scratch_folder() as copies:
        found: dict[str, Storage] = {}
        for number, root in enumerate(roots):
            storage = open_storage(root, copies / str(number))
            for folder in [storage] if storage.is_remote else map(Folder, _below(storage.local)):
                found[folder.location] = folder
            if storage.is_remote and not _is_a_log(storage):
                raise _no_impressions(root)
        yield [found[location] for location in sorted(found)]


def _is_a_log(bucket: Storage) -> bool:
    return bucket.exists(bucket.local / IN_USE) or any(bucket.files(bucket.local / IMPRESSIONS))


def _below(root: Path) -> set[Path]:
    if not root.is_dir():
        raise WiderankError(f"there is no folder {root}")
    found = {path.parent.resolve() for kind in (IMPRESSIONS, FEEDBACK) for path in root.rglob(f"{kind}/")}
    if not found and any(path.name != "state" for path in root.iterdir()):
        raise _no_impressions(root)
    return found


def _no_impressions(root: str | Path) -> WiderankError:
    return WiderankError(f"{root} holds no impressions; name the folder that `serve --log-dir` wrote")


def files_since(folders: Sequence[Storage], kind: str, since: float) -> list[Path]:
    """A file that was last written before `since` holds nothing newer."""
    for folder in folders:
        folder.fetch_folder(folder.local / kind, after=file_stamp(max(since - 2 * _CLOCK_SLACK_SECONDS, 0)))
    paths = (path for folder in folders for path in sorted((folder.local / kind).glob("*.jsonl")))
    return [path for path in paths if path.stat().st_mtime >= since - _CLOCK_SLACK_SECONDS]


def records(path: Path, kind: type[T], counts: Counter[str]) -> Iterator[tuple[tuple[int, int], T]]:
    """Each line's offset and length, and its content. A line that a crash tore is counted and skipped."""
    formats, decoder, offset = msgspec.json.Decoder(_Format), msgspec.json.Decoder(kind), 0
    with path.open("rb") as file:
        for line in file:
            try:
                if (found := formats.decode(line).format) > LOG_FORMAT:
                    raise from_newer_release(path, f"has format {found}, where this one reads {LOG_FORMAT}")
                yield (offset, len(line)), decoder.decode(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                if unknown := _UNKNOWN_KEY.match(str(error)):
                    evidence = f"holds {shown(unknown[1])}, which this one does not know"
                    raise from_newer_release(path, evidence) from None
                counts["torn_lines"] += bool(line.strip())
            offset += len(line)


def read_line(path: Path, offset: int, length: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)  # A buffered file would cost more than the line's decoding.
    try:
        return os.pread(descriptor, length, offset)
    finally:
        os.close(descriptor)
