"""Encoded training rows, dealt into shards by a seeded hash of their fingerprints.

A shard is a random sample of the whole log that fits in memory, so the log's own order does not matter.
"""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from widerank_core.column import (
    Table,
    concat_rows,
    keep_rows,
    row_count,
    slice_rows,
    take_rows,
    value_count,
)
from widerank_core.features.layout import Layout
from widerank_core.hashing import uniform
from widerank_core.io.rows import LABEL
from widerank_core.io.table_files import append_table, read_table
from widerank_core.spec.schema import Training
from widerank_training.dataset.encoding.examples import Examples
from widerank_training.dataset.rows.spill import FINGERPRINT

_SHARD_VALUES = 4_000_000
_BUFFER_VALUES = 32_000_000


def rounds_per_epoch(values: float, workers: int, checks: int) -> int:
    """In a round each worker trains on one shard. Rounds come in whole multiples of `checks`."""
    return checks * math.ceil(values / (_SHARD_VALUES * workers * checks))


def downsample_negatives(table: Table, training: Training) -> Table:
    draws = uniform(table[FINGERPRINT].values, f"negatives {training.seed}")
    return keep_rows(table, (table[LABEL].values == 1) | (draws < training.negative_rate))


def write_shards(folder: Path, pieces: Iterable[Examples], count: int, seed: int) -> list[int]:
    """Returns each shard's number of rows. A shard of a tiny log can be empty."""
    folder.mkdir()
    sizes = np.zeros(count, np.int64)
    buffers: list[list[Table]] = [[] for _ in range(count)]

    def flush() -> None:
        for shard, parts in enumerate(buffers):
            if parts:
                append_table(folder / str(shard), concat_rows(parts))
                parts.clear()

    buffered = 0
    for examples in pieces:
        table = examples.to_table()
        shards = (uniform(examples.fingerprints, f"shard {seed}") * count).astype(np.int32)
        dealt, counts = take_rows(table, shards.argsort()), np.bincount(shards, minlength=count)
        for parts, stop, rows in zip(buffers, counts.cumsum().tolist(), counts.tolist(), strict=True):
            if rows or not sizes.any():
                parts.append(slice_rows(dealt, stop - rows, stop))
        sizes += counts
        buffered += value_count(table) + 1000 * min(count, row_count(table))  # Per-slice overhead.
        if buffered > _BUFFER_VALUES:
            flush()
            buffered = 0
    flush()
    return [int(size) for size in sizes]


def read_shard(folder: Path, layout: Layout, shard: int, seed: int, epoch: int) -> Examples:
    """In a new order for each epoch."""
    table = read_table(folder / str(shard))
    order = uniform(Examples.from_table(table, layout).fingerprints, f"order {seed} {epoch}").argsort()
    return Examples.from_table(take_rows(table, order), layout)
