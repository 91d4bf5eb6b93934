"""A version's ONNX graphs, and the names of what they take and give.

The first layer is linear, so it splits into a context half and an item half:

    item.onnx      an item's inputs     -> item_half, item_wide          cached
    context.onnx   the context's inputs -> context_half, context_wide
    pair.onnx      both, with mixed crosses and statistics -> a logit for each outcome, and its parts
    request.onnx   the last two in one call, for one context and without the parts

Each graph declares its inputs, and takes those from what it is offered. The graphs are stored, so the names
are fixed. Int8 versions, and those of formats 1 and 2, have no request.onnx.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.features.encoder import Encoded
from widerank_core.files import LARGE_FILE_BYTES
from widerank_core.sections import SIDES, Side

# The wheels upload telemetry unless this is set before the first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

TABLES = "tables.bin"  # The graphs' external data.
SCORE = "score"  # The outcome that is the spec's label.
OUTCOMES = "outcomes"  # In a graph's metadata: JSON, from each outcome to the output with its logit.
LABEL_ONLY = {SCORE: "logit"}

Arrays = dict[str, Array]


class Graph:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        # Large tables are mapped, so that workers share them. Small ones are read, and then need no file.
        size = (path.parent / TABLES).stat().st_size
        if 0 < size <= LARGE_FILE_BYTES:
            tables = (path.parent / TABLES).read_bytes()
            options.add_external_initializers_from_files_in_memory([TABLES], [tables], [size])
        # Callers split large requests themselves. The default is a spinning thread per host core.
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # It keeps a plan for every input shape ever seen.
        self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self.inputs: list[str] = [node.name for node in self._session.get_inputs()]
        self.outputs: list[str] = [node.name for node in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, offered: dict[str, Any]) -> Arrays:
        inputs = {name: offered[name] for name in self.inputs}
        # The public `run` adds checks for GPUs, which slow a small call. pyproject.toml bounds the version.
        results = self._session._sess.run(self.outputs, inputs, None)
        return dict(zip(self.outputs, results, strict=True))


class Graphs:
    def __init__(self, folder: Path) -> None:
        self._sides = {side: Graph(folder / f"{side}.onnx") for side in SIDES}
        self.pair = Graph(folder / "pair.onnx")
        self.request = Graph(folder / "request.onnx") if (folder / "request.onnx").exists() else None
        declared = self.pair.metadata.get(OUTCOMES)
        self.outcomes: dict[str, str] = json.loads(declared) if declared else LABEL_ONLY

    def side(self, side: Side, encoded: Encoded) -> Arrays:
        """A part that the model does not have is 0 wide."""
        absent = dict.fromkeys([f"{side}_half", f"{side}_wide"], encoded.dense[:, :0])
        return absent | self._sides[side].run(side_inputs(encoded))


def side_inputs(encoded: Encoded) -> Arrays:
    inputs = {"rows": encoded.indices, "quantiles": encoded.dense, "statistics": encoded.statistics}
    return inputs | _flat("list", encoded.lists) | _flat("cross", encoded.crosses)


def pair_inputs(sides: Arrays, crosses: Sequence[Column], statistics: Array) -> Arrays:
    """`sides` has the outputs of both. The context's have one row, or one for each item."""
    return sides | {"statistics": statistics} | _flat("cross", crosses)


def request_inputs(
    context: Encoded, items: Arrays, grids: Sequence[Column], statistics: Array
) -> dict[str, Any]:
    """`grids` has the `cross_grid` of each mixed cross."""
    inputs: dict[str, Any] = items | {
        "rows": context.indices[0],
        "quantiles": context.dense,
        "context_statistics": context.statistics,
        "statistics": statistics,
    }
    for number, column in enumerate(context.lists):
        inputs[f"list_{number}"] = column.values
        inputs[f"list_{number}_weights"] = column.weights
    for number, column in enumerate(context.crosses):
        inputs[f"context_cross_{number}"] = column.values
    for number, grid in enumerate(grids):
        inputs[f"cross_{number}"] = grid.values
        inputs[f"cross_{number}_offsets"] = grid.offsets
    return inputs


def _flat(name: str, columns: Sequence[Column]) -> Arrays:
    """Several columns of lists end to end, with the offsets of their rows."""
    if not columns:
        return {}
    joined = Column.concat(columns)
    offsets = np.arange(len(joined) + 1) if joined.offsets is None else joined.offsets
    flat = {f"{name}_rows": joined.values, f"{name}_offsets": offsets}
    return flat if joined.weights is None else flat | {f"{name}_weights": joined.weights}
