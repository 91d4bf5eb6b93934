"""Rolled-up rows, which count the clicks among so many impressions, as the rows that they stand for.

Everything after this sees one label for each row, so the split and the gate treat them as any other log. Past
`_MOST_ROWS` impressions, a row stands for several of them through its weight, which bounds the work.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from widerank_core.column import Column, take_rows, value_count
from widerank_core.errors import WiderankError
from widerank_core.io.log_file import LogFile
from widerank_core.io.rows import LABEL, WEIGHT, ParsedBatch, Source, read_batches, weights_of

IMPRESSIONS = "#impressions"

_MOST_ROWS = 2_000_000  # Beside the two that each rolled-up row may need.
_VALUES_AT_ONCE = 2_000_000


def unrolled(
    batches: Iterable[ParsedBatch], files: Sequence[LogFile], sources: dict[str, Source]
) -> Iterator[ParsedBatch]:
    counted = (read_batches(file, {IMPRESSIONS: sources[IMPRESSIONS]}) for file in files)
    total = sum(batch.table[IMPRESSIONS].values.sum() for batch in chain.from_iterable(counted))
    for batch in batches:
        yield from _unroll(batch, max(1.0, total / _MOST_ROWS))


def _unroll(batch: ParsedBatch, heaviest: float) -> Iterator[ParsedBatch]:
    table = dict(batch.table)
    clicks, impressions = table.pop(LABEL).values, table.pop(IMPRESSIONS).values
    if (clicks > impressions).any():
        row = int((clicks > impressions).argmax())
        where = batch.file.locate(batch.first_row + row)
        raise WiderankError(f"{where}: {clicks[row]:,.0f} clicks out of {impressions[row]:,.0f} impressions")
    counts = np.stack([impressions - clicks, clicks], axis=1).ravel()  # At 2 * row + label.
    copies = np.ceil(counts / heaviest).astype(np.int64)
    outcomes = np.repeat(np.arange(len(counts)), copies)
    step = 1 + _VALUES_AT_ONCE * len(clicks) // value_count(table)
    for start in range(0, len(outcomes), step):
        part = outcomes[start : start + step]
        rows = take_rows(table, part // 2) | {LABEL: Column((part % 2).astype(np.float32))}
        rows[WEIGHT] = Column(weights_of(rows) * counts[part] / copies[part])
        yield replace(batch, table=rows, origins=part // 2)
