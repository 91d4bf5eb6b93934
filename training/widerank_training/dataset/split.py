"""Which rows are held out: the latest tenth by time, or else a tenth by fingerprint."""

from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.hashing import uniform
from widerank_core.io.rows import TIME
from widerank_training.dataset.spill import FINGERPRINT, Spill, concat_shuffled, sampled

HELD_OUT_SHARE = 0.1
_ROWS_TO_PLACE_THE_CUT = 1_000_000


@dataclass(frozen=True)
class Split:
    """Rows from (`time`, `draw`) on are held out. The draw breaks ties, so equal times split at random."""

    time: float = np.inf
    draw: float = 1.0

    @classmethod
    def find(cls, spill: Spill) -> "Split":
        share = min(1.0, _ROWS_TO_PLACE_THE_CUT / spill.rows)
        times, draws = _order_keys(concat_shuffled(sampled(table, share) for table in spill.tables([TIME])))
        if np.isinf(times).all():  # A fixed cut keeps each row on its side as the log grows.
            return cls(-np.inf, min(1 - HELD_OUT_SHARE, float(draws.max())))
        first = np.lexsort((draws, times))[-max(1, round(len(times) * HELD_OUT_SHARE))]
        return cls(float(times[first]), float(draws[first]))

    def holds_out(self, table: Table) -> Array:
        times, draws = _order_keys(table)
        held: Array = (times > self.time) | ((times == self.time) & (draws >= self.draw))
        return held


def _order_keys(table: Table) -> tuple[Array, Array]:
    """A row without a time counts as the oldest."""
    draws = uniform(table[FINGERPRINT].values, "split")
    return np.fmax(table[TIME].values if TIME in table else np.full(len(draws), np.nan), -np.inf), draws
