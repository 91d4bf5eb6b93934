"""From the paths, globs and folders that people type to files and their formats."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from widerank_core.errors import WiderankError

Format = Literal["delimited", "jsonl", "parquet"]

_COMPRESSED = (".gz", ".zst", ".bz2")
_FORMATS: dict[str, Format] = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_UNREADABLE = (".xlsx", ".xls", ".ods", ".zip", ".xz", ".7z", ".tar", ".tgz")


def find_files(patterns: Iterable[str | Path]) -> list[Path]:
    """Each file once, in the order of the patterns and then by name."""
    found: dict[Path, Path] = {}
    for pattern in map(str, patterns):
        matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
        if not matches:
            raise WiderankError(f"no file matches {pattern}")
        for match in map(Path, matches):
            for path in _files_in(match) if match.is_dir() else [match]:
                found.setdefault(path.resolve(), path)
    return list(found.values())


def _files_in(folder: Path) -> list[Path]:
    """Hidden files, markers such as _SUCCESS and notes are no part of a log."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
        and path.suffix.lower() not in (".md", ".yaml", ".yml", ".crc")
        and not path.name.upper().startswith(("README", "LICENSE"))
    ]
    if not files:
        raise WiderankError(f"the folder {folder} holds no log files")
    return files


def compression_of(path: Path) -> str | None:
    return {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}.get(path.suffix.lower())


def format_of(path: Path) -> Format:
    """By the name's ending; anything unknown, such as .txt or .data, is delimited text."""
    suffix = (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()
    if suffix in _UNREADABLE:
        raise WiderankError(f"{path}: cannot read {suffix} files; use CSV, TSV, JSON Lines or Parquet")
    return _FORMATS.get(suffix, "delimited")
