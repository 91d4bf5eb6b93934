"""The pieces of the forward pass that the graphs share."""

import numpy as np

from widerank_core.column import Array
from widerank_core.features.layout import CrossSide, Layout
from widerank_core.weights import Weights
from widerank_export.builder import Builder

LARGEST_STEP = 127  # In an int8 embedding table, this stands for 1.
OUTPUT_LAYER = "output_layer"
_END = 2**62


def embedded(graph: Builder, weights: Weights[Array], indices: str) -> str:
    assert weights.embeddings is not None
    rows = graph.op("Gather", graph.table("embeddings"), indices)
    if weights.embeddings.dtype == np.int8:
        return graph.op("Mul", graph.cast(rows, np.float32), np.float32(1 / LARGEST_STEP))
    return rows


def wide_terms(graph: Builder, indices: str) -> str:
    """For flat indices. With single numbers, GatherElements is several times faster than Gather."""
    return graph.op("GatherElements", graph.table("wide"), indices)


def first_layer(graph: Builder, layout: Layout, weights: Weights[Array], side: CrossSide, inputs: str) -> str:
    """One side's share of it. The context's includes the bias."""
    assert weights.embeddings is not None
    kernel, bias = weights.layers[0]
    is_own = [part.source.side == side for part in layout.deep_inputs(weights.embeddings.shape[1])]
    return graph.op("Gemm", inputs, kernel[is_own], *([bias] if side == "context" else []))


def last_hidden_layer(graph: Builder, layout: Layout, weights: Weights[Array], context_half: str) -> str:
    """From the shares of the first layer: the item's, the context's, and that of the mixed statistics."""
    values = graph.input("item_half", np.float32, None, len(weights.layers[0].bias))
    pair = layout.of_side("pair")
    if pair.statistics:
        values = graph.op("Add", values, first_layer(graph, layout, weights, "pair", statistics(graph, pair)))
    values = graph.op("Relu", graph.op("Add", values, context_half))
    for kernel, bias in weights.layers[1:-1]:
        values = graph.op("Relu", graph.op("Gemm", values, kernel, bias))
    return values


def dot_twice(graph: Builder, values: str, kernel: Array, added: str | Array, name: str = "") -> str:
    """[2, n]: each row's dot product with the `kernel`, plus `added`.

    For a single output, onnxruntime's rounding depends on a row's place in the batch, and equal candidates
    would not tie. So it is computed twice over.
    """
    return graph.op("Gemm", np.tile(kernel.ravel(), (2, 1)), values, added, transB=1, name=name)


def statistics(graph: Builder, layout: Layout, name: str = "statistics") -> str:
    return graph.input(name, np.float32, None, len(layout.statistic_rows))


def quantiles(graph: Builder, layout: Layout) -> str:
    return graph.input("quantiles", np.float32, None, len(layout.dense))


def list_bounds(graph: Builder, kind: str) -> tuple[str, str]:
    """Where each list starts and stops."""
    offsets = graph.input(f"{kind}_offsets", np.int64, None)
    return graph.op("Slice", offsets, [0], [-1]), graph.op("Slice", offsets, [1], [_END])


def list_sums(graph: Builder, values: str, kind: str, zero: Array) -> str:
    """Each list's sum, as a difference of running totals. In float64, no list is disturbed by the others."""
    totals = graph.op("CumSum", graph.cast(values, np.float64), 0)
    ends = graph.op("Gather", totals, graph.op("Sub", list_bounds(graph, kind)[1], 1))
    return graph.op("Sub", ends, graph.op("Concat", zero, graph.op("Slice", ends, [0], [-1]), axis=0))
