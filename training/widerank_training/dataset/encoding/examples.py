"""Training examples: a log's rows, encoded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from widerank_core.column import Array, Column, Table, row_count
from widerank_core.features.crosses import split_by_cross_terms
from widerank_core.features.encoder import Encoded, Encoder, counter_counts
from widerank_core.features.layout import Layout
from widerank_core.features.target_statistics import CountTable
from widerank_core.features.vocabulary import ArrayVocabularies
from widerank_core.io.rows import LABEL, POSITION, weights_of
from widerank_core.logits import position_slots
from widerank_training.dataset.rows.spill import FINGERPRINT

OTHER_COUNTS = "#other counts"

_PIECE_ROWS = 65_536


@dataclass(frozen=True)
class Examples:
    features: Encoded
    labels: Array
    weights: Array
    positions: Array  # As slots. Where the rows have none, the first.
    fingerprints: Array
    # In shards: [n, 2 * statistics]. For a target statistic they are the other rows and their clicks, from
    # which each epoch draws its inputs.
    other_counts: Array

    def to_table(self) -> Table:
        """For shards. Its columns go by their order, not by their names."""
        features = self.features
        plain = (
            features.indices,
            features.dense,
            self.labels,
            self.weights,
            self.positions,
            self.fingerprints,
            self.other_counts,
        )
        return {
            str(n): column
            for n, column in enumerate([*map(Column, plain), *features.lists, *features.crosses])
        }

    @classmethod
    def from_table(cls, table: Table, layout: Layout) -> "Examples":
        indices, dense, labels, weights, positions, fingerprints, others, *ragged = table.values()
        features = Encoded(
            indices.values,
            dense.values,
            ragged[: len(layout.lists)],
            ragged[len(layout.lists) :],
            others.values[:, :0],
        )
        return cls(
            features, labels.values, weights.values, positions.values, fingerprints.values, others.values
        )


def encode_examples(
    layout: Layout, tables: Mapping[str, Array], counts: CountTable, rows: Table
) -> Iterator[Examples]:
    """As a version would be served them. `tables` are the vocabularies."""
    return _in_pieces(Encoder(layout, counts), tables, rows)


def shard_examples(layout: Layout, tables: Mapping[str, Array], rows: Table) -> Iterator[Examples]:
    """Of training rows, with their `OTHER_COUNTS`."""
    counters = counter_counts(layout, rows, row_count(rows)).reshape(
        row_count(rows), 2 * len(layout.counters)
    )
    rows = rows | {
        OTHER_COUNTS: Column(
            np.hstack([rows[OTHER_COUNTS].values, counters]) if OTHER_COUNTS in rows else counters
        )
    }
    return _in_pieces(Encoder(Layout(fields=layout.fields, crosses=layout.crosses)), tables, rows)


def _in_pieces(encoder: Encoder, tables: Mapping[str, Array], rows: Table) -> Iterator[Examples]:
    """Of a modest size, with 32-bit indices."""
    for piece in split_by_cross_terms(rows, encoder.layout.crossed, _PIECE_ROWS):
        encoded = encoder(piece, ArrayVocabularies(tables))
        lists, crosses = (
            [replace(c, values=c.values.astype(np.int32)) for c in of]
            for of in (encoded.lists, encoded.crosses)
        )
        yield Examples(
            replace(encoded, indices=encoded.indices.astype(np.int32), lists=lists, crosses=crosses),
            piece[LABEL].values,
            weights_of(piece).astype(np.float32),
            position_slots(piece[POSITION].values if POSITION in piece else np.zeros(len(encoded))),
            piece[FINGERPRINT].values,
            piece[OTHER_COUNTS].values if OTHER_COUNTS in piece else encoded.dense[:, :0],
        )
