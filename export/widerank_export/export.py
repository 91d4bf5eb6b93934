"""Exporting weights into a version's folder, with the checks that must pass before it can be published."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table, row_count
from widerank_core.errors import WiderankError
from widerank_core.features.crosses import keys_for_crosses, split_by_cross_terms
from widerank_core.features.encoder import encode_statistics
from widerank_core.features.layout import Layout
from widerank_core.features.vocabulary import ArrayVocabularies
from widerank_core.logits import sigmoid
from widerank_core.model.onnx_model import OnnxModel
from widerank_core.progress import say
from widerank_core.sections import SIDES
from widerank_core.weights import Weights
from widerank_export.activations import measure_activations
from widerank_export.deep import Float32Deep
from widerank_export.graphs import write_graphs
from widerank_export.int8 import Int8Deep

PARITY_TOLERANCE = 1e-5
INT8_TOLERANCE = 0.002
_ROWS_FOR_SCALES = 8_192


class TooCoarse(WiderankError):
    """Int8 costs these weights too much quality."""


@dataclass(frozen=True)
class Exporter:
    folder: Path
    layout: Layout
    tables: dict[str, Array]
    weights: Weights[Array]

    def float32(self, rows: Table, tensorflow_logits: Array) -> OnnxModel:
        """Write the graphs, and demand that they give TensorFlow's scores."""
        weights = self.weights
        if not np.isfinite([array.sum() for array in weights.flat()]).all():
            raise WiderankError("training gave a weight that is NaN or infinite; lower the learning rates")
        write_graphs(
            self.folder, self.layout, weights, Float32Deep(self.layout, weights) if weights.layers else None
        )
        model = self._load()
        gap = float(np.abs(sigmoid(model.logits(rows)) - sigmoid(tensorflow_logits)).max())
        if not gap <= PARITY_TOLERANCE:
            raise WiderankError(
                f"the ONNX graph's scores differ from TensorFlow's by {gap:.1e}, past the limit of "
                f"{PARITY_TOLERANCE:.0e}"
            )
        say(f"ONNX matches TensorFlow within {gap:.1e} on {len(tensorflow_logits):,} rows")
        return model

    def int8(
        self, float32: OnnxModel, training_rows: Table, validation_loss: Callable[[OnnxModel], float]
    ) -> OnnxModel:
        """Replace the float32 graphs, unless that costs too much quality."""
        if not self.weights.layers:
            say("A wide model has no layers to quantise; it stays float32")
            return float32
        before = validation_loss(float32)
        rows = next(split_by_cross_terms(training_rows, self.layout.crossed, _ROWS_FOR_SCALES))
        sample = {side: float32.encoders[side](rows, float32.vocabularies) for side in SIDES}
        keys = keys_for_crosses(float32.paired["context"] + float32.paired["item"], rows)
        mixed = encode_statistics(self.layout.of_side("pair"), float32.counts, keys, rows, row_count(rows))
        activations = measure_activations(self.folder, self.layout, self.weights, sample, mixed)
        write_graphs(self.folder, self.layout, self.weights, Int8Deep(self.layout, self.weights, activations))
        model = self._load()
        after = validation_loss(model)
        change = after / before - 1
        outcome = f"int8 changes the validation log loss from {before:.5f} to {after:.5f} ({change:+.3%})"
        if not after <= before * (1 + INT8_TOLERANCE):
            raise TooCoarse(
                f"{outcome}, past the limit of {INT8_TOLERANCE:.1%}; pass --set export.precision=float32"
            )
        say(outcome)
        return model

    def _load(self) -> OnnxModel:
        return OnnxModel.load(self.folder, self.layout, ArrayVocabularies(self.tables))
