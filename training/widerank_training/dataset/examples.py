"""Training examples: a log's rows, encoded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.features.crosses import split_by_cross_terms
from widerank_core.features.encoder import Encoded, Encoder
from widerank_core.features.layout import Layout
from widerank_core.features.vocabulary import ArrayVocabularies
from widerank_core.io.rows import LABEL, POSITION, weights_of
from widerank_core.logits import position_slots
from widerank_training.dataset.spill import FINGERPRINT

_PIECE_ROWS = 65_536


@dataclass(frozen=True)
class Examples:
    features: Encoded
    labels: Array
    weights: Array
    positions: Array  # As slots. Where the rows have none, the first.
    fingerprints: Array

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
        )
        return {
            str(n): column
            for n, column in enumerate([*map(Column, plain), *features.lists, *features.crosses])
        }

    @classmethod
    def from_table(cls, table: Table, layout: Layout) -> "Examples":
        indices, dense, labels, weights, positions, fingerprints, *ragged = table.values()
        features = Encoded(
            indices.values, dense.values, ragged[: len(layout.lists)], ragged[len(layout.lists) :]
        )
        return cls(features, labels.values, weights.values, positions.values, fingerprints.values)


def encode_examples(layout: Layout, tables: Mapping[str, Array], rows: Table) -> Iterator[Examples]:
    """In pieces of a modest size, with 32-bit indices. `tables` are the vocabularies."""
    encoder, vocabularies = Encoder(layout), ArrayVocabularies(tables)
    for piece in split_by_cross_terms(rows, layout.crossed, _PIECE_ROWS):
        encoded = encoder(piece, vocabularies)
        lists, crosses = (
            [replace(c, values=c.values.astype(np.int32)) for c in of]
            for of in (encoded.lists, encoded.crosses)
        )
        yield Examples(
            Encoded(encoded.indices.astype(np.int32), encoded.dense, lists, crosses),
            piece[LABEL].values,
            weights_of(piece).astype(np.float32),
            position_slots(piece[POSITION].values if POSITION in piece else np.zeros(len(encoded))),
            piece[FINGERPRINT].values,
        )
