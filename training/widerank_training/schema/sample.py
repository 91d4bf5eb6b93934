"""An even, bounded sample of a log's raw cells, from its first row to its last."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue, WiderankError
from widerank_core.features.kinds.category import Category
from widerank_core.hashing import uniform
from widerank_core.io.cells import ArrowCells
from widerank_core.io.log_file import LogFile
from widerank_core.io.names import without_type
from widerank_core.io.output import as_texts
from widerank_core.progress import progress_bar

_MOST_ROWS = 100_000
_MOST_BYTES = 2**27
_RUN_ROWS = 16  # Rows are drawn in runs, so that those of one request come together.


@dataclass(frozen=True)
class Sample:
    """Its rows are in a random order."""

    files: list[LogFile]
    cells: dict[str, pa.Array]  # Of the columns that have a name, and that all files have.
    not_everywhere: list[str]
    file_numbers: Array
    rows: Array  # Each row's index within its file.
    all_rows: int  # Of the whole log.

    def name_of(self, name: str) -> str:
        """A column's name in `cells`, from any spelling of it."""
        return without_type(self.files[0].columns[self.files[0].require(name)])[0]

    def declared_type(self, name: str) -> str | None:
        """As a header in RecBole's form states it."""
        return without_type(self.files[0].columns[self.files[0].require(name)])[1]

    def ids(self, name: str) -> Column | None:
        """A column as categories, unless its values cannot be ids."""
        with suppress(BadValue):
            return Category().parse_cells(ArrowCells(self.cells[name]))
        return None

    def locate(self, index: int) -> str:
        return self.files[int(self.file_numbers[index])].locate(int(self.rows[index]))


def read_sample(files: list[LogFile]) -> Sample:
    named = [name for name in files[0].columns if name]
    names = [name for name in named if all(file.find(name) is not None for file in files)]
    places = [[file.require(name) for name in names] for file in files]
    types = [
        {file.types[at[column]] for file, at in zip(files, places, strict=True)}
        for column in range(len(names))
    ]
    parts: list[pa.Table] = []
    share = 1.0
    seen = 0
    with progress_bar(None) as show:
        for number, file in enumerate(files):
            first = seen
            for arrays in file.batches(places[number]):
                rows = np.arange(seen, seen := seen + len(arrays[0]))
                draws = uniform(rows.astype(np.uint64) // _RUN_ROWS, "sample")
                kept = np.flatnonzero(draws < share)
                cells = [
                    _in_one_type(array.take(kept), kinds) for array, kinds in zip(arrays, types, strict=True)
                ]
                columns = [draws[kept], np.full(len(kept), number), rows[kept] - first, *cells]
                parts.append(pa.table(columns, names=list(map(str, range(len(columns))))))
                while sum(map(len, parts)) > _MOST_ROWS or sum(part.nbytes for part in parts) > _MOST_BYTES:
                    share = share / 2
                    table = pa.concat_tables(parts)
                    parts = [table.filter(table[0].to_numpy() < share)]
                show(seen, f"Reading {file.path.name}: {seen:,} rows")
    if not seen:
        raise WiderankError(f"{files[0].path} has no rows")
    table = pa.concat_tables(parts)
    order = np.random.default_rng(0).permutation(len(table))
    _, numbers, indices, *cells = (column.combine_chunks() for column in table.take(order).columns)
    others = [name for name in named if name not in names]
    plain = [without_type(name)[0] for name in names]
    return Sample(
        files, dict(zip(plain, cells, strict=True)), others, numbers.to_numpy(), indices.to_numpy(), seen
    )


def _in_one_type(cells: pa.Array, types: set[pa.DataType]) -> pa.Array:
    return cells if len(types) == 1 else pa.array(as_texts(cells), pa.string())
