"""Writing the context, item and pair graphs that `widerank_core.model.graphs` describes and runs."""

from pathlib import Path

import numpy as np

from widerank_core.column import Array
from widerank_core.features.layout import STATISTIC_INPUTS, Layout
from widerank_core.sections import SIDES, Side
from widerank_core.weights import Weights
from widerank_export.builder import Builder, write_tables
from widerank_export.deep import Deep

_END = 2**62


def write_graphs(folder: Path, layout: Layout, weights: Weights[Array], deep: Deep | None) -> None:
    tables = write_tables(folder, {"wide": weights.wide, "embeddings": deep.table if deep else None})
    for side in SIDES:
        graph, own = Builder(tables), layout.of_side(side)
        if deep:
            graph.output(f"{side}_half", _half(graph, side, own, deep), deep.dtype, None, deep.width)
        if weights.wide is not None:
            graph.output(f"{side}_wide", _wide_parts(graph, own, weights.wide), np.float32, None, None)
        graph.save(folder / f"{side}.onnx")
    graph = Builder(tables)
    _pair(graph, layout.of_side("pair"), weights, deep)
    graph.save(folder / "pair.onnx")


def _pair(graph: Builder, layout: Layout, weights: Weights[Array], deep: Deep | None) -> None:
    terms = []
    if weights.wide is not None:
        parts = [graph.input(f"{side}_wide", np.float32, None, None) for side in SIDES]
        if mixed := _combined_wide(graph, layout, weights.wide):
            parts.append(graph.side_by_side(mixed))
            graph.output("pair_wide", parts[-1], np.float32, None, None)
        # In float32 the order of the additions, which depends on a row's place, would break ties.
        sums = [graph.op("ReduceSum", graph.cast(part, np.float64), [1], keepdims=0) for part in parts]
        terms.append(graph.cast(graph.op("Sum", *sums), np.float32))
    if deep:
        context, item = (graph.input(f"{side}_half", deep.dtype, None, deep.width) for side in SIDES)
        if layout.statistics:
            item = deep.add(
                graph, item, deep.half(graph, "pair", deep.from_dense(graph, _statistics(graph, layout)))
            )
        terms.append(deep.upper_layers(graph, item, context))
        graph.output("deep", terms[-1], np.float32, None)
    graph.output("logit", graph.op("Sum", weights.bias, *terms), np.float32, None)


def _indices(graph: Builder, layout: Layout) -> str:
    return graph.input("rows", np.int64, None, len(layout.singles))


def _for_each_row(graph: Builder, layout: Layout, row: object) -> str:
    """A constant [1, width] repeated to [n, width]."""
    return graph.op(
        "Expand", row, graph.op("Concat", graph.op("Shape", _indices(graph, layout), end=1), [1], axis=0)
    )


def _wide_parts(graph: Builder, layout: Layout, table: Array) -> str:
    parts = []
    if layout.singles:
        indices = _indices(graph, layout)
        # For single numbers, GatherElements is several times faster than Gather.
        values = graph.op("GatherElements", graph.table("wide"), graph.op("Reshape", indices, [-1]))
        parts.append(graph.op("Reshape", values, [-1, len(layout.singles)]))
    if layout.linear_terms:
        parts[0] = graph.op("Add", parts[0], _linear_terms(graph, layout, table))
    if layout.lists:
        parts.append(_summed_wide(graph, "list", len(layout.lists), layout.has_weighted_lists))
    parts += _combined_wide(graph, layout, table)
    return graph.side_by_side(parts) if parts else _for_each_row(graph, layout, np.zeros((1, 1), np.float32))


def _combined_wide(graph: Builder, layout: Layout, table: Array) -> list[str]:
    """A column for each cross, and then for each statistic."""
    parts = [_summed_wide(graph, "cross", len(layout.crosses))] if layout.crosses else []
    if layout.statistics:
        kernel = (
            np.eye(len(layout.statistics)).repeat(STATISTIC_INPUTS, axis=0)
            * table[layout.statistic_rows, None]
        )
        parts.append(_exact_product(graph, _statistics(graph, layout), kernel))
    return parts


def _statistics(graph: Builder, layout: Layout) -> str:
    return graph.input("statistics", np.float32, None, len(layout.statistic_rows))


def _dense(graph: Builder, layout: Layout) -> str:
    return graph.input("quantiles", np.float32, None, len(layout.dense))


def _linear_terms(graph: Builder, layout: Layout, table: Array) -> str:
    """[n, single-valued fields]"""
    kernel, places = np.zeros((len(layout.dense), len(layout.singles))), layout.places_of_dense
    for place, index in layout.linear_terms:
        kernel[place, places[place]] = table[index]
    return _exact_product(graph, _dense(graph, layout), kernel)


def _exact_product(graph: Builder, values: str, kernel: Array) -> str:
    """In float64, so that no rounding depends on a row's place."""
    return graph.cast(graph.op("MatMul", graph.cast(values, np.float64), kernel), np.float32)


def _summed_wide(graph: Builder, kind: str, columns: int, is_weighted: bool = False) -> str:
    """[n, columns]"""
    values = graph.op("GatherElements", graph.table("wide"), graph.input(f"{kind}_rows", np.int64, None))
    if is_weighted:
        values = graph.op("Mul", values, graph.input(f"{kind}_weights", np.float32, None))
    sums = graph.cast(_list_sums(graph, values, kind, np.zeros(1)), np.float32)
    return graph.op("Transpose", graph.op("Reshape", sums, [columns, -1]))


def _list_sums(graph: Builder, values: str, kind: str, zero: object) -> str:
    """Each list's sum, as a difference of running totals. In float64, no list is disturbed by the others."""
    offsets = graph.input(f"{kind}_offsets", np.int64, None)
    totals = graph.op("CumSum", graph.cast(values, np.float64), 0)
    ends = graph.op("Gather", totals, graph.op("Sub", graph.op("Slice", offsets, [1], [_END]), 1))
    return graph.op("Sub", ends, graph.op("Concat", zero, graph.op("Slice", ends, [0], [-1]), axis=0))


def _half(graph: Builder, side: Side, layout: Layout, deep: Deep) -> str:
    dimensions, parts = deep.table.shape[1], []
    if embedded := len(layout.embedded_singles):
        indices = _indices(graph, layout)
        if embedded < len(layout.singles):
            indices = graph.op("Slice", indices, [0], [embedded], [1])
        parts.append(graph.op("Flatten", graph.op("Gather", graph.table("embeddings"), indices)))
    if layout.lists:
        values = graph.op("Gather", graph.table("embeddings"), graph.input("list_rows", np.int64, None))
        if layout.has_weighted_lists:
            weights = graph.op("Unsqueeze", graph.input("list_weights", np.float32, None), [1])
            values = deep.weighted(graph, values, weights)
        sums = _list_sums(graph, values, "list", np.zeros((1, dimensions)))
        stops, starts = (
            graph.op("Slice", "list_offsets", [1], [_END]),
            graph.op("Slice", "list_offsets", [0], [-1]),
        )
        lengths = graph.op("Unsqueeze", graph.cast(graph.op("Sub", stops, starts), np.float64), [1])
        means = deep.from_mean(graph, graph.op("Div", sums, lengths))
        by_list = graph.op("Reshape", means, [len(layout.lists), -1, dimensions])
        parts.append(graph.op("Flatten", graph.op("Transpose", by_list, perm=[1, 0, 2])))
    if layout.dense:
        parts.append(deep.from_dense(graph, _dense(graph, layout)))
    if layout.statistics:
        parts.append(deep.from_dense(graph, _statistics(graph, layout)))
    if not parts:
        return _for_each_row(graph, layout, deep.empty_half(side))
    return deep.half(graph, side, graph.side_by_side(parts))
