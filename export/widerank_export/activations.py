"""The range of each value in the deep part, measured by running the float32 graphs with more outputs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widerank_core.column import Array
from widerank_core.features.encoder import Encoded
from widerank_core.features.layout import CrossSide, Layout
from widerank_core.model.graphs import Session, side_inputs
from widerank_core.sections import SIDES, Side
from widerank_core.weights import Weights
from widerank_export.builder import Builder
from widerank_export.deep import Float32Deep, first_layer
from widerank_export.graphs import write_graphs


@dataclass(frozen=True)
class Activations:
    """Each array has a row for each row of the sample."""

    inputs: dict[CrossSide, Array]  # Of the first layer.
    halves: list[Array]  # The shares of the first layer, and the sums of them that the graphs make.
    hidden: list[Array]  # After each ReLU.


class _TracedDeep(Float32Deep):
    def half(self, graph: Builder, side: CrossSide, inputs: str) -> str:
        graph.output("inputs", inputs, np.float32, None, None)
        return super().half(graph, side, inputs)

    def upper_layers(self, graph: Builder, item_half: str, context_half: str) -> str:
        hidden = graph.side_by_side(self.hidden_layers(graph, item_half, context_half))
        graph.output("hidden", hidden, np.float32, None, None)
        return super().upper_layers(graph, item_half, context_half)


def measure_activations(
    folder: Path, layout: Layout, weights: Weights[Array], sample: dict[Side, Encoded], pair_statistics: Array
) -> Activations:
    """Replaces the graphs in `folder`."""
    write_graphs(folder, layout, weights._replace(wide=None), _TracedDeep(layout, weights))
    sides = {side: Session(folder / f"{side}.onnx").run(side_inputs(sample[side])) for side in SIDES}
    hidden = Session(folder / "pair.onnx").run(
        sides["context"] | sides["item"] | {"statistics": pair_statistics}
    )["hidden"]
    # A side without features has no inputs.
    inputs: dict[CrossSide, Array] = {side: sides[side].get("inputs", sample[side].dense) for side in SIDES}
    context, item = (sides[side][f"{side}_half"] for side in SIDES)
    pair = pair_statistics @ first_layer(layout, weights, "pair").kernel
    return Activations(
        inputs=inputs | {"pair": pair_statistics},
        halves=[context, item, pair, item + pair],
        hidden=np.hsplit(hidden, np.cumsum([len(layer.bias) for layer in weights.layers[:-2]], dtype=int)),
    )
