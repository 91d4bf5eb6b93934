"""Exporting weights into a version's folder, with the checks that must pass before it can be published."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from widerank_core.column import Array, Table
from widerank_core.errors import WiderankError
from widerank_core.features.crosses import split_by_cross_terms
from widerank_core.features.layout import Layout
from widerank_core.features.vocabulary import ArrayVocabularies
from widerank_core.logits import sigmoid
from widerank_core.model.graphs import Arrays, side_inputs
from widerank_core.model.onnx_model import OnnxModel
from widerank_core.progress import say
from widerank_core.sections import SIDES
from widerank_core.weights import Weights
from widerank_export.builder import Builder, write_tables
from widerank_export.graphs import pair_graph, side_graph
from widerank_export.int8 import quantised, with_int8_table
from widerank_export.request_graph import request_graph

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
        model = self._write(self._graphs(weights, with_request=True))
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
        inputs = {"pair": float32.pair_inputs(*float32.halves(rows), rows)}
        for side in SIDES:
            inputs[side] = side_inputs(float32.encoders[side](rows, float32.vocabularies))
        weights = with_int8_table(self.layout, self.weights)
        graphs = self._graphs(weights, with_request=False)
        model = self._write(
            {name: quantised(graph, inputs[name] | _tables(weights)) for name, graph in graphs.items()}
        )
        after = validation_loss(model)
        change = after / before - 1
        outcome = f"int8 changes the validation log loss from {before:.5f} to {after:.5f} ({change:+.3%})"
        if not after <= before * (1 + INT8_TOLERANCE):
            raise TooCoarse(
                f"{outcome}, past the limit of {INT8_TOLERANCE:.1%}; pass --set export.precision=float32"
            )
        say(outcome)
        return model

    def _graphs(self, weights: Weights[Array], with_request: bool) -> dict[str, onnx.ModelProto]:
        """By name. It writes their tables."""
        tables = write_tables(self.folder, _tables(weights))
        builders = {name: Builder(tables) for name in (*SIDES, "pair")}
        for side in SIDES:
            side_graph(builders[side], self.layout, weights, side)
        pair_graph(builders["pair"], self.layout, weights)
        if with_request:
            builders["request"] = Builder(tables)
            request_graph(builders["request"], self.layout, weights)
        return {name: builder.model(name) for name, builder in builders.items()}

    def _write(self, graphs: dict[str, onnx.ModelProto]) -> OnnxModel:
        for earlier in self.folder.glob("*.onnx"):
            earlier.unlink()
        for name, graph in graphs.items():
            (self.folder / f"{name}.onnx").write_bytes(graph.SerializeToString())
        return OnnxModel.load(self.folder, self.layout, ArrayVocabularies(self.tables))


def _tables(weights: Weights[Array]) -> Arrays:
    tables = {"wide": weights.wide, "embeddings": weights.embeddings}
    return {name: table for name, table in tables.items() if table is not None}
