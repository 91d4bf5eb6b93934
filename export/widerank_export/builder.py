"""A small way to write ONNX graphs by hand."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from widerank_core.column import Array
from widerank_core.model.graphs import LABEL_ONLY, OUTCOMES, SCORE, TABLES

# Pinned, so that a newer onnx package cannot write what the serving runtime does not read.
_IR_VERSION = 10
_OPSET = 21
_PAGE = 65_536


def write_tables(folder: Path, tables: dict[str, Array]) -> dict[str, TensorProto]:
    """Store the tables once, outside the graphs: a protobuf holds only 2 GB, and the graphs share them."""
    tensors = {}
    (folder / TABLES).unlink(missing_ok=True)  # Not overwritten: earlier graphs may still have it mapped.
    with (folder / TABLES).open("wb") as file:
        for name, table in tables.items():
            file.write(bytes(-file.tell() % _PAGE))
            tensors[name] = TensorProto(
                name=name,
                dims=table.shape,
                data_type=helper.np_dtype_to_tensor_dtype(table.dtype),
                data_location=TensorProto.EXTERNAL,
            )
            for key, value in (("location", TABLES), ("offset", file.tell()), ("length", table.nbytes)):
                tensors[name].external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(table).data)
    return tensors


class Builder:
    """Values are named by strings. An array or a list given to `op` becomes a constant."""

    def __init__(self, tables: dict[str, TensorProto]) -> None:
        self._tables = tables
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, TensorProto] = {}
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._outputs: list[onnx.ValueInfoProto] = []
        self._metadata: dict[str, str] = {}

    def input(self, name: str, dtype: type, *shape: int | None) -> str:
        self._inputs[name] = _value(name, dtype, shape)
        return name

    def output(self, name: str, value: str, dtype: type, *shape: int | None) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_value(name, dtype, shape))

    def output_label(self, logits: str) -> None:
        """The logits of the spec's label, declared as the graph's one outcome."""
        self.output(LABEL_ONLY[SCORE], logits, np.float32, None)
        self._metadata[OUTCOMES] = json.dumps(LABEL_ONLY)

    def table(self, name: str) -> str:
        self._constants[name] = self._tables[name]
        return name

    def op(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        result = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [result], name or result, **attributes))
        return result

    def cast(self, value: str, dtype: type) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def side_by_side(self, values: Sequence[str]) -> str:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=1)

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def model(self, name: str) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes, name, list(self._inputs.values()), self._outputs, list(self._constants.values())
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(
            graph, ir_version=_IR_VERSION, opset_imports=opsets, producer_name="widerank"
        )
        helper.set_model_props(model, self._metadata)
        return model


def _value(name: str, dtype: type, shape: Sequence[int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
