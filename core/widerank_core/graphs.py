"""Running a version's three ONNX graphs.

The first layer is linear, so it splits into a context half and an item half:

    context.onnx   context rows -> half, wide                      once per request
    item.onnx      item rows    -> half, wide                      cached for catalog items
    pair.onnx      both, and the rows of mixed crosses -> logit    per candidate

`wide` has one logit per feature and cross. Lists arrive flat, with the offsets of their rows.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.crosses import cross_rows
from widerank_core.encoding import Encoded
from widerank_core.files import LARGE_FILE_BYTES
from widerank_core.layout import Layout
from widerank_core.spec import SIDES, Side

# The wheels upload telemetry unless this is set before the first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

TABLES = "tables.bin"  # The graphs' external data.
Arrays = dict[str, Array]


class _Session:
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


def _flat(name: str, columns: Sequence[Column]) -> Arrays:
    """Several columns of lists end to end, as the graphs take them."""
    if not columns:
        return {}
    joined = Column.concat(columns)
    offsets = np.arange(len(joined) + 1) if joined.offsets is None else joined.offsets
    return {f"{name}_rows": joined.values, f"{name}_offsets": offsets}


class Graphs:
    def __init__(self, folder: Path, layout: Layout) -> None:
        self._sides = {side: _Session(folder / f"{side}.onnx") for side in SIDES}
        self._pair = _Session(folder / "pair.onnx")
        self.pair_crosses = layout.of_side("pair").crosses

    def side(self, side: Side, encoded: Encoded) -> Arrays:
        """All that depends on one side alone: `<side>_half` [n, width] and `<side>_wide` [n, parts]."""
        offered = {"rows": encoded.rows, "quantiles": encoded.quantiles}
        return self._sides[side].run(offered | _flat("list", encoded.lists) | _flat("cross", encoded.crosses))

    def pair(self, context: Arrays, items: Arrays, cross_keys: Table) -> Arrays:
        """`logit` [n], `deep` [n] and `pair_wide` [n, crosses]. The context has one row, or one per item."""
        crosses = [cross_rows(cross, cross_keys) for cross in self.pair_crosses]
        return self._pair.run(context | items | _flat("cross", crosses))
