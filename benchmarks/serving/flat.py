"""The baselines' model: a float32 version's weights as one flat graph, in which each row has all features."""

import numpy as np
import onnx
from onnx import numpy_helper

from widerank_core.column import take_rows
from widerank_core.features.encoder import Encoder
from widerank_core.features.target_statistics import CountTable
from widerank_core.features.vocabulary import in_memory
from widerank_core.sections import SIDES
from widerank_export.builder import Builder


def _read(path):
    graph = onnx.load(path).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return arrays, [
        [arrays[name] for name in node.input if name in arrays]
        for node in graph.node
        if node.op_type == "Gemm"
    ]


def write_flat_graph(bundle, path):
    """Its inputs are `rows`, `numbers`, `list0`, `list1` and `crosses`, and its output is `score`."""
    layout, dimensions = bundle.manifest.layout, bundle.manifest.spec.model.embedding_dim
    (tables, [(context_kernel, bias)]), (_, [(item_kernel,)]), (_, upper) = (
        _read(bundle.folder / f"{name}.onnx") for name in (*SIDES, "pair")
    )
    sides = np.array([part.source.side for part in layout.deep_inputs(dimensions)])
    kernel = np.empty((len(sides), len(bias)), np.float32)
    kernel[sides == "context"], kernel[sides == "item"] = context_kernel, item_kernel
    if "pair" in sides:
        kernel[sides == "pair"] = upper.pop(0)[0]
    linear = tables["wide"][[*(index for _, index in layout.linear_terms), *layout.statistic_rows], None]

    graph = Builder({name: numpy_helper.from_array(tables[name], name) for name in ("wide", "embeddings")})
    ids = [graph.input(name, np.int64, None, None) for name in ("rows", "list0", "list1", "crosses")]
    singles, *lists = (graph.op("Gather", graph.table("embeddings"), name) for name in ids[:3])
    means = [graph.op("ReduceMean", values, [1], keepdims=0) for values in lists]
    numbers = graph.input("numbers", np.float32, None, None)
    values = graph.side_by_side([graph.op("Flatten", singles), *means, numbers])
    for weights in [(kernel, bias), *upper[:-1]]:
        values = graph.op("Relu", graph.op("Gemm", values, *weights))
    deep = graph.op("Gemm", values, upper[-1][0][:1].T, upper[-1][1] + np.float32(bundle.manifest.bias))
    wide = graph.op("ReduceSum", graph.op("Gather", graph.table("wide"), graph.side_by_side(ids)), [1])
    graph.output(
        "score",
        graph.op("Sigmoid", graph.op("Sum", wide, graph.op("MatMul", numbers, linear), deep)),
        np.float32,
        None,
        1,
    )
    onnx.save(graph.model("flat"), path)


def encoded_rows(bundle, requests):
    """A function from a context and items to the flat graph's inputs."""
    spec, encoder = bundle.manifest.spec, Encoder(bundle.manifest.layout, CountTable.load(bundle.folder))
    vocabularies = in_memory(bundle.vocabulary_tables())
    catalog = {name: f.parse([row[name] for row in requests.items]) for name, f in spec.item.items()}

    def inputs(context, items):
        shared = {name: feature.parse([context[name]]) for name, feature in spec.context.items()}
        encoded = encoder(take_rows(shared, items * 0) | take_rows(catalog, items), vocabularies)
        return {
            "rows": encoded.indices,
            "numbers": np.hstack([encoded.dense, encoded.statistics]),
            "crosses": np.hstack([column.values.reshape(len(items), -1) for column in encoded.crosses]),
        } | {f"list{n}": column.values.reshape(len(items), -1) for n, column in enumerate(encoded.lists)}

    return inputs
