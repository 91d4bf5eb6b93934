"""A thin log, joined to its tables of users and items for the columns that it lacks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from widerank_core.column import Array
from widerank_core.errors import BadValue, WiderankError, shown
from widerank_core.features.kinds.category import Category, category, category_keys
from widerank_core.features.vocabulary import find
from widerank_core.hashing import MISSING_KEY
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.log_file import LogFile

_NOTABLY_UNMATCHED = 0.05  # As a share of the log's rows that have an id.
_IDS_COMPARED = 200


@dataclass
class SideTable:
    """It is only opened for a log that lacks a column, and is then held in memory."""

    id_column: str
    open: Callable[[], LogFile]
    anonymous: Sequence[str] = ()
    _rows: int = 0
    _unmatched: int = 0
    _unmatched_id: str = ""

    @cached_property
    def file(self) -> LogFile:
        return self.open()

    @cached_property
    def _cells(self) -> list[pa.Array]:
        batches = list(self.file.batches(range(len(self.file.columns))))
        if not batches:
            raise WiderankError(f"{self.file.path} has no rows")
        return list(map(pa.concat_arrays, zip(*batches, strict=True)))

    @property
    def _ids(self) -> pa.Array:
        return self._cells[self.file.require(self.id_column)]

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        keys = id_keys(self.file, self.id_column, self._ids, 0)
        order = sorted_ids(keys, self.id_column, self.file.locate)
        return keys[order], order

    @cached_property
    def _ids_by_loose_spelling(self) -> dict[str, str]:
        return {_loosely(text): text for text in map(category, python_values(self._ids))}

    def rows_of(self, ids: pa.Array, keys: Array) -> pa.Array:
        """The table's row for each of the log's ids, and null for one that it lacks."""
        sorted_keys, order = self._index
        has_id = ~np.isin(keys, category_keys(["", *self.anonymous]))
        places = np.where(has_id, find(sorted_keys, keys), -1)
        unmatched = np.flatnonzero(has_id & (places < 0))
        self._rows += int(has_id.sum())
        self._unmatched += len(unmatched)
        if len(unmatched) > 0.01 * len(keys):
            spread = unmatched[:: len(unmatched) // _IDS_COMPARED + 1]
            self._refuse_respelled(list(map(category, python_values(ids.take(spread)))))
        return pa.array(order[places], mask=places < 0)

    def _refuse_respelled(self, unmatched: list[str]) -> None:
        self._unmatched_id = unmatched[0]
        respelled = [text for text in unmatched if _loosely(text) in self._ids_by_loose_spelling]
        if len(respelled) > len(unmatched) / 2:
            twin = self._ids_by_loose_spelling[_loosely(respelled[0])]
            raise WiderankError(
                f"{self._mismatch(respelled[0], twin)}. One side has lost leading zeros or changed the "
                "letter case, as spreadsheets do; export its ids again, as text"
            )

    def remarks(self) -> list[str]:
        if self._unmatched <= _NOTABLY_UNMATCHED * self._rows:
            return []
        own = category(python_values(self._ids[:1])[0])
        return [f"Warning: {self._mismatch(self._unmatched_id, own)}. Their features from it are missing."]

    def _mismatch(self, of_log: str, of_table: str) -> str:
        return (
            f"{self._unmatched / self._rows:.0%} of the log's rows match no {self.id_column} in "
            f"{self.file.path}: the log has {shown(of_log)}, and the table {shown(of_table)}"
        )

    def cells(self, place: int, rows: pa.Array) -> pa.Array:
        return self._cells[place].take(rows)


def _loosely(text: str) -> str:
    return text.casefold().lstrip("0")


class JoinedFile(LogFile):
    def __init__(self, log: LogFile, tables: Sequence[SideTable]) -> None:
        self._log = log
        self.path = log.path
        self.decimal = log.decimal
        self.columns, self.types = list(log.columns), list(log.types)
        self._joined: dict[int, tuple[SideTable, int]] = {}
        for table in tables:
            log.require(table.id_column)
            for place, name in enumerate(table.file.columns):
                if name and self.find(name) is None:
                    self._joined[len(self.columns)] = table, place
                    self.columns.append(name)
                    self.types.append(table.file.types[place])
        self.nested = log.nested
        self.holds_impressions = log.holds_impressions
        self.joined = set(self.columns[len(log.columns) :])
        self._tables = tables
        self._partition_values = []

    def _own_batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        joined = {place: self._joined[place] for place in places if place in self._joined}
        tables = {self._log.require(table.id_column): table for table, _ in joined.values()}
        own = sorted({*tables, *places} - joined.keys())
        first_row = 0
        for arrays in self._log.batches(own):
            cells = dict(zip(own, arrays, strict=True))
            rows = {}
            for place, table in tables.items():
                keys = id_keys(self._log, table.id_column, cells[place], first_row)
                rows[table.id_column] = table.rows_of(cells[place], keys)
            for place, (table, column) in joined.items():
                cells[place] = table.cells(column, rows[table.id_column])
            yield [cells[place] for place in places]
            first_row += len(arrays[0])

    def remarks(self) -> list[str]:
        return self._log.remarks() + [remark for table in self._tables for remark in table.remarks()]

    def locate(self, row: int) -> str:
        return f"{self._log.locate(row)} (or its row in a joined table)"


def id_keys(file: LogFile, column: str, cells: pa.Array, first_row: int) -> Array:
    try:
        return Category().parse_cells(ArrowCells(cells)).values
    except BadValue as error:
        raise WiderankError(f"{file.locate(first_row + error.index)}, column {column}: {error}") from None


def sorted_ids(keys: Array, column: str, locate: Callable[[int], str]) -> Array:
    """The order that sorts a table's ids, each of which must be there, and only once."""
    if (keys == MISSING_KEY).any():
        raise WiderankError(
            f"{locate(int((keys == MISSING_KEY).argmax()))}, column {column}: the id is missing"
        )
    order = keys.argsort(kind="stable")
    if len(repeats := order[1:][keys[order[1:]] == keys[order[:-1]]]):
        row = int(repeats.min())
        first = int(np.argmax(keys == keys[row]))
        raise WiderankError(
            f"{locate(row)}, column {column}: this id is also at {locate(first)}. "
            f"{len(repeats):,} row(s) repeat an id; keep one of each"
        )
    return order
