"""A small way to write ONNX graphs by hand."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from widerank_core.column import Array
from widerank_core.model.graphs import TABLES

# Pinned, so that a newer onnx package cannot write what the serving runtime does not read.
_IR_VERSION = 10
_OPSETS = {"": 21, "com.microsoft": 1}
_PAGE = 65_536


def write_tables(folder: Path, tables: dict[str, Array | None]) -> dict[str, TensorProto]:
    """Store the tables once, outside the graphs: a protobuf holds only 2 GB, and the graphs share them."""
    tensors = {}
    (folder / TABLES).unlink(missing_ok=True)  # Not overwritten: earlier graphs may still have it mapped.
    with (folder / TABLES).open("wb") as file:
        for name, table in tables.items():
            if table is not None:
                file.write(bytes(-file.tell() % _PAGE))
                tensor = tensors[name] = TensorProto(
                    name=name,
                    dims=table.shape,
                    data_type=helper.np_dtype_to_tensor_dtype(table.dtype),
                    data_location=TensorProto.EXTERNAL,
                )
                for key, value in (("location", TABLES), ("offset", file.tell()), ("length", table.nbytes)):
                    tensor.external_data.add(key=key, value=str(value))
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

    def input(self, name: str, dtype: type, *shape: int | None) -> str:
        self._inputs[name] = _value(name, dtype, shape)
        return name

    def output(self, name: str, value: str, dtype: type, *shape: int | None) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_value(name, dtype, shape))

    def table(self, name: str) -> str:
        self._constants[name] = self._tables[name]
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        result = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def cast(self, value: str, dtype: type) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def side_by_side(self, values: Sequence[str]) -> str:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=1)

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def save(self, path: Path) -> None:
        graph = helper.make_graph(
            self._nodes, path.stem, list(self._inputs.values()), self._outputs, list(self._constants.values())
        )
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        model = helper.make_model(
            graph, ir_version=_IR_VERSION, opset_imports=opsets, producer_name="widerank"
        )
        path.write_bytes(model.SerializeToString())


def _value(name: str, dtype: type, shape: Sequence[int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
