"""Quantisation: the deep part in 8-bit integers, with static scales from training rows.

Everything from the embedding table to the last hidden layer is integer arithmetic, row by row. So a score
is the same in any batch, and the same whether its item half was cached or not. Each hidden unit has its own
scale, which is folded into the next layer's weights.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from widerank_core.column import Array
from widerank_core.features.layout import CrossSide, Layout
from widerank_core.sections import Side
from widerank_core.weights import Layer, Weights
from widerank_export.activations import Activations
from widerank_export.builder import Builder
from widerank_export.deep import first_layer, output_layer

# Without VNNI, x86 adds pairs of u8 x s8 products in 16 bits. With 7-bit weights they cannot saturate.
LARGEST_WEIGHT = 63
_ZERO = 128  # The zero point of signed values.
_HEADROOM = 1.15  # For requests beyond the range of the rows that set the scales.
_DENSE_STEP = 1 / 127
_ONE = np.float32(1)
_TINY = 1e-12


@dataclass(frozen=True)
class _QuantisedLayer:
    kernel: Array  # int8
    bias: Array  # int32
    multipliers: Array  # From each unit's sum to its output's steps.

    @classmethod
    def of(
        cls, layer: Layer[Array], inputs: Array, input_steps: Array, output_steps: Array
    ) -> "_QuantisedLayer":
        kernel, bias = layer.kernel.astype(np.float64) * input_steps[:, None], layer.bias
        steps = np.maximum(
            np.abs(kernel).max(axis=0, initial=0) / LARGEST_WEIGHT, np.abs(bias) / 2**30 + _TINY**2
        )
        rounded = np.rint(kernel / steps)
        # The bias takes up what rounding the weights changes on average.
        corrected = bias + (inputs.mean(axis=0) / input_steps) @ (kernel - rounded * steps)
        whole_bias = np.rint(corrected / steps).astype(np.int32)
        return cls(rounded.astype(np.int8), whole_bias, (steps / output_steps).astype(np.float32))

    def apply(self, graph: Builder, inputs: str, zero: int) -> str:
        """With a zero point of 0, the output's saturation is the ReLU."""
        weight_zeros = np.zeros(len(self.bias), np.int8)
        operands = (inputs, _ONE, np.uint8(zero), self.kernel, self.multipliers, weight_zeros, self.bias)
        return graph.op("QGemm", *operands, _ONE, np.uint8(zero), domain="com.microsoft")


class Int8Deep:
    dtype: type = np.uint8

    def __init__(self, layout: Layout, weights: Weights[Array], activations: Activations) -> None:
        assert weights.embeddings is not None
        self.table, field_steps = _quantised_table(layout, weights.embeddings)
        self.width = len(weights.layers[0].bias)

        steps = np.abs(activations.halves).max(axis=(0, 1)) * _HEADROOM / 127 + _TINY
        self._first = {}
        for side in activations.inputs:
            inputs = layout.of_side(side).deep_inputs(weights.embeddings.shape[1])
            input_steps = np.array(
                [_DENSE_STEP if i.is_dense else field_steps[i.source.offset] for i in inputs]
            )
            layer = first_layer(layout, weights, side)
            self._first[side] = _QuantisedLayer.of(layer, activations.inputs[side], input_steps, steps)

        self._upper = []
        for layer, (values, outputs) in zip(weights.layers[1:-1], pairwise(activations.hidden), strict=True):
            output_steps = outputs.max(axis=0) * _HEADROOM / 255 + 1e-6
            self._upper.append(_QuantisedLayer.of(layer, values, steps, output_steps))
            steps = output_steps
        kernel, bias = weights.layers[-1]
        self._last = ((kernel * steps[:, None]).astype(np.float32), bias)

    def weighted(self, graph: Builder, rows: str, weights: str) -> str:
        """In whole steps, whose sums are exact."""
        signed = graph.op("Sub", graph.cast(rows, np.float32), np.float32(_ZERO))
        return graph.op("Add", graph.op("Round", graph.op("Mul", signed, weights)), np.float32(_ZERO))

    def from_mean(self, graph: Builder, mean: str) -> str:
        return graph.cast(graph.op("Add", mean, 0.5), np.uint8)

    def from_dense(self, graph: Builder, dense: str) -> str:
        return graph.op("QuantizeLinear", dense, np.float32(_DENSE_STEP), np.uint8(_ZERO))

    def half(self, graph: Builder, side: CrossSide, inputs: str) -> str:
        return self._first[side].apply(graph, inputs, _ZERO)

    def add(self, graph: Builder, first: str, second: str, zero: int = _ZERO) -> str:
        """With a zero point of 0, the output's saturation is the ReLU."""
        signed = (_ONE, np.uint8(_ZERO))
        operands = (first, *signed, second, *signed, _ONE, np.uint8(zero))
        return graph.op("QLinearAdd", *operands, domain="com.microsoft")

    def empty_half(self, side: Side) -> Array:
        layer = self._first[side]
        half: Array = (np.rint(layer.bias * layer.multipliers) + _ZERO).astype(np.uint8)
        return half[None]

    def upper_layers(self, graph: Builder, item_half: str, context_half: str) -> str:
        values = self.add(graph, item_half, context_half, 0)
        for layer in self._upper:
            values = layer.apply(graph, values, 0)
        return output_layer(graph, graph.cast(values, np.float32), *self._last)


def _quantised_table(layout: Layout, embeddings: Array) -> tuple[Array, dict[int, float]]:
    """The table, and each field's step by its offset."""
    table, steps = np.empty(embeddings.shape, np.uint8), {}
    for field in layout.fields:
        rows = slice(field.offset, field.offset + field.size)
        steps[field.offset] = float(np.abs(embeddings[rows]).max()) / 127 + _TINY
        table[rows] = embeddings[rows] / steps[field.offset] + (_ZERO + 0.5)
    return table, steps
