"""Exporting weights into a version's folder, with the checks that must pass before it can be published."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widerank_core.bundle import write_vocabularies
from widerank_core.column import Array, Table
from widerank_core.encoding import Encoder, pieces
from widerank_core.errors import WiderankError
from widerank_core.layout import Layout
from widerank_core.logits import sigmoid
from widerank_core.network import Network
from widerank_core.progress import say
from widerank_core.vocabulary import ArrayVocabularies
from widerank_core.weights import Weights
from widerank_export.deep import Float32Deep
from widerank_export.graphs import write_graphs
from widerank_export.int8 import Int8Deep

PARITY_TOLERANCE = 1e-5
INT8_TOLERANCE = 0.002
_ROWS_FOR_SCALES = 8_192


@dataclass(frozen=True)
class Exporter:
    folder: Path
    layout: Layout
    tables: dict[str, Array]
    weights: Weights

    def float32(self, rows: Table, tensorflow_logits: Array) -> Network:
        """Write the graphs, and demand that they give TensorFlow's scores."""
        weights = self.weights
        arrays = [weights.wide, weights.embeddings, *(array for layer in weights.layers for array in layer)]
        if not np.isfinite([weights.bias, *(array.sum() for array in arrays if array is not None)]).all():
            raise WiderankError("training gave a weight that is NaN or infinite; lower the learning rates")
        write_vocabularies(self.folder, self.tables)
        write_graphs(
            self.folder, self.layout, weights, Float32Deep(self.layout, weights) if weights.layers else None
        )
        network = self._network()
        gap = float(np.abs(sigmoid(network.logits(rows)) - sigmoid(tensorflow_logits)).max())
        if not gap <= PARITY_TOLERANCE:
            raise WiderankError(
                f"the ONNX graph's scores differ from TensorFlow's by {gap:.1e}, past the limit of "
                f"{PARITY_TOLERANCE:.0e}, so nothing is published"
            )
        say(f"ONNX matches TensorFlow within {gap:.1e} on {len(tensorflow_logits):,} rows")
        return network

    def int8(
        self, float32: Network, training_rows: Table, held_out_loss: Callable[[Network], float]
    ) -> Network:
        """Replace the float32 graphs, unless that costs too much quality."""
        if not self.weights.layers:
            say("A wide model has no layers to quantise; it stays float32")
            return float32
        before = held_out_loss(float32)
        crosses = [cross.features for cross in self.layout.crosses]
        sample = Encoder(self.layout)(
            next(pieces(training_rows, crosses, _ROWS_FOR_SCALES)), float32.vocabularies
        )
        for path in self.folder.glob(
            "*.*"
        ):  # Removed, not overwritten: the float32 graphs may have them mapped.
            path.unlink()
        write_graphs(self.folder, self.layout, self.weights, Int8Deep(self.layout, self.weights, sample))
        network = self._network()
        after = held_out_loss(network)
        outcome = (
            f"int8 changes the held-out log loss from {before:.5f} to {after:.5f} ({after / before - 1:+.3%})"
        )
        if not after <= before * (1 + INT8_TOLERANCE):
            raise WiderankError(
                f"{outcome}, past the limit of {INT8_TOLERANCE:.1%}; set export.precision: float32"
            )
        say(outcome)
        return network

    def _network(self) -> Network:
        return Network(self.folder, self.layout, ArrayVocabularies(self.tables))
