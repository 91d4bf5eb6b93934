"""Running the graphs on parts of a request: parts that stay in the CPU's cache, on several threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import numpy as np

from widerank_core.model.graphs import PairOutputs, SideOutputs

Outputs = TypeVar("Outputs", SideOutputs, PairOutputs)

_PART_ROWS = 1024
_PART_VALUES = 65_536  # onnxruntime keeps the memory that its largest call has needed.
# With fewer multiplications than this, handing a part to another thread costs more than it saves.
_WORTH_A_THREAD = 10_000_000


class ParallelRunner:
    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._helpers = ThreadPoolExecutor(threads - 1, "score-part") if threads > 1 else None

    def run(
        self, work: Callable[[int, int], Outputs], rows: int, cost_per_row: int, row_values: float
    ) -> Outputs:
        """`work(start, stop)` for even parts of the rows, joined.

        A row has about `row_values` list values.
        """
        threads = max(1, min(self._threads, rows * cost_per_row // _WORTH_A_THREAD, rows // 16))
        part_rows = max(1, min(_PART_ROWS, int(_PART_VALUES / max(row_values, 1))))
        each = -(-rows // (threads * part_rows))
        count = threads * each
        if count == 1:
            return work(0, rows)

        def share(thread: int) -> list[Outputs]:
            bounds = [rows * n // count for n in range(thread * each, (thread + 1) * each + 1)]
            return [work(start, stop) for start, stop in pairwise(bounds) if start < stop]

        others = [self._helpers.submit(share, thread) for thread in range(1, threads) if self._helpers]
        results = share(0) + [result for other in others for result in other.result()]
        return type(results[0])(*map(np.concatenate, zip(*results, strict=True)))
