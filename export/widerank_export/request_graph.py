"""The graph that scores a request: one context, against items whose outputs are cached.

It gives the logits of the context graph and the pair graph with fewer operators, as the context's
lists need no offsets, and nothing is kept apart for explanations.
"""

import numpy as np

from widerank_core.column import Array
from widerank_core.features.layout import Layout
from widerank_core.weights import Weights
from widerank_export import layers
from widerank_export.builder import Builder


def request_graph(graph: Builder, layout: Layout, weights: Weights[Array]) -> None:
    logits: str | Array = weights.bias
    if weights.wide is not None:
        logits = _wide(graph, layout, weights.wide, weights.bias)
    if weights.layers:
        hidden = layers.last_hidden_layer(graph, layout, weights, _context_half(graph, layout, weights))
        kernel, bias = weights.layers[-1]
        logits = layers.dot_twice(graph, hidden, kernel, graph.op("Add", logits, bias))
    graph.output_label(graph.op("Gather", logits, 0))


def _indices(graph: Builder, name: str) -> str:
    return graph.input(name, np.int64, None)


def _list_weights(graph: Builder, number: int) -> str:
    return graph.input(f"list_{number}_weights", np.float32, None)


def _numbers(graph: Builder, context: Layout) -> list[str]:
    numbers = [layers.quantiles(graph, context)] if context.dense else []
    return numbers + ([layers.statistics(graph, context, "context_statistics")] if context.statistics else [])


def _context_half(graph: Builder, layout: Layout, weights: Weights[Array]) -> str:
    context = layout.of_side("context")
    parts = []
    if context.embedded_singles:
        indices = _indices(graph, "rows")
        if len(context.embedded_singles) < len(context.singles):
            indices = graph.op("Slice", indices, [0], [len(context.embedded_singles)])
        parts.append(graph.op("Reshape", layers.embedded(graph, weights, indices), [1, -1]))
    for number, field in enumerate(context.lists):
        values = layers.embedded(graph, weights, _indices(graph, f"list_{number}"))
        if field.is_weighted:
            values = graph.op("Mul", values, graph.op("Reshape", _list_weights(graph, number), [-1, 1]))
        parts.append(graph.op("ReduceMean", values, [0]))
    parts += _numbers(graph, context)
    if not parts:
        return graph.op("Identity", weights.layers[0].bias)
    return layers.first_layer(graph, layout, weights, "context", graph.side_by_side(parts))


def _wide(graph: Builder, layout: Layout, table: Array, bias: Array) -> str:
    """[1 or 2, n]. Every sum runs down a column, so its rounding is the same for each candidate."""
    pair = layout.of_side("pair")
    total = graph.op("Reshape", graph.input("item_wide", np.float32, None, 1), [1, -1])
    total = graph.op("Add", total, _context_wide(graph, layout.of_side("context"), table, bias))
    item_lists = {field.feature for field in layout.of_side("item").lists}
    for number, cross in enumerate(pair.crosses):
        grid = graph.input(f"cross_{number}", np.int64, None, None)
        terms = layers.wide_terms(graph, graph.op("Reshape", grid, [-1]))
        sums = graph.op("ReduceSum", graph.op("Reshape", terms, graph.op("Shape", grid)), [0], keepdims=0)
        if item_lists & set(cross.features):
            sums = graph.cast(layers.list_sums(graph, sums, f"cross_{number}", np.zeros(1)), np.float32)
        total = graph.op("Add", total, sums)
    if pair.statistics:
        total = layers.dot_twice(graph, layers.statistics(graph, pair), table[pair.statistic_rows], total)
    return total


def _context_wide(graph: Builder, context: Layout, table: Array, bias: Array) -> str:
    """One number, with the model's bias."""
    present = ["rows"] if context.singles else []
    present += [f"context_cross_{number}" for number in range(len(context.crosses))]
    present += [f"list_{number}" for number, field in enumerate(context.lists) if not field.is_weighted]
    indices = [_indices(graph, name) for name in present]
    terms = [layers.wide_terms(graph, graph.op("Concat", *indices, axis=0))] if indices else []
    for number, field in enumerate(context.lists):
        if field.is_weighted:
            values = layers.wide_terms(graph, _indices(graph, f"list_{number}"))
            terms.append(graph.op("Mul", values, _list_weights(graph, number)))
    total = graph.op("ReduceSum", graph.op("Concat", bias, *terms, axis=0))
    if numbers := _numbers(graph, context):
        kernel = np.append(np.zeros(len(context.dense), np.float32), table[context.statistic_rows])
        for place, index in context.linear_terms:
            kernel[place] = table[index]
        total = graph.op("Gemm", graph.side_by_side(numbers), kernel[:, None], total)
    return total
