"""Measuring a model on labelled rows, for `evaluate`, the gate and the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.io.rows import GROUP, LABEL, POSITION, SAMPLING_WEIGHT, weights_of
from widerank_core.logits import log_losses, position_slots
from widerank_training.metrics import Metrics, measure


@dataclass(frozen=True)
class Evaluator:
    """Scores each row at the position where it was shown."""

    first_place_logits: Callable[[Table], Array]
    position_logits: Sequence[float] = ()

    def logits(self, rows: Table) -> Array:
        logits = self.first_place_logits(rows)
        if self.position_logits and POSITION in rows:
            logits += np.array(self.position_logits)[position_slots(rows[POSITION].values)]
        return logits

    def loss(self, rows: Table) -> float:
        return float(np.average(log_losses(rows[LABEL].values, self.logits(rows)), weights=weights_of(rows)))


def measure_rows(rows: Table, logits: Array) -> Metrics:
    metrics = measure(
        rows[LABEL].values, logits, weights_of(rows), rows[GROUP].values if GROUP in rows else None
    )
    if SAMPLING_WEIGHT in rows and GROUP in rows:  # NDCG has no weights to undo the downsampling.
        metrics["ndcg"] = None
    return metrics
