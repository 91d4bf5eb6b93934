"""A log's rows as the spec reads them: parsed features, with the label and its companions beside them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from widerank_core.batching import batched
from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadValue, WiderankError, shown
from widerank_core.features.feature import each
from widerank_core.features.kinds.category import Category, category
from widerank_core.features.kinds.number import Number
from widerank_core.features.kinds.time import Time
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.database import BATCH_ROWS
from widerank_core.io.formats import LogFile, open_log
from widerank_core.spec.schema import Label, Spec

# No feature's name starts with "#".
LABEL, WEIGHT, TIME, GROUP, POSITION = "#label", "#weight", "#time", "#group", "#position"
SAMPLING_WEIGHT = "#sampling weight"  # How many rows one stands for, in a sample that favours a class.

_BATCH_BYTES = 2**25


@dataclass(frozen=True)
class Source:
    """The column that fills one of a table's entries, and how its cells are parsed."""

    column: str
    parse: Callable[[ArrowCells], Column]
    required: bool = True


def feature_sources(spec: Spec) -> dict[str, Source]:
    return {name: Source(name, feature.parse_cells) for name, feature in spec.features.items()}


def labelled_sources(spec: Spec) -> dict[str, Source]:
    sources = feature_sources(spec)
    sources[LABEL] = Source(spec.label.column, lambda cells: cells.apply(partial(labels, spec.label)))
    if spec.time:
        sources[TIME] = Source(spec.time.column, Time(format=spec.time.format).parse_cells)
    if spec.group:
        sources[GROUP] = Source(spec.group, Category().parse_cells)
    if spec.weight:
        sources[WEIGHT] = Source(spec.weight, _weights)
    if spec.position:
        sources[POSITION] = Source(spec.position, _positions)
    return sources


def labels(label: Label, values: Sequence[Any]) -> Column:
    """1 or 0, and NaN for a value that is neither."""
    classes = {text.casefold(): 0.0 for text in label.negative} | {
        text.casefold(): 1.0 for text in label.positive
    }
    return Column(
        np.array([classes.get(text.casefold(), np.nan) for text in each(category, values)], np.float32)
    )


def _weights(cells: ArrowCells) -> Column:
    column = Number().parse_cells(cells)
    _demand(column.values >= 0, cells, "a weight: give a number from 0 up")
    return column


def _positions(cells: ArrowCells) -> Column:
    values = Number().parse_cells(cells).values
    _demand(~((values < 0) | (values % 1 > 0)), cells, "a position: give a whole number from 0 up")
    return Column(values)


def _demand(sound: Array, cells: ArrowCells, what: str) -> None:
    if not sound.all():
        index = int(sound.argmin())
        raise BadValue(f"{shown(python_values(cells.array.slice(index, 1))[0] or '')} is not {what}", index)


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

    def raw(self, name: str, rows: Array) -> list[Any]:
        return python_values(self.cells[self.places[name]].take(rows))


def open_logs(paths: Sequence[Path], spec: Spec, sources: dict[str, Source]) -> list[LogFile]:
    """Open all files at once, so that a missing column in the last one stops the job at its start."""
    wanted = [source.column for source in sources.values() if source.required]
    files = [open_log(path, spec.data, wanted) for path in paths]
    for file in files:
        for name in wanted:
            file.require(name)
    return files


def read_batches(
    file: LogFile, sources: dict[str, Source], all_columns: bool = False
) -> Iterator[ParsedBatch]:
    places = {name: at for name, source in sources.items() if (at := file.find(source.column)) is not None}
    read = range(len(file.columns)) if all_columns else sorted(set(places.values()))
    first_row = 0
    for arrays in _rebatched(file.batches(read)):
        cells, table = dict(zip(read, arrays, strict=True)), {}
        for name, source in sources.items():
            try:
                column = cells[places[name]] if name in places else pa.nulls(len(arrays[0]))
                table[name] = source.parse(ArrowCells(column, file.decimal))
            except BadValue as error:
                where = file.locate(first_row + error.index)
                raise WiderankError(f"{where}, column {source.column}: {error}") from None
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
        rows, size = len(arrays[0]), sum(array.nbytes for array in arrays)
        step = max(1, rows * _BATCH_BYTES // max(size, 1))
        yield from ([array.slice(start, step) for array in arrays] for start in range(0, rows, step))


def read_labelled(
    files: Sequence[LogFile], label: Label, sources: dict[str, Source]
) -> Iterator[ParsedBatch]:
    """Positions count from 1. Labels that are neither positive nor negative are counted, and then refused."""
    strays, example = 0, ""
    origins = _position_origins(files, sources[POSITION]) if POSITION in sources else [1] * len(files)
    for file, origin in zip(files, origins, strict=True):
        for batch in read_batches(file, sources):
            if origin == 0:
                batch.table[POSITION] = Column(batch.table[POSITION].values + 1)
            rows = np.flatnonzero(np.isnan(batch.table[LABEL].values))
            if len(rows) and not strays:
                value = batch.raw(LABEL, rows[:1])[0]
                where = file.locate(batch.first_row + int(rows[0]))
                example = (
                    f"{where}, column {label.column}: {'an empty cell' if value is None else shown(value)}"
                )
            strays += len(rows)
            if not strays:
                yield batch
    if strays:
        raise WiderankError(
            f"{example} is neither positive ({', '.join(label.positive)}) nor negative "
            f"({', '.join(label.negative)}). {strays:,} row(s) have such a label; mend them, or list the "
            "values under label.positive and label.negative"
        )


def _position_origins(files: Sequence[LogFile], source: Source) -> list[int]:
    """Whether each file counts positions from 0 or from 1. One that does not show it goes with the others."""

    def origin(file: LogFile) -> int | None:
        lowest, highest = np.inf, -np.inf
        for batch in read_batches(file, {POSITION: source}) if file.find(source.column) is not None else ():
            positions = batch.table[POSITION].values
            lowest, highest = (
                np.fmin.reduce(positions, initial=lowest),
                np.fmax.reduce(positions, initial=highest),
            )
            if lowest == 0:
                return 0
        return 1 if lowest == 1 < highest else None

    found = list(map(origin, files))
    return [int(0 not in found) if own is None else own for own in found]
