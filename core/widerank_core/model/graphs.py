"""Running a version's three ONNX graphs in onnxruntime.

The first layer is linear, so it splits into a context half and an item half:

    context.onnx   the context's indices -> half, wide                    once per request
    item.onnx      an item's indices     -> half, wide                    cached
    pair.onnx      both, with mixed crosses and statistics -> logit       per candidate

Lists go in flat, with the offsets of their rows. The graphs are stored, so their tensors' names are fixed.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.features.encoder import Encoded
from widerank_core.files import LARGE_FILE_BYTES
from widerank_core.sections import SIDES, Side

# The wheels upload telemetry unless this is set before the first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

TABLES = "tables.bin"  # The graphs' external data.
Arrays = dict[str, Array]


class SideOutputs(NamedTuple):
    """What depends on one side alone. A part that the model does not have is 0 wide."""

    half: Array  # [n, width]: this side's share of the first layer.
    wide: Array  # [n, parts]: a logit for each field and cross.


class PairOutputs(NamedTuple):
    logit: Array  # [n]
    deep: Array  # [n]: the deep part's share of it.
    wide: Array  # [n, crosses]


class Session:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        # Large tables are mapped, so that workers share them. Small ones are read, and then need no file.
        if 0 < (size := (path.parent / TABLES).stat().st_size) <= LARGE_FILE_BYTES:
            tables = (path.parent / TABLES).read_bytes()
            options.add_external_initializers_from_files_in_memory([TABLES], [tables], [size])
        # Callers split large requests themselves. The default is a spinning thread per host core.
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # It keeps a plan for every input shape ever seen.
        self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._outputs = [node.name for node in self._session.get_outputs()]

    def run(self, offered: dict[str, Any]) -> Arrays:
        """Feed those of the offered arrays that the graph takes."""
        results = self._session.run(self._outputs, {name: offered[name] for name in self._inputs})
        return dict(zip(self._outputs, results, strict=True))


def side_inputs(encoded: Encoded) -> Arrays:
    inputs = {"rows": encoded.indices, "quantiles": encoded.dense, "statistics": encoded.statistics}
    return inputs | _flat("list", encoded.lists) | _flat("cross", encoded.crosses)


def _flat(name: str, columns: Sequence[Column]) -> Arrays:
    """Several columns of lists end to end, as the graphs take them."""
    if not columns:
        return {}
    joined = Column.concat(columns)
    offsets = np.arange(len(joined) + 1) if joined.offsets is None else joined.offsets
    flat = {f"{name}_rows": joined.values, f"{name}_offsets": offsets}
    return flat if joined.weights is None else flat | {f"{name}_weights": joined.weights}


class Sessions:
    def __init__(self, folder: Path) -> None:
        self._sides = {side: Session(folder / f"{side}.onnx") for side in SIDES}
        self._pair = Session(folder / "pair.onnx")

    def side(self, side: Side, encoded: Encoded) -> SideOutputs:
        outputs, absent = self._sides[side].run(side_inputs(encoded)), encoded.dense[:, :0]
        return SideOutputs(outputs.get(f"{side}_half", absent), outputs.get(f"{side}_wide", absent))

    def pair(
        self, context: SideOutputs, items: SideOutputs, crosses: Sequence[Column], statistics: Array
    ) -> PairOutputs:
        """The context has one row, or one for each item."""
        halves = {"context_half": context.half, "item_half": items.half}
        wides = {"context_wide": context.wide, "item_wide": items.wide}
        outputs = self._pair.run(halves | wides | {"statistics": statistics} | _flat("cross", crosses))
        deep = outputs["deep"] if "deep" in outputs else np.zeros_like(outputs["logit"])
        return PairOutputs(outputs["logit"], deep, outputs.get("pair_wide", items.wide[:, :0]))
