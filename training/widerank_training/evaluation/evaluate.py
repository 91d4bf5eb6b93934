"""Measuring a model on labelled rows, for `evaluate`, the gate and the report.

Ranking metrics are those of the scores as served. A row's position is the old ranker's opinion of it, and
would flatter them. Log loss and calibration ask how likely the click was, so they do use the position.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.io.rows import GROUP, LABEL, POSITION, SAMPLING_WEIGHT, weights_of
from widerank_core.logits import log_losses, position_slots, sigmoid
from widerank_training.metrics import Metrics, measure, shift_to_click_rate


@dataclass(frozen=True)
class Logits:
    served: Array
    by_position: Array | None = None  # What each row's logged position adds.

    @property
    def as_shown(self) -> Array:
        return self.served if self.by_position is None else self.served + self.by_position

    def take(self, rows: Array) -> "Logits":
        return Logits(self.served[rows], None if self.by_position is None else self.by_position[rows])

    def loss(self, rows: Table) -> float:
        return float(np.average(log_losses(rows[LABEL].values, self.as_shown), weights=weights_of(rows)))


@dataclass(frozen=True)
class Evaluator:
    served_logits: Callable[[Table], Array]
    position_logits: Sequence[float] = ()

    def logits(self, rows: Table) -> Logits:
        if not (self.position_logits and POSITION in rows):
            return Logits(self.served_logits(rows))
        by_position = np.array(self.position_logits)[position_slots(rows[POSITION].values)]
        return Logits(self.served_logits(rows), by_position)

    def loss(self, rows: Table) -> float:
        return self.logits(rows).loss(rows)


def on_equal_terms(rows: Table, first: Logits, second: Logits) -> tuple[Logits, Logits]:
    """Where only one side knows what the position adds, the other may use that too."""
    return _borrowing(rows, first, second.by_position), _borrowing(rows, second, first.by_position)


def _borrowing(rows: Table, logits: Logits, by_position: Array | None) -> Logits:
    """Its scores may be for the first place, or for the average one, or hold the position already."""
    if logits.by_position is not None or by_position is None:
        return logits
    to_same_mean = shift_to_click_rate(logits.served + by_position, sigmoid(logits.served), weights_of(rows))
    readings = (Logits(logits.served, added) for added in (by_position, by_position + to_same_mean, None))
    return min(readings, key=lambda reading: reading.loss(rows))


def measure_rows(rows: Table, logits: Logits) -> Metrics:
    groups = rows[GROUP].values if GROUP in rows else None
    metrics = measure(rows[LABEL].values, logits.served, weights_of(rows), groups, logits.as_shown)
    if SAMPLING_WEIGHT in rows and GROUP in rows:  # NDCG has no weights to undo the downsampling.
        metrics["ndcg"] = None
    if logits.by_position is not None:
        metrics["loss_uses_position"] = True
    return metrics
