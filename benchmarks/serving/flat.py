"""The baselines' model: a float32 version's weights as one flat graph, in which each row has all features."""

import numpy as np
import onnx
from onnx import numpy_helper

from widerank_core.sections import SIDES
from widerank_export.builder import Builder


def _read(path):
    graph = onnx.load(path).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return arrays, [
        [arrays[name] for name in node.input[1:]] for node in graph.node if node.op_type == "Gemm"
    ]


def write_flat_graph(bundle, path):
    """Its inputs are `rows`, `quantiles`, `list0`, `list1` and `crosses`, and its output is `score`."""
    layout, dimensions = bundle.manifest.layout, bundle.manifest.spec.model.embedding_dim
    (tables, [(context_kernel, bias)]), (_, [(item_kernel,)]), (_, upper) = (
        _read(bundle.folder / f"{name}.onnx") for name in (*SIDES, "pair")
    )
    is_context = np.array([part.source.side == "context" for part in layout.deep_inputs(dimensions)])
    kernel = np.empty((len(is_context), len(bias)), np.float32)
    kernel[is_context], kernel[~is_context] = context_kernel, item_kernel

    graph = Builder({name: numpy_helper.from_array(tables[name], name) for name in ("wide", "embeddings")})
    ids = [graph.input(name, np.int64, None, None) for name in ("rows", "list0", "list1", "crosses")]
    singles, *lists = (graph.op("Gather", graph.table("embeddings"), name) for name in ids[:3])
    means = [graph.op("ReduceMean", values, [1], keepdims=0) for values in lists]
    values = graph.side_by_side(
        [graph.op("Flatten", singles), *means, graph.input("quantiles", np.float32, None, None)]
    )
    for weights in [(kernel, bias), *upper[:-1]]:
        values = graph.op("Relu", graph.op("Gemm", values, *weights))
    deep = graph.op("Gemm", values, upper[-1][0][:, :1], upper[-1][1][:1] + np.float32(bundle.manifest.bias))
    wide = graph.op("ReduceSum", graph.op("Gather", graph.table("wide"), graph.side_by_side(ids)), [1])
    graph.output("score", graph.op("Sigmoid", graph.op("Add", wide, deep)), np.float32, None, 1)
    graph.save(path)


def flat_inputs(encoded):
    def matrix(column):
        return column.values.reshape(len(encoded), -1)

    lists = {f"list{number}": matrix(column) for number, column in enumerate(encoded.lists)}
    return {
        "rows": encoded.indices,
        "quantiles": encoded.dense,
        "crosses": np.hstack(list(map(matrix, encoded.crosses))),
    } | lists
