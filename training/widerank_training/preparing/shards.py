"""Encoded training rows, dealt into shards by a seeded hash of their fingerprints.

A shard is a random sample of the whole log that fits in memory, so the log's own order does not matter.
"""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from widerank_core.column import (
    Column,
    Table,
    concat_rows,
    keep_rows,
    row_count,
    slice_rows,
    take_rows,
    value_count,
)
from widerank_core.encoding import Encoder, pieces
from widerank_core.files import append_table, read_table
from widerank_core.hashing import uniform
from widerank_core.logits import position_slots
from widerank_core.spec import Training
from widerank_core.vocabulary import Vocabularies
from widerank_training.logs.rows import LABEL, POSITION, WEIGHT, weights_of
from widerank_training.preparing.spill import FINGERPRINT

_SHARD_VALUES = 4_000_000
_BUFFER_VALUES = 32_000_000
_PIECE_ROWS = 65_536


def encode_rows(encoder: Encoder, vocabularies: Vocabularies, table: Table) -> Table:
    """The columns that the TensorFlow model reads."""
    encoded = encoder(table, vocabularies)
    positions = table[POSITION].values if POSITION in table else np.zeros(len(encoded))
    columns = {
        "rows": Column(encoded.rows.astype(np.int32)),
        "quantiles": Column(encoded.quantiles),
        LABEL: table[LABEL],
        WEIGHT: Column(weights_of(table).astype(np.float32)),
        POSITION: Column(position_slots(positions)),
        FINGERPRINT: table[FINGERPRINT],
    }
    for kind, parts in (("list", encoded.lists), ("cross", encoded.crosses)):
        columns |= {
            f"{kind} {n}": part.with_values(part.values.astype(np.int32)) for n, part in enumerate(parts)
        }
    return columns


def encode_pieces(encoder: Encoder, vocabularies: Vocabularies, table: Table) -> Iterable[Table]:
    crosses = [cross.features for cross in encoder.layout.crosses]
    return (encode_rows(encoder, vocabularies, piece) for piece in pieces(table, crosses, _PIECE_ROWS))


def rounds_per_epoch(values: float, workers: int, checks: int) -> int:
    """In a round each worker trains on one shard. Rounds come in whole multiples of `checks`."""
    return checks * math.ceil(values / (_SHARD_VALUES * workers * checks))


def with_fewer_negatives(table: Table, training: Training) -> Table:
    draws = uniform(table[FINGERPRINT].values, f"negatives {training.seed}")
    return keep_rows(table, (table[LABEL].values == 1) | (draws < training.negative_rate))


def write_shards(folder: Path, tables: Iterable[Table], count: int, seed: int) -> list[int]:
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
    for table in tables:
        shards = (uniform(table[FINGERPRINT].values, f"shard {seed}") * count).astype(np.int32)
        dealt, counts = take_rows(table, shards.argsort()), np.bincount(shards, minlength=count)
        for parts, stop, rows in zip(buffers, counts.cumsum().tolist(), counts.tolist(), strict=True):
            if rows or not sizes.any():
                parts.append(slice_rows(dealt, stop - rows, stop))
        sizes += counts
        buffered += value_count(table) + 1000 * min(count, row_count(table))  # A slice has its own cost.
        if buffered > _BUFFER_VALUES:
            flush()
            buffered = 0
    flush()
    return [int(size) for size in sizes]


def read_shard(folder: Path, shard: int, seed: int, epoch: int) -> Table:
    """In a new order for each epoch."""
    table = read_table(folder / str(shard))
    return take_rows(table, uniform(table[FINGERPRINT].values, f"order {seed} {epoch}").argsort())
