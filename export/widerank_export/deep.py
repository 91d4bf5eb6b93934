"""The deep part's arithmetic in float32, and the interface that int8 shares with it."""

from typing import Protocol

import numpy as np

from widerank_core.column import Array
from widerank_core.features.layout import CrossSide, Layout
from widerank_core.sections import Side
from widerank_core.weights import Layer, Weights
from widerank_export.builder import Builder


class Deep(Protocol):
    dtype: type  # Of the embedding table, the first layer's inputs and its two halves.
    table: Array
    width: int

    def weighted(self, graph: Builder, rows: str, weights: str) -> str:
        """Table rows times their weights, in float32 and on the table's scale."""
        ...

    def from_mean(self, graph: Builder, mean: str) -> str:
        """A mean of table rows, given in float64, as an input of the first layer."""
        ...

    def from_dense(self, graph: Builder, dense: str) -> str: ...

    def half(self, graph: Builder, side: CrossSide, inputs: str) -> str:
        """One side's share of the first layer. The context's includes the layer's bias."""
        ...

    def add(self, graph: Builder, first: str, second: str) -> str:
        """Two shares of the first layer as one."""
        ...

    def empty_half(self, side: Side) -> Array:
        """[1, width]: the half of a side that has no features."""
        ...

    def upper_layers(self, graph: Builder, item_half: str, context_half: str) -> str:
        """[n] logits."""
        ...


def first_layer(layout: Layout, weights: Weights[Array], side: CrossSide) -> Layer[Array]:
    """The kernel's rows for one side's inputs, and that side's share of the bias."""
    assert weights.embeddings is not None
    kernel, bias = weights.layers[0]
    own = [part.source.side == side for part in layout.deep_inputs(weights.embeddings.shape[1])]
    return Layer(kernel[own], bias if side == "context" else np.zeros_like(bias))


def output_layer(graph: Builder, values: str, kernel: Array, bias: Array) -> str:
    """Computed twice over: with a single column, onnxruntime's rounding depends on a row's place in the
    batch, and equal candidates would not tie.
    """
    twice = graph.op("Gemm", values, kernel.repeat(2, axis=1), bias.repeat(2))
    return graph.op("Gather", graph.op("Transpose", twice), 0)


class Float32Deep:
    dtype: type = np.float32

    def __init__(self, layout: Layout, weights: Weights[Array]) -> None:
        assert weights.embeddings is not None
        self._layout, self._weights = layout, weights
        self.table, self.width = weights.embeddings, len(weights.layers[0].bias)

    def weighted(self, graph: Builder, rows: str, weights: str) -> str:
        return graph.op("Mul", rows, weights)

    def from_mean(self, graph: Builder, mean: str) -> str:
        return graph.cast(mean, np.float32)

    def from_dense(self, graph: Builder, dense: str) -> str:
        return dense

    def half(self, graph: Builder, side: CrossSide, inputs: str) -> str:
        kernel, bias = first_layer(self._layout, self._weights, side)
        return graph.op("Gemm", inputs, kernel, *([bias] if side == "context" else []))

    def add(self, graph: Builder, first: str, second: str) -> str:
        return graph.op("Add", first, second)

    def empty_half(self, side: Side) -> Array:
        return first_layer(self._layout, self._weights, side).bias[None]

    def upper_layers(self, graph: Builder, item_half: str, context_half: str) -> str:
        return output_layer(
            graph, self.hidden_layers(graph, item_half, context_half)[-1], *self._weights.layers[-1]
        )

    def hidden_layers(self, graph: Builder, item_half: str, context_half: str) -> list[str]:
        """The activations of each ReLU layer."""
        activations = [graph.op("Relu", graph.op("Add", item_half, context_half))]
        for kernel, bias in self._weights.layers[1:-1]:
            activations.append(graph.op("Relu", graph.op("Gemm", activations[-1], kernel, bias)))
        return activations
