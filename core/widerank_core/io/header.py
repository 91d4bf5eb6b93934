"""Finding a delimited file's separator, header and first row from its opening lines."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from widerank_core.errors import BadValue, shown
from widerank_core.io.names import folded
from widerank_core.io.text import LONGEST_LINE
from widerank_core.spec.schema import Data

_DELIMITERS = ",\t;|\x01"  # The last is Hive's.
csv.field_size_limit(LONGEST_LINE)


@dataclass(frozen=True)
class Header:
    delimiter: str
    columns: list[str]
    lines: int  # Before the first row.
    titles: list[str]  # The text above the header or the first row, which is skipped.
    line: str = ""  # As it is written, if the file has one.

    @property
    def spellings(self) -> set[str]:
        """How the names may be written where the header comes again, as in files that were joined."""
        written = {*self.columns, *self.line.rstrip("\n").split(self.delimiter)}
        return {spell(name) for name in written for spell in (str, str.lower, str.upper)}


def is_blank(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip()


def find_header(lines: Sequence[str], data: Data, wanted: Sequence[str]) -> Header:
    """The header is the line that names most of the wanted columns. Raises BadValue with a line's index."""
    if "\0" in lines[0]:
        raise BadValue("this is not text in the expected encoding; set data.encoding, such as utf-16")
    delimiters = list(dict.fromkeys((data.delimiter or "\t" * (data.format == "tsv")) + _DELIMITERS))
    names = set(map(folded, wanted))

    def merit(choice: tuple[int, str]) -> tuple[int, bool, int]:
        cells = cells_of(lines[choice[0]], choice[1])
        return len(names & set(map(folded, cells))), choice[0] >= data.skip_rows, _filled(cells)

    filled = [place for place, line in enumerate(lines) if line.strip()]
    choices = [(place, delimiter) for place in filled for delimiter in delimiters]
    most_named = max(merit(choice)[:2] for choice in choices)
    if data.columns and most_named[0] < len(names):
        return _without_header(lines, data, delimiters)
    best = [choice for choice in choices if merit(choice)[:2] == most_named]
    # Of equals, the first that is no mere title; a row of values may well have more filled cells.
    place, delimiter = next((choice for choice in best if merit(choice)[2] > 1), best[0])
    columns = [cell.strip() for cell in cells_of(lines[place], delimiter)]
    return Header(delimiter, columns, place + 1, _titles(lines[:place], delimiter), lines[place])


def _without_header(lines: Sequence[str], data: Data, delimiters: list[str]) -> Header:
    width = len(data.columns)
    for place in range(data.skip_rows, len(lines)):
        splits = {delimiter: cells_of(lines[place], delimiter) for delimiter in delimiters}
        for delimiter, cells in splits.items():
            if len(cells) >= width and is_blank(cells[width:]) and _filled(cells) >= min(width, 2):
                extra = [""] * (len(cells) - width)
                is_header = list(map(folded, cells[:width])) == list(map(folded, data.columns))
                titles = _titles(lines[:place], delimiter)
                return Header(delimiter, [*data.columns, *extra], place + is_header, titles)
        cells = max(splits.values(), key=_filled)
        if _filled(cells) > max(1, width // 2):  # Too much like a row to be skipped as a title.
            raise BadValue(
                f"{len(cells)} cells, but data.columns names {width}; "
                "mend the line, or set data.columns, data.delimiter or data.skip_rows",
                place,
            )
    raise BadValue(
        f"no line has the {width} cells that data.columns names; set data.delimiter or data.columns"
    )


def cells_of(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=delimiter != " "), [])


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _titles(lines: Sequence[str], delimiter: str) -> list[str]:
    return [shown(line.strip()) for line in lines if not is_blank(cells_of(line, delimiter))]
