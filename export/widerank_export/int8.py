"""Quantisation: the deep part in 8-bit integers, with static scales from training rows.

onnxruntime's quantiser turns each layer but the last into integer arithmetic, row by row. So a score is the
same in any batch, cached or not. The embedding table is rounded here, as the graphs share it.
"""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from widerank_core.column import Array
from widerank_core.features.layout import Layout
from widerank_core.model.graphs import Arrays
from widerank_core.weights import Layer, Weights
from widerank_export.layers import LARGEST_STEP, OUTPUT_LAYER

# Only now, as `widerank_core.model.graphs` turns onnxruntime's telemetry off before its first import.
# isort: split
from onnxruntime import quantization


def with_int8_table(layout: Layout, weights: Weights[Array]) -> Weights[Array]:
    """Each field's embeddings are stretched to fill 8 bits, and the first layer undoes that."""
    assert weights.embeddings is not None
    table = np.empty(weights.embeddings.shape, np.int8)
    ranges = {}
    for field in layout.fields:
        rows = slice(field.offset, field.offset + field.size)
        ranges[field.offset] = float(np.abs(weights.embeddings[rows]).max()) or 1.0
        table[rows] = np.rint(weights.embeddings[rows] * (LARGEST_STEP / ranges[field.offset]))
    inputs = layout.deep_inputs(weights.embeddings.shape[1])
    scales = np.array([1 if part.is_dense else ranges[part.source.offset] for part in inputs], np.float32)
    first, *upper = weights.layers
    return weights._replace(
        embeddings=table, layers=(Layer(first.kernel * scales[:, None], first.bias), *upper)
    )


class _Sample(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Arrays) -> None:
        self._batches = iter([inputs])

    def get_next(self) -> Arrays | None:
        return next(self._batches, None)


def quantised(model: onnx.ModelProto, sample: Arrays) -> onnx.ModelProto:
    """`sample` has the graph's inputs and its tables, by name."""
    if not any(node.op_type == "Gemm" and node.name != OUTPUT_LAYER for node in model.graph.node):
        return model
    # The quantiser would copy the tables into each graph, so for now they are inputs.
    tables = [tensor for tensor in model.graph.initializer if tensor.external_data]
    for table in tables:
        model.graph.initializer.remove(table)
        model.graph.input.append(helper.make_tensor_value_info(table.name, table.data_type, table.dims))
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        disabled = logging.root.manager.disable
        logging.disable(logging.WARNING)  # It advises a pre-processing that these graphs do not need.
        try:
            quantization.quantize_static(
                source,
                result,
                _Sample({value.name: sample[value.name] for value in model.graph.input}),
                quant_format=quantization.QuantFormat.QOperator,
                op_types_to_quantize=["Gemm", "Relu"],
                nodes_to_exclude=[OUTPUT_LAYER],
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                # Without VNNI, x86 adds pairs of products in 16 bits. 7-bit weights cannot saturate them.
                reduce_range=True,
            )
        finally:
            logging.disable(disabled)
        model = onnx.load(result)
    del model.graph.input[len(model.graph.input) - len(tables) :]
    model.graph.initializer.extend(tables)
    return model
