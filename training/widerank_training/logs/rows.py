"""A log's rows as the spec reads them: parsed features, with the label and its companions beside them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadValue, WiderankError, shown
from widerank_core.spec import Feature, Label, Spec
from widerank_core.values import category, each
from widerank_training.logs.cells import apply_rule, parse_cells, python_values
from widerank_training.logs.database import BATCH_ROWS
from widerank_training.logs.files import LogFile, open_log

# No feature's name starts with "#".
LABEL, WEIGHT, TIME, GROUP, POSITION = "#label", "#weight", "#time", "#group", "#position"

_BATCH_BYTES = 2**25
_NUMBER = Feature(type="number")


@dataclass(frozen=True)
class Source:
    """The column that fills one of a table's entries, and how its cells are parsed."""

    column: str
    parse: Callable[[pa.Array, str], Column]
    required: bool = True


def feature_source(name: str, feature: Feature, required: bool = True) -> Source:
    return Source(name, partial(parse_cells, feature), required)


def feature_sources(spec: Spec) -> dict[str, Source]:
    return {name: feature_source(name, feature) for name, feature in spec.features.items()}


def labelled_sources(spec: Spec) -> dict[str, Source]:
    sources = feature_sources(spec)
    sources[LABEL] = Source(
        spec.label.column, lambda cells, _: apply_rule(partial(labels, spec.label), cells)
    )
    if spec.time:
        sources[TIME] = feature_source(spec.time.column, Feature(type="time", format=spec.time.format))
    if spec.group:
        sources[GROUP] = feature_source(spec.group, Feature(type="category"))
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


def _weights(cells: pa.Array, decimal: str) -> Column:
    column = parse_cells(_NUMBER, cells, decimal)
    _demand(column.values >= 0, cells, "a weight: give a number from 0 up")
    return column


def _positions(cells: pa.Array, decimal: str) -> Column:
    column = parse_cells(_NUMBER, cells, decimal)
    _demand(
        ~((column.values < 0) | (column.values % 1 > 0)), cells, "a position: give a whole number from 0 up"
    )
    return column


def _demand(sound: Array, cells: pa.Array, what: str) -> None:
    if not sound.all():
        index = int(sound.argmin())
        raise BadValue(f"{shown(python_values(cells.slice(index, 1))[0] or '')} is not {what}", index)


def weights_of(table: Table) -> Array:
    return table[WEIGHT].values if WEIGHT in table else np.ones(len(table[LABEL]))


@dataclass(frozen=True)
class Batch:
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


def read_batches(file: LogFile, sources: dict[str, Source], all_columns: bool = False) -> Iterator[Batch]:
    places = {name: at for name, source in sources.items() if (at := file.find(source.column)) is not None}
    read = range(len(file.columns)) if all_columns else sorted(set(places.values()))
    first_row = 0
    for arrays in _modest(file.batches(read)):
        cells, table = dict(zip(read, arrays, strict=True)), {}
        for name, source in sources.items():
            try:
                column = cells[places[name]] if name in places else pa.nulls(len(arrays[0]))
                table[name] = source.parse(column, file.decimal)
            except BadValue as error:
                where = file.locate(first_row + error.index)
                raise WiderankError(f"{where}, column {source.column}: {error}") from None
        yield Batch(file, first_row, cells, places, table)
        first_row += len(arrays[0])


def _modest(batches: Iterator[list[pa.Array]]) -> Iterator[list[pa.Array]]:
    """Batches of an even size. Long cells make for fewer rows at a time."""
    for arrays in _joined(batches):
        rows, size = len(arrays[0]), sum(array.nbytes for array in arrays)
        step = max(1, rows * _BATCH_BYTES // max(size, 1))
        for start in range(0, rows, step):
            yield [array.slice(start, step) for array in arrays]


def _joined(batches: Iterator[list[pa.Array]]) -> Iterator[list[pa.Array]]:
    """DuckDB hands over what it has, and small batches would parse each common value many times over."""
    waiting, rows, size = [], 0, 0
    for arrays in batches:
        waiting.append(arrays)
        rows, size = rows + len(arrays[0]), size + sum(array.nbytes for array in arrays)
        if rows >= BATCH_ROWS or size >= _BATCH_BYTES // 2:
            yield list(map(pa.concat_arrays, zip(*waiting, strict=True)))
            waiting, rows, size = [], 0, 0
    if rows:
        yield list(map(pa.concat_arrays, zip(*waiting, strict=True)))


def read_labelled(files: Sequence[LogFile], label: Label, sources: dict[str, Source]) -> Iterator[Batch]:
    """Labels that are neither positive nor negative are counted to the end, and then refused."""
    strays, example = 0, ""
    for file in files:
        for batch in read_batches(file, sources):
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
