"""Rows with their label and its companions: the time, the group, the weight and the position."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue, WiderankError, shown
from widerank_core.features.feature import each
from widerank_core.features.kinds.boolean import Boolean, flag_text
from widerank_core.features.kinds.category import Category
from widerank_core.features.kinds.number import Number
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.layouts import ranking_in
from widerank_core.io.log_file import LogFile
from widerank_core.io.rolled_up import IMPRESSIONS, unrolled
from widerank_core.io.rows import (
    GROUP,
    LABEL,
    POSITION,
    REQUEST,
    TIME,
    WEIGHT,
    ParsedBatch,
    Source,
    feature_sources,
    read_batches,
)
from widerank_core.spec.schema import Label, Spec


def labelled_sources(spec: Spec) -> dict[str, Source]:
    sources = feature_sources(spec)
    sources[LABEL] = Source(spec.label.column, lambda cells: cells.apply(partial(labels, spec.label)))
    if spec.label.out_of:
        sources[LABEL] = Source(spec.label.column, _counts)
        sources[IMPRESSIONS] = Source(spec.label.out_of, _counts)
    if spec.time:
        sources[TIME] = Source(spec.time.column, spec.time.feature.parse_cells)
    if spec.group:
        sources[GROUP] = Source(spec.group, spec.ids_in(spec.group).parse_cells)
    if spec.request:
        sources[REQUEST] = Source(spec.request, Category().parse_cells)
    if spec.weight:
        sources[WEIGHT] = Source(spec.weight, _weights)
    if spec.position:
        sources[POSITION] = Source(spec.position, _positions)
    return sources


def outcome_sources(spec: Spec, events: dict[str, str]) -> dict[str, Source]:
    """The time, the impressions, and each event's amount under its given name. NaN where there is no label.

    The label's column holds its event. Another event needs a column of its own name.
    """
    assert spec.time
    label = spec.label
    sources = {TIME: labelled_sources(spec)[TIME]}

    def clicks(cells: ArrowCells) -> Column:
        return Number().parse_cells(cells) if label.out_of else cells.apply(partial(labels, label))

    def impressions(cells: ArrowCells) -> Column:
        return clicks(cells) if label.out_of else Column(clicks(cells).values * 0 + 1)

    sources[IMPRESSIONS] = Source(label.out_of or label.column, impressions, required=False)
    for event, name in events.items():
        is_label = event == spec.label_event
        sources[name] = (
            Source(label.column, clicks, required=False) if is_label else Source(event, Boolean().parse_cells)
        )
    return sources


def labels(label: Label, values: Sequence[Any]) -> Column:
    """1 or 0, and NaN for a value that is neither."""
    for index, value in enumerate(values):
        if layout := ranking_in(value):
            raise BadValue(f"{shown(value)} {layout}", index)
    classes = {text.casefold(): 0.0 for text in label.negative} | {
        text.casefold(): 1.0 for text in label.positive
    }
    return Column(
        np.array([classes.get(text.casefold(), np.nan) for text in each(flag_text, values)], np.float32)
    )


def _weights(cells: ArrowCells) -> Column:
    column = Number().parse_cells(cells)
    _demand(column.values >= 0, cells, "a weight: give a number from 0 up")
    return column


def _counts(cells: ArrowCells) -> Column:
    values = Number().parse_cells(cells).values
    _demand((values >= 0) & (values % 1 == 0), cells, "a count: give a whole number from 0 up")
    return Column(values)


def _positions(cells: ArrowCells) -> Column:
    values = Number().parse_cells(cells).values
    _demand(~((values < 0) | (values % 1 > 0)), cells, "a position: give a whole number from 0 up")
    return Column(values)


def _demand(sound: Array, cells: ArrowCells, what: str) -> None:
    if not sound.all():
        index = int(sound.argmin())
        raise BadValue(f"{shown(python_values(cells.array.slice(index, 1))[0] or '')} is not {what}", index)


def read_labelled(
    files: Sequence[LogFile], label: Label, sources: dict[str, Source]
) -> Iterator[ParsedBatch]:
    """Positions count from 1. Labels that are neither positive nor negative are counted, and then refused."""
    batches = _with_sound_labels(files, label, sources)
    return unrolled(batches, files, sources) if label.out_of else batches


def _with_sound_labels(
    files: Sequence[LogFile], label: Label, sources: dict[str, Source]
) -> Iterator[ParsedBatch]:
    strays = 0
    example = ""
    advice = "If the column counts clicks, set label.out_of"
    origins = _position_origins(files, sources[POSITION]) if POSITION in sources else [1] * len(files)
    for file, origin in zip(files, origins, strict=True):
        for batch in read_batches(file, sources):
            if origin == 0:
                batch.table[POSITION] = Column(batch.table[POSITION].values + 1)
            rows = np.flatnonzero(np.isnan(batch.table[LABEL].values))
            if len(rows) and not strays:
                value = batch.raw(LABEL, rows[:1])[0]
                where = file.locate(batch.first_row + int(rows[0]))
                if value is None:
                    advice = 'If an empty cell means no click, list "" under label.negative'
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
            f"values under label.positive and label.negative. {advice}"
        )


def _position_origins(files: Sequence[LogFile], source: Source) -> list[int]:
    """Whether each file counts positions from 0 or from 1. One that does not show it goes with the others."""

    def origin(file: LogFile) -> int | None:
        lowest = np.inf
        highest = -np.inf
        for batch in read_batches(file, {POSITION: source}) if file.find(source.column) is not None else ():
            positions = batch.table[POSITION].values
            lowest = np.fmin.reduce(positions, initial=lowest)
            highest = np.fmax.reduce(positions, initial=highest)
            if lowest == 0:
                return 0
        return 1 if lowest == 1 < highest else None

    found = list(map(origin, files))
    return [int(0 not in found) if own is None else own for own in found]
