"""Opening a log file in its format: as the spec says, or else its name, or else its first bytes."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from widerank_core.errors import WiderankError
from widerank_core.io.delimited import DelimitedFile
from widerank_core.io.joined import JoinedFile, SideTable
from widerank_core.io.json_lines import JsonLinesFile
from widerank_core.io.log_file import EmptyFile, LogFile
from widerank_core.io.parquet import ParquetFile
from widerank_core.io.text import COMPRESSIONS, opening_bytes
from widerank_core.spec.schema import Data, Format, Spec
from widerank_core.storage.locations import local_file

_BY_ENDING: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_WORKBOOK = re.compile(r"\.(xls[xmb]?|ods|numbers)")
_WORKBOOK_START = re.compile(
    rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|xl/|mimetype)", re.DOTALL
)
_UNREADABLE = re.compile(r"\.(zip|xz|7z|tar|tgz|orc|avro|snappy|deflate|lz4|lzo)")
_UNREADABLE_STARTS = {rb"ORC[^\w ,;|]": ".orc", rb"Obj\x01": ".avro", rb"PK\x03\x04": ".zip"}


def open_files(paths: Sequence[Path], data: Data, wanted: Sequence[str]) -> list[LogFile]:
    """All at once, so that a column of `wanted` that the last one lacks stops a job at its start."""
    return with_columns(open_unchecked(paths, data, wanted), wanted)


def open_unchecked(paths: Sequence[Path], data: Data, wanted: Sequence[str]) -> list[LogFile]:
    """`wanted` only helps to find each header. Empty files are left out, unless all are."""
    files = []
    for number, path in enumerate(paths, 1):
        try:
            files.append(_open(path, data, wanted))
        except EmptyFile:
            if not files and number == len(paths):
                raise
    return files


def with_columns(
    files: list[LogFile], wanted: Sequence[str], tables: Sequence[SideTable] = ()
) -> list[LogFile]:
    """A file that lacks one is joined to the tables, and refused if they lack it too."""
    files = [
        JoinedFile(file, tables) if tables and None in map(file.find, wanted) else file for file in files
    ]
    for file in files:
        for name in wanted:
            file.require(name)
    return files


def as_table(data: Data) -> Data:
    """Some keys describe only the log. A table of users or items has a header of its own."""
    return data.model_copy(update={"columns": (), "skip_rows": 0, "format": None})


def tables_of(spec: Spec) -> list[SideTable]:
    def opened(name: str, id_column: str) -> LogFile:
        if not (path := local_file(name)).is_file():
            raise WiderankError(f"the log lacks a column, and there is no file {name} to take it from")
        return open_files([path], as_table(spec.data), [id_column])[0]

    named = ((spec.data.users, spec.user_id, spec.anonymous), (spec.data.items, spec.item_id, ()))
    return [
        SideTable(column, partial(opened, name, column), anonymous)
        for name, column, anonymous in named
        if name and column
    ]


def _open(path: Path, data: Data, wanted: Sequence[str]) -> LogFile:
    if not path.stat().st_size:
        raise EmptyFile(f"{path} line 1: the file is empty")
    match data.format or _format_of(path):
        case "jsonl":
            return JsonLinesFile(path, data)
        case "parquet":
            return ParquetFile(path)
        case _:
            return DelimitedFile(path, data, wanted)


def _format_of(path: Path) -> Format:
    ending = (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()
    start = opening_bytes(path)
    if _WORKBOOK.fullmatch(ending) or _WORKBOOK_START.match(start):
        raise WiderankError(f"{path} is a spreadsheet's workbook; save its sheet as CSV, and pass that")
    if ending in _BY_ENDING:
        return _BY_ENDING[ending]
    ending = next((name for mark, name in _UNREADABLE_STARTS.items() if re.match(mark, start)), ending)
    if _UNREADABLE.fullmatch(ending):
        raise WiderankError(f"{path}: cannot read {ending} files; use CSV, TSV, JSON Lines or Parquet")
    if start.startswith(b"PAR1"):
        return "parquet"
    return "jsonl" if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', start) else "csv"
