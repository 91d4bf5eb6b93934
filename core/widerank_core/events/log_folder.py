"""Reading the files of log folders."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from widerank_core.errors import WiderankError, shown
from widerank_core.events.records import FEEDBACK, IMPRESSIONS, LOG_FORMAT
from widerank_core.records import from_newer_release

T = TypeVar("T")

_CLOCK_SLACK_SECONDS = 3600
_UNKNOWN_KEY = re.compile("Object contains unknown field `(.*?)`")


class _Format(msgspec.Struct):
    format: int


def log_folders(roots: Sequence[Path]) -> list[Path]:
    """Each root, or the folders below it where replicas have one each."""
    folders = set()
    for root in roots:
        if not root.is_dir():
            raise WiderankError(f"there is no folder {root}")
        found = {path.parent.resolve() for kind in (IMPRESSIONS, FEEDBACK) for path in root.rglob(f"{kind}/")}
        if not found and any(path.name != "state" for path in root.iterdir()):
            raise WiderankError(f"{root} holds no impressions; name the folder that `serve --log-dir` wrote")
        folders |= found
    return sorted(folders)


def files_since(folders: Sequence[Path], kind: str, since: float) -> list[Path]:
    """A file that was last written before `since` holds nothing newer."""
    paths = (path for folder in folders for path in sorted((folder / kind).glob("*.jsonl")))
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
