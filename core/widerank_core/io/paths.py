"""From the paths, globs and folders that people type to a log's files, and what their folders' names say."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from widerank_core.errors import WiderankError
from widerank_core.storage.locations import local_pattern

# Notes, and the markers that Spark, Hive, Athena and Redshift leave beside their output.
_NO_LOG = re.compile(
    r"(?i)(readme|license).*|.*(\.(md|ya?ml|crc|metadata)|_\$folder\$|-manifest\.csv|manifest)"
)
_TABLE_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def find_files(patterns: Iterable[str | Path]) -> list[Path]:
    """Each file once, in the order of the patterns and then by name."""
    found: dict[Path, Path] = {}
    for pattern in map(local_pattern, patterns):
        for path in [pattern] if pattern.is_file() else _files_in(pattern):
            found.setdefault(path.resolve(), path)
    return list(found.values())


def _files_in(pattern: Path) -> list[Path]:
    """Of a folder or a glob. What is hidden or a marker is left out, unless the pattern spells its name."""
    matches = [pattern] if pattern.exists() else sorted(glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    if not matches:
        raise WiderankError(f"no file matches {pattern}")
    is_plain = pattern.exists() or pattern.parts[-1] == glob.escape(Path(matches[0]).name)
    files = [
        path
        for match in map(Path, matches)
        for path in (sorted(match.rglob("*")) if match.is_dir() else [match])
        if path.is_file() and ((is_plain and path == match) or not _is_marker(path, pattern))
    ]
    if not files:
        raise WiderankError(f"{pattern} holds no log files")
    for folder in {folder for path in files for folder in path.absolute().parents}:
        _refuse_table_format(folder)
    return files


def _is_marker(path: Path, pattern: Path) -> bool:
    found = (
        part for part in path.parts if part not in pattern.parts and glob.escape(part) not in pattern.parts
    )
    is_hidden = any(part.startswith((".", "_")) and "=" not in part for part in found)
    return is_hidden or bool(_NO_LOG.fullmatch(path.name))


def _refuse_table_format(folder: Path) -> None:
    for mark, name in _TABLE_FORMATS.items():
        if any(folder.glob(mark)):
            raise WiderankError(
                f"{folder} is a table in {name}'s format, whose folder also holds rows that were deleted or "
                "rewritten. Export it to plain Parquet, and pass that"
            )


def partitions_of(path: Path) -> dict[str, str | None]:
    """From folders such as `country=DE`. The values are text, like a CSV's cells."""
    pairs = (part.split("=", 1) for part in path.absolute().parent.parts if "=" in part[1:])
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}
