"""Running a graph on parts of its rows: parts that stay in the CPU's cache, on several threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from widerank_core.model.graphs import Arrays

_PART_ROWS = 1024
_PART_TERMS = 65_536  # Also because onnxruntime keeps the memory that its largest call has needed.
# With fewer multiplications than this, handing a part to another thread costs more than it saves.
_WORTH_A_THREAD = 10_000_000
_FEWEST_ROWS_PER_THREAD = 16


class ParallelRunner:
    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._helpers = ThreadPoolExecutor(threads - 1, "score-part") if threads > 1 else None

    def run(self, work: Callable[[int, int], Arrays], rows: int, row_cost: int, terms: int) -> Arrays:
        """`work(start, stop)` for even parts of the rows, joined.

        A row takes `row_cost` multiplications, and all of them have so many cross `terms`.
        """
        worth = min(rows * row_cost // _WORTH_A_THREAD, rows // _FEWEST_ROWS_PER_THREAD)
        threads = max(1, min(self._threads, worth))
        if threads == 1 and rows <= _PART_ROWS and terms <= _PART_TERMS:
            return work(0, rows)
        each = int(np.ceil(max(rows / _PART_ROWS, terms / _PART_TERMS) / threads))

        def share(thread: int) -> list[Arrays]:
            bounds = [rows * n // (threads * each) for n in range(thread * each, (thread + 1) * each + 1)]
            return [work(start, stop) for start, stop in pairwise(bounds) if start < stop]

        others = [self._helpers.submit(share, thread) for thread in range(1, threads) if self._helpers]
        results = share(0) + [result for other in others for result in other.result()]
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
