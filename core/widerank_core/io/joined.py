"""A thin log, joined to its tables of users and items for the columns that it lacks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from widerank_core.column import Array
from widerank_core.errors import BadValue, WiderankError
from widerank_core.features.kinds.category import Category
from widerank_core.features.vocabulary import find
from widerank_core.hashing import MISSING_KEY
from widerank_core.io.cells import ArrowCells
from widerank_core.io.log_file import LogFile


@dataclass
class SideTable:
    """It is only opened for a log that lacks a column, and is then held in memory."""

    id_column: str
    open: Callable[[], LogFile]

    @cached_property
    def file(self) -> LogFile:
        return self.open()

    @cached_property
    def _cells(self) -> list[pa.Array]:
        batches = list(self.file.batches(range(len(self.file.columns))))
        if not batches:
            raise WiderankError(f"{self.file.path} has no rows")
        return list(map(pa.concat_arrays, zip(*batches, strict=True)))

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        keys = id_keys(self.file, self.id_column, self._cells[self.file.require(self.id_column)], 0)
        order = sorted_ids(keys, self.id_column, self.file.locate)
        return keys[order], order

    def cells(self, place: int, keys: Array) -> pa.Array:
        """Null for an id that the table lacks."""
        places = find(self._index[0], keys)
        return self._cells[place].take(pa.array(self._index[1][places], mask=places < 0))


class JoinedFile(LogFile):
    def __init__(self, log: LogFile, tables: Sequence[SideTable]) -> None:
        self._log, self.path, self.decimal = log, log.path, log.decimal
        self.columns, self.types = list(log.columns), list(log.types)
        self._joined: dict[int, tuple[SideTable, int]] = {}
        for table in tables:
            log.require(table.id_column)
            for place, name in enumerate(table.file.columns):
                if name and self.find(name) is None:
                    self._joined[len(self.columns)] = table, place
                    self.columns.append(name)
                    self.types.append(table.file.types[place])
        self.nested, self.joined, self._partition_values = (
            log.nested,
            set(self.columns[len(log.columns) :]),
            [],
        )

    def _own_batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        ids = {
            name: self._log.require(name)
            for name in {self._joined[p][0].id_column for p in places if p in self._joined}
        }
        own, first_row = sorted({*ids.values(), *places} - self._joined.keys()), 0
        for arrays in self._log.batches(own):
            cells = dict(zip(own, arrays, strict=True))
            keys = {name: id_keys(self._log, name, cells[place], first_row) for name, place in ids.items()}
            for place in self._joined.keys() & places:
                table, column = self._joined[place]
                cells[place] = table.cells(column, keys[table.id_column])
            yield [cells[place] for place in places]
            first_row += len(arrays[0])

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
