"""The context, item and pair graphs, which `widerank_core.model.graphs` describes and runs."""

import numpy as np

from widerank_core.column import Array
from widerank_core.features.layout import STATISTIC_INPUTS, Layout
from widerank_core.sections import SIDES, Side
from widerank_core.weights import Weights
from widerank_export import layers
from widerank_export.builder import Builder


def side_graph(graph: Builder, layout: Layout, weights: Weights[Array], side: Side) -> None:
    if weights.layers:
        width = len(weights.layers[0].bias)
        graph.output(f"{side}_half", _half(graph, layout, weights, side), np.float32, None, width)
    if weights.wide is not None:
        parts = _wide_parts(graph, layout.of_side(side), weights.wide)
        graph.output(f"{side}_wide", parts, np.float32, None, None)


def pair_graph(graph: Builder, layout: Layout, weights: Weights[Array]) -> None:
    terms = []
    if weights.wide is not None:
        parts = [graph.input(f"{side}_wide", np.float32, None, None) for side in SIDES]
        if mixed := _combined_wide(graph, layout.of_side("pair"), weights.wide):
            parts.append(graph.side_by_side(mixed))
            graph.output("pair_wide", parts[-1], np.float32, None, None)
        # In float32 the order of the additions, which depends on a row's place, would break ties.
        sums = [graph.op("ReduceSum", graph.cast(part, np.float64), [1], keepdims=0) for part in parts]
        terms.append(graph.cast(graph.op("Sum", *sums), np.float32))
    if weights.layers:
        context = graph.input("context_half", np.float32, None, len(weights.layers[0].bias))
        hidden = layers.last_hidden_layer(graph, layout, weights, context)
        twice = layers.dot_twice(graph, hidden, *weights.layers[-1], name=layers.OUTPUT_LAYER)
        terms.append(graph.op("Gather", twice, 0))
        graph.output("deep", terms[-1], np.float32, None)
    graph.output_label(graph.op("Sum", weights.bias, *terms))


def _indices(graph: Builder, layout: Layout) -> str:
    return graph.input("rows", np.int64, None, len(layout.singles))


def _for_each_row(graph: Builder, layout: Layout, row: Array) -> str:
    """A constant [width] repeated to [n, width]."""
    rows = graph.op("Shape", _indices(graph, layout), end=1)
    return graph.op("Expand", row[None], graph.op("Concat", rows, [1], axis=0))


def _wide_parts(graph: Builder, layout: Layout, table: Array) -> str:
    parts = []
    if layout.singles:
        values = layers.wide_terms(graph, graph.op("Reshape", _indices(graph, layout), [-1]))
        parts.append(graph.op("Reshape", values, [-1, len(layout.singles)]))
    if layout.linear_terms:
        parts[0] = graph.op("Add", parts[0], _linear_terms(graph, layout, table))
    if layout.lists:
        parts.append(_summed_wide(graph, "list", len(layout.lists), layout.has_weighted_lists))
    parts += _combined_wide(graph, layout, table)
    return graph.side_by_side(parts) if parts else _for_each_row(graph, layout, np.zeros(1, np.float32))


def _combined_wide(graph: Builder, layout: Layout, table: Array) -> list[str]:
    """A column for each cross, and then for each statistic."""
    parts = [_summed_wide(graph, "cross", len(layout.crosses))] if layout.crosses else []
    if layout.statistics:
        is_own = np.eye(len(layout.statistics)).repeat(STATISTIC_INPUTS, axis=0)
        kernel = is_own * table[layout.statistic_rows, None]
        parts.append(_exact_product(graph, layers.statistics(graph, layout), kernel))
    return parts


def _linear_terms(graph: Builder, layout: Layout, table: Array) -> str:
    """[n, single-valued fields]"""
    kernel = np.zeros((len(layout.dense), len(layout.singles)))
    for place, index in layout.linear_terms:
        kernel[place, layout.places_of_dense[place]] = table[index]
    return _exact_product(graph, layers.quantiles(graph, layout), kernel)


def _exact_product(graph: Builder, values: str, kernel: Array) -> str:
    """In float64, so that no rounding depends on a row's place."""
    return graph.cast(graph.op("MatMul", graph.cast(values, np.float64), kernel), np.float32)


def _summed_wide(graph: Builder, kind: str, columns: int, is_weighted: bool = False) -> str:
    """[n, columns]"""
    values = layers.wide_terms(graph, graph.input(f"{kind}_rows", np.int64, None))
    if is_weighted:
        values = graph.op("Mul", values, graph.input(f"{kind}_weights", np.float32, None))
    sums = graph.cast(layers.list_sums(graph, values, kind, np.zeros(1)), np.float32)
    return graph.op("Transpose", graph.op("Reshape", sums, [columns, -1]))


def _half(graph: Builder, layout: Layout, weights: Weights[Array], side: Side) -> str:
    own = layout.of_side(side)
    parts = []
    if own.embedded_singles:
        indices = _indices(graph, own)
        if len(own.embedded_singles) < len(own.singles):
            indices = graph.op("Slice", indices, [0], [len(own.embedded_singles)], [1])
        parts.append(graph.op("Flatten", layers.embedded(graph, weights, indices)))
    if own.lists:
        parts.append(_list_means(graph, own, weights))
    if own.dense:
        parts.append(layers.quantiles(graph, own))
    if own.statistics:
        parts.append(layers.statistics(graph, own))
    if not parts:
        bias = weights.layers[0].bias
        return _for_each_row(graph, own, bias if side == "context" else np.zeros_like(bias))
    return layers.first_layer(graph, layout, weights, side, graph.side_by_side(parts))


def _list_means(graph: Builder, layout: Layout, weights: Weights[Array]) -> str:
    """[n, lists x dimensions]"""
    assert weights.embeddings is not None
    dimensions = weights.embeddings.shape[1]
    values = layers.embedded(graph, weights, graph.input("list_rows", np.int64, None))
    if layout.has_weighted_lists:
        values = graph.op(
            "Mul", values, graph.op("Unsqueeze", graph.input("list_weights", np.float32, None), [1])
        )
    sums = layers.list_sums(graph, values, "list", np.zeros((1, dimensions)))
    starts, stops = layers.list_bounds(graph, "list")
    lengths = graph.op("Unsqueeze", graph.cast(graph.op("Sub", stops, starts), np.float64), [1])
    means = graph.cast(graph.op("Div", sums, lengths), np.float32)
    if len(layout.lists) == 1:
        return means
    by_list = graph.op("Reshape", means, [len(layout.lists), -1, dimensions])
    return graph.op("Flatten", graph.op("Transpose", by_list, perm=[1, 0, 2]))
