"""One log file, of any format, as batches of Arrow columns."""

import csv
import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from widerank_core.errors import BadValue, WiderankError, shown, suggestion
from widerank_core.io.database import Database, database, stream
from widerank_core.io.dialect import find_dialect, is_blank
from widerank_core.io.names import find_column
from widerank_core.io.paths import format_of
from widerank_core.io.text import LONGEST_LINE, lines_of, opened, piped
from widerank_core.progress import say
from widerank_core.spec.schema import Data

DECIMAL_KEY = b"decimal"  # In a catalog's Parquet metadata: the decimal mark of the file that it came from.
_BLOCK_CHARACTERS = 2**21
_LINES_TO_FIND_HEADER = 50
_MOST_JSON_KEYS = 10_000
_READ_ERRORS = (duckdb.Error, pa.ArrowException, OSError)


class LogFile(ABC):
    """Text is read as text. JSON cells come as Arrow's JSON type, so that they keep their own types."""

    path: Path
    columns: list[str]
    types: list[pa.DataType]
    decimal = "."

    @abstractmethod
    def batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The columns at these places, in the file's order of rows."""

    @abstractmethod
    def locate(self, row: int) -> str:
        """Where a person finds the row with this index."""

    def find(self, name: str) -> int | None:
        try:
            return find_column(name, self.columns)
        except BadValue as error:
            raise WiderankError(f"{self.path}: {error}") from None

    def require(self, name: str) -> int:
        place = self.find(name)
        if place is None:
            listed = ", ".join(shown(column, 30) for column in self.columns[:30])
            hint = suggestion(name, self.columns) or f" It has: {listed}."
            if isinstance(self, DelimitedFile) and "?" not in hint:
                hint += " If it has no header, set data.columns; for another separator, data.delimiter."
            raise WiderankError(f"{self.path} has no column {shown(name)}.{hint}")
        return place


def open_log(path: Path, data: Data, wanted: Sequence[str]) -> LogFile:
    """`wanted` are names that the header should hold."""
    match format_of(path):
        case "delimited":
            return DelimitedFile(path, data, wanted)
        case "jsonl":
            return JsonLinesFile(path, data)
        case "parquet":
            return ParquetFile(path)


class DelimitedFile(LogFile):
    def __init__(self, path: Path, data: Data, wanted: Sequence[str]) -> None:
        self.path, self.decimal, self._encoding = path, data.decimal, data.encoding
        with opened(path, data.encoding) as text:
            opening = list(islice(lines_of(text), data.skip_rows + _LINES_TO_FIND_HEADER))
        try:
            self._dialect = find_dialect(opening, data, wanted)
        except BadValue as error:
            raise WiderankError(f"{path} line {error.index + 1}: {error}") from None
        self.columns = self._dialect.columns
        self.types = [pa.string()] * len(self.columns)

    def batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        if titles := self._dialect.titles:
            say(f"{self.path}: skipped {len(titles)} line(s) above the table, starting with {titles[0]}")
        query = f"""
            SELECT {", ".join(f"c{place}" for place in places)}
            FROM read_csv($1, columns = $2, delim = $3, quote = '"', escape = '"', new_line = '\\n',
                          header = false, auto_detect = false, max_line_size = {LONGEST_LINE},
                          buffer_size = {4 * LONGEST_LINE})"""
        types = {f"c{place}": "VARCHAR" for place in range(len(self.columns))}
        with piped(self._tidy_blocks()) as pipe, database() as connection:
            try:
                for batch in stream(connection, query, pipe, types, self._dialect.delimiter):
                    yield batch.columns
            except _READ_ERRORS as error:
                raise self._broken_row(error) from None

    def _tidy_blocks(self) -> Iterator[str]:
        """The rows without what DuckDB would stumble on: blank rows, and padding around quoted cells."""
        delimiter = re.escape(self._dialect.delimiter)
        pad = "[ ]" if delimiter == "\\\t" else "[\t]" if delimiter == "\\ " else "[ \t]"
        blank = rf'\n(?:[ \t{delimiter}]|"")*+(?=\n)'
        quoted = rf'(?<=[\n{delimiter}]){pad}*+("(?:[^"]++|"")*+"){pad}*+'
        has_blank, either = re.compile(blank), re.compile(f"{blank}|{quoted}")
        with opened(self.path, self._encoding) as text:
            for _ in islice(lines_of(text), self._dialect.lines_before_rows):
                pass
            while block := _whole_rows(text):
                block = "\n" + block
                padded = '"' in block and any(form in block for form in (' "', '" ', '\t"', '"\t'))
                if padded or has_blank.search(block):
                    block = (either if '"' in block else has_blank).sub(r"\1" if '"' in block else "", block)
                yield block[1:]

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line number. Slow, and only used to word an error."""
        before = line = self._dialect.lines_before_rows
        with opened(self.path, self._encoding) as text:
            lines = islice(lines_of(text), before, None)
            reader = csv.reader(lines, delimiter=self._dialect.delimiter, skipinitialspace=True)
            try:
                for cells in reader:
                    if not is_blank(cells):
                        yield line + 1, cells
                    line = before + reader.line_num
            except csv.Error:
                raise WiderankError(
                    f"{self.path} line {line + 1}: a quote is never closed, or a row is longer than the "
                    f"limit of {LONGEST_LINE:,} characters"
                ) from None

    def locate(self, row: int) -> str:
        return f"{self.path} line {next(islice(self._records(), row, None))[0]}"

    def _broken_row(self, error: Exception) -> WiderankError:
        width = len(self.columns)
        for line, cells in self._records():
            if len(cells) < width or not is_blank(cells[width:]):
                return WiderankError(
                    f"{self.path} line {line}: {len(cells)} cell(s) where the table has {width}. Mend the "
                    f"row (a cell that holds {shown(self._dialect.delimiter)} needs quotes, and a quote must "
                    "be closed), or set data.delimiter or data.skip_rows"
                )
        if not (row := re.search(r"Line: (\d+)", str(error))):
            return WiderankError(f"{self.path} cannot be read: {str(error).splitlines()[0]}")
        where = self.locate(int(row[1]) - 1)
        return WiderankError(
            f'{where}: the row is too long, or has a stray quote; write a quote in a cell as ""'
        )


def _whole_rows(text: TextIO) -> str:
    """A block of lines that does not end inside a quoted cell."""
    block = text.read(_BLOCK_CHARACTERS) + text.readline(LONGEST_LINE)
    quotes, more, room = block.count('"'), [], LONGEST_LINE
    while quotes % 2 and room > 0 and (line := text.readline(LONGEST_LINE)):
        more.append(line)
        quotes, room = quotes + line.count('"'), room - len(line)
    block += "".join(more)
    return block if not block or block.endswith("\n") else block + "\n"


class JsonLinesFile(LogFile):
    def __init__(self, path: Path, data: Data) -> None:
        self.path, self._encoding = path, data.encoding
        # A key that is absent from a line is a missing value, so the columns are those of all lines.
        keys: dict[str, None] = {}
        for batch in self._query("SELECT json_type(json), json_keys(json) FROM read_ndjson_objects($1)"):
            if batch[0].unique().to_pylist() != ["OBJECT"]:
                raise self._broken_line()
            keys |= dict.fromkeys(batch[1].flatten().unique().to_pylist())
            if len(keys) > _MOST_JSON_KEYS:
                raise WiderankError(f"{path} has more than the limit of {_MOST_JSON_KEYS:,} different keys")
        if not keys:
            raise WiderankError(f"{path} line 1: the file is empty")
        self.columns, self.types = list(keys), [pa.json_()] * len(keys)

    def batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        pointers = ["/" + self.columns[place].replace("~", "~0").replace("/", "~1") for place in places]
        cells = ", ".join(f"cells[{number + 1}]::VARCHAR" for number in range(len(places)))
        query = f"SELECT {cells} FROM (SELECT json_extract(json, $2) AS cells FROM read_ndjson_objects($1))"
        for batch in self._query(query, pointers):
            yield [pa.ExtensionArray.from_storage(pa.json_(), column) for column in batch.columns]

    def _query(self, query: str, *parameters: object) -> Iterator[pa.RecordBatch]:
        with piped(self._blocks()) as pipe, database() as connection:
            try:
                yield from stream(connection, query, pipe, *parameters)
            except _READ_ERRORS:
                raise self._broken_line() from None

    def _blocks(self) -> Iterator[str]:
        with opened(self.path, self._encoding) as text:
            yield from iter(lambda: text.read(_BLOCK_CHARACTERS), "")

    def _lines(self) -> Iterator[tuple[int, str]]:
        with opened(self.path, self._encoding) as text:
            yield from ((number, line) for number, line in enumerate(lines_of(text), 1) if line.strip())

    def locate(self, row: int) -> str:
        return f"{self.path} line {next(islice(self._lines(), row, None))[0]}"

    def _broken_line(self) -> WiderankError:
        for number, line in self._lines():
            try:
                msgspec.json.decode(re.sub(r"\b(NaN|Infinity)\b", "0", line), type=dict[str, Any])
            except (msgspec.DecodeError, RecursionError):
                return WiderankError(f"{self.path} line {number}: expected one whole JSON object per line")
        return WiderankError(f"{self.path} is not JSON Lines")


class ParquetFile(LogFile):
    def __init__(self, path: Path) -> None:
        self.path, self._pattern = path, glob.escape(str(path.absolute()))
        with self._reading() as connection:
            schema = (
                connection.sql("FROM read_parquet($1) LIMIT 0", params=[self._pattern])
                .to_arrow_table()
                .schema
            )
            metadata = pq.read_schema(path).metadata or {}
        self.columns, self.types = schema.names, schema.types
        self.decimal = "," if metadata.get(DECIMAL_KEY) == b"," else "."

    def batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        query = f"SELECT {', '.join(f'#{place + 1}' for place in places)} FROM read_parquet($1)"
        with self._reading() as connection:
            for batch in stream(connection, query, self._pattern):
                yield batch.columns

    @contextmanager
    def _reading(self) -> Iterator[Database]:
        with database() as connection:
            try:
                yield connection
            except _READ_ERRORS as error:
                cause = str(error).splitlines()[0]
                raise WiderankError(f"{self.path} is not a whole, readable Parquet file ({cause})") from None

    def locate(self, row: int) -> str:
        return f"{self.path} row {row + 1}"
