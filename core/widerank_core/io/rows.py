"""A log's rows as the spec reads them: batches of parsed columns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from widerank_core.batching import batched
from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadValue, WiderankError
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.database import BATCH_ROWS
from widerank_core.io.log_file import LogFile
from widerank_core.spec.schema import Spec

# No feature's name starts with "#".
LABEL = "#label"
WEIGHT = "#weight"
TIME = "#time"
GROUP = "#group"
POSITION = "#position"
REQUEST = "#request"
SAMPLING_WEIGHT = "#sampling weight"  # How many rows one stands for, in a sample that favours a class.

_BATCH_BYTES = 2**25


@dataclass(frozen=True)
class Source:
    """The column that fills one of a table's entries, and how its cells are parsed."""

    column: str
    parse: Callable[[ArrowCells], Column]
    required: bool = True


def feature_sources(spec: Spec) -> dict[str, Source]:
    """Without the live features, whose sources a `Replay` gives."""
    return {name: Source(name, f.parse_cells) for name, f in spec.features.items() if not f.is_live}


def weights_of(table: Table) -> Array:
    weights = table[WEIGHT].values if WEIGHT in table else np.ones(len(table[LABEL]))
    return weights * table[SAMPLING_WEIGHT].values if SAMPLING_WEIGHT in table else weights


@dataclass(frozen=True)
class ParsedBatch:
    file: LogFile
    first_row: int
    cells: dict[int, pa.Array]  # By their place in the file.
    places: dict[str, int]  # Of each source that the file has.
    table: Table
    origins: Array | None = None  # Where rolled-up rows were unrolled: each row's index among the cells.

    def raw(self, name: str, rows: Array) -> list[Any]:
        return python_values(
            self.cells[self.places[name]].take(rows if self.origins is None else self.origins[rows])
        )


def read_batches(
    file: LogFile, sources: dict[str, Source], all_columns: bool = False
) -> Iterator[ParsedBatch]:
    places = {name: at for name, source in sources.items() if (at := file.find(source.column)) is not None}
    read = range(len(file.columns)) if all_columns else sorted(set(places.values())) or [0]
    first_row = 0
    for arrays in _rebatched(file.batches(read)):
        cells = dict(zip(read, arrays, strict=True))
        table = {}
        for name, source in sources.items():
            try:
                column = cells[places[name]] if name in places else pa.nulls(len(arrays[0]))
                table[name] = source.parse(ArrowCells(column, file.decimal))
            except BadValue as error:
                where = file.locate(first_row + error.index)
                raise WiderankError(f"{where}, column {source.column}: {error}{error.for_files}") from None
        yield ParsedBatch(file, first_row, cells, places, table)
        first_row += len(arrays[0])


def _rebatched(batches: Iterable[list[pa.Array]]) -> Iterator[list[pa.Array]]:
    """Batches of an even size.

    Small ones would parse common values again and again; long cells fill memory.
    """

    def fullness(arrays: list[pa.Array]) -> float:
        return float(max(len(arrays[0]) / BATCH_ROWS, 2 * sum(a.nbytes for a in arrays) / _BATCH_BYTES))

    for parts in batched(batches, fullness, 1):
        arrays = list(map(pa.concat_arrays, zip(*parts, strict=True)))
        rows = len(arrays[0])
        size = sum(array.nbytes for array in arrays)
        step = max(1, rows * _BATCH_BYTES // max(size, 1))
        yield from ([array.slice(start, step) for array in arrays] for start in range(0, rows, step))
