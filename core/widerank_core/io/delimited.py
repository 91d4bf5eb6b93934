"""CSV, TSV and the like. DuckDB reads them, strictly, so quoting that does not fit a file shows."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from widerank_core.errors import BadValue, WiderankError, shown
from widerank_core.io.database import Database, database, stream
from widerank_core.io.header import cells_of, find_header, is_blank
from widerank_core.io.layouts import foreign_layout
from widerank_core.io.log_file import READ_ERRORS, EmptyFile, LogFile
from widerank_core.io.text import LONGEST_LINE, blocks_of, bytes_among, lines_of, piped
from widerank_core.progress import say
from widerank_core.spec.schema import Data

_LINES_TO_FIND_HEADER = 50
_MOST_REJECTS = 1_000_000
_PADDING = ' \t"\ufeff'
# The first column names a row's fault. Each CASE keeps a costly check to the few rows that need it.
_QUERY = f"""
    SELECT CASE WHEN list_sort(names) = list_sort($header) THEN 'REORDERED'
                WHEN NOT $is_trial OR NOT contains(concat({{cells}}), chr(10)) THEN NULL
                WHEN list_bool_and([len(split(line, $delimiter)) = len($header)
                                    FOR line IN split(concat({{line}}), chr(10)) IF line != '']) THEN 'MERGED'
           END {{wanted}}
    FROM (SELECT *, CASE WHEN list_contains($header_cells, coalesce(c0, ''))
                    THEN [lower(trim(coalesce(cell, ''), $padding)) FOR cell IN [{{cells}}]] END AS names
          FROM read_csv($pipe, columns = $types, delim = $delimiter, quote = $quote, escape = $escape,
                        header = false, auto_detect = false, new_line = '\\n', max_line_size = {LONGEST_LINE},
                        buffer_size = {4 * LONGEST_LINE},
                        store_rejects = true, rejects_limit = {_MOST_REJECTS}))
    WHERE names IS DISTINCT FROM $header
      AND CASE WHEN c0 >= '!' THEN true ELSE trim(concat({{cells}}), $padding) != '' END"""
_FIRST_REJECT = f"""
    SELECT line, CASE WHEN trim(csv_line, $1) = '' THEN 'BLANK' ELSE error_type::VARCHAR END AS kind, csv_line
    FROM reject_errors QUALIFY kind != 'BLANK' OR count(*) OVER () >= {_MOST_REJECTS}
    ORDER BY kind = 'BLANK', line LIMIT 1"""
_FAULTS = {
    "REORDERED": "the header comes again, with its columns in another order; pass the files one by one",
    "MERGED": "a quote opens here and swallows what look like whole rows. Mend it, or set data.quote to "
    "none or to '\"'",
    "UNQUOTED VALUE": 'a quote is never closed, or has text after it. Write a quote in a cell as "", or set '
    "data.quote or data.escape",
    "LINE SIZE OVER MAXIMUM": f"the row is longer than the limit of {LONGEST_LINE:,} bytes",
    "BLANK": f"blank rows lack more than the limit of {_MOST_REJECTS:,} cells; remove them",
}


class Quoting(NamedTuple):
    quote: str
    escape: str


_DOUBLED, _BACKSLASHED, _NONE = Quoting('"', '"'), Quoting('"', "\\"), Quoting("", "")


class BrokenRow(WiderankError):
    """A row that does not fit the table, under the quoting that was tried."""


class DelimitedFile(LogFile):
    def __init__(self, path: Path, data: Data, wanted: Sequence[str]) -> None:
        self._data, self.decimal = data, data.decimal
        opening = list(islice(lines_of(path, data.encoding), data.skip_rows + _LINES_TO_FIND_HEADER))
        if is_blank(opening):
            raise EmptyFile(f"{path} line 1: the file is empty")
        try:
            self._header = find_header(opening, data, wanted)
        except BadValue as error:
            raise WiderankError(
                f"{path} line {error.index + 1}: {foreign_layout(opening[0]) or error}"
            ) from None
        self._first_line, self._first_rows = (
            opening[0],
            list(filter(str.strip, opening[self._header.lines :])),
        )
        super().__init__(path, self._header.columns, [pa.string()] * len(self._header.columns))

    def _what_it_has(self) -> str:
        if layout := foreign_layout(self._first_line):
            return f" Its first line {layout}"
        advice = "If it has no header, set data.columns; for another separator, data.delimiter."
        return f"{super()._what_it_has()} {advice}"

    def _own_batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        if titles := self._header.titles:
            say(f"{self.path}: skipped {len(titles)} line(s) above the table, starting with {titles[0]}")
        return self._read(places, self._quoting)

    @cached_property
    def _quoting(self) -> Quoting:
        """The first that fits the whole file, as one stray quote can come anywhere."""
        if (quote := self._data.quote) or self._data.escape:
            return _NONE if quote == "none" else Quoting(quote or '"', self._data.escape or quote or '"')
        found = bytes_among(self.path, b'"\\')
        candidates = [_DOUBLED] + [_BACKSLASHED] * (b"\\" in found) + [_NONE] * (not self._needs_quotes())
        if len(candidates) == 1 or b'"' not in found:
            return _DOUBLED
        failures = []
        for quoting in candidates:
            try:
                for _ in self._read([], quoting):
                    pass
                return quoting
            except BrokenRow as failure:
                failures.append(failure)
        raise failures[0]

    def _needs_quotes(self) -> bool:
        """Whether each of the first rows has a quote, or one has the right width only with its quotes."""
        delimiter, width = self._header.delimiter, len(self._header.columns)
        return all('"' in row for row in self._first_rows) or any(
            len(cells_of(row, delimiter)) == width <= row.count(delimiter) for row in self._first_rows
        )

    def _read(self, places: Sequence[int], quoting: Quoting) -> Iterator[list[pa.Array]]:
        """Without blank rows and repeated headers. With no `places`, it is a trial of the quoting."""
        names, rows = [f"c{place}" for place in range(len(self._header.columns))], 0
        query = _QUERY.format(
            cells=", ".join(names),
            line=", $delimiter, ".join(names),
            wanted="".join(f", c{place}" for place in places),
        )
        given = quoting._asdict() | {
            "types": dict.fromkeys(names, "VARCHAR"),
            "delimiter": self._header.delimiter,
            "header": [name.lower() for name in self._header.columns],
            "header_cells": [mark + cell for cell in self._header.spellings for mark in ("", "\ufeff")],
            "padding": _PADDING,
            "is_trial": not places,
        }
        with piped(self._blocks(quoting)) as pipe, database() as connection:
            try:
                for batch in stream(connection, query, given | {"pipe": pipe}):
                    if (at := pc.index(pc.is_valid(batch[0]), True).as_py()) >= 0:
                        raise BrokenRow(
                            f"{self._locate(rows + at, quoting)}: {_FAULTS[batch[0][at].as_py()]}"
                        )
                    rows += len(batch)
                    yield batch.columns[1:]
            except READ_ERRORS as error:
                raise BrokenRow(f"{self.path} cannot be read: {str(error).splitlines()[0]}") from None
            self._check_rejects(connection)

    def _blocks(self, quoting: Quoting) -> Iterator[str]:
        """DuckDB allows one space before a quote, and a file that is aligned in columns has more."""
        blocks = blocks_of(self.path, self._data.encoding, self._header.lines)
        padding = re.compile(rf'(?<![^\n{re.escape(self._header.delimiter)}]) {{2,}}("(?:[^"]|"")*+")')
        is_aligned = quoting.quote and any(map(padding.search, self._first_rows))
        return (padding.sub(r"\1", block) for block in blocks) if is_aligned else blocks

    def _check_rejects(self, connection: Database) -> None:
        """DuckDB sets aside each line that it cannot read. Only blank ones may be left out."""
        parameters = [_PADDING + "\n" + self._header.delimiter]
        for line, kind, text in connection.execute(_FIRST_REJECT, parameters).fetchall():
            count, width = len(cells_of(text.strip("\n"), self._header.delimiter)), len(self._header.columns)
            reason = _FAULTS.get(kind) or (
                f"{count} cell(s) where the table has {width}. Mend the row (a cell that holds "
                f"{shown(self._header.delimiter)} needs quotes), or set data.delimiter or data.skip_rows"
            )
            raise BrokenRow(f"{self.path} line {self._header.lines + line}: {reason}")

    def locate(self, row: int) -> str:
        return self._locate(row, self._quoting)

    def _locate(self, row: int, quoting: Quoting) -> str:
        """DuckDB gives no line numbers for the rows that it accepts."""
        header, line = self._header, self._header.lines
        reader = csv.reader(
            islice(lines_of(self.path, self._data.encoding), header.lines, None),
            delimiter=header.delimiter,
            quotechar=quoting.quote or None,
            escapechar=quoting.escape if quoting.escape != quoting.quote else None,
            skipinitialspace=True,
        )
        for cells in reader:
            row -= not is_blank(cells) and [cell.strip(_PADDING) for cell in cells] != header.columns
            if row < 0:
                break
            line = header.lines + reader.line_num
        return f"{self.path} line {line + 1}"
