"""Labelled rows as evidence: means, and how far noise could have moved them."""

from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.hashing import MISSING_KEY, digest
from widerank_core.io.rows import GROUP, LABEL, TIME, weights_of
from widerank_core.logits import log_losses, log_odds
from widerank_training.dataset.rows.spill import FINGERPRINT, ROW, SPLIT_KEY, has_duplicates, unit_keys
from widerank_training.metrics import clustered_mean, standard_error

FEWEST_ROWS, FEWEST_OF_A_CLASS = 200, 10
STANDARD_ERRORS = 2.0
_FEWEST_GROUPS = 10
_USEFUL_GAIN = 0.01  # As a share of the base rate's loss.


@dataclass(frozen=True)
class Evidence:
    """Labelled rows. Those of one cluster, such as a user's or a row's duplicates, are not independent."""

    labels: Array
    weights: Array
    clusters: Array

    @classmethod
    def of(cls, rows: Table) -> "Evidence":
        keys = unit_keys(rows, SPLIT_KEY if has_duplicates(rows) else FINGERPRINT)
        if GROUP in rows:
            grouped = np.where(rows[GROUP].values == MISSING_KEY, keys, rows[GROUP].values)
            keys = grouped if len(np.unique(grouped)) >= _FEWEST_GROUPS else keys
        return cls(rows[LABEL].values, weights_of(rows), np.unique(keys, return_inverse=True)[1])

    def mean(self, values: Array) -> tuple[float, float]:
        """The weighted mean, and how far noise could have moved it."""
        mean, influences = clustered_mean(values, self.weights, self.clusters)
        return mean, STANDARD_ERRORS * standard_error(influences)

    @property
    def positives(self) -> int:
        return int(self.labels[self.weights > 0].sum())

    @property
    def is_enough(self) -> bool:
        rows = int(np.count_nonzero(self.weights))
        return rows >= FEWEST_ROWS and FEWEST_OF_A_CLASS <= self.positives <= rows - FEWEST_OF_A_CLASS

    def base_rate_losses(self) -> Array:
        return log_losses(self.labels, np.array(log_odds(self.mean(self.labels)[0])))

    def shows_signal(self, logits: Array) -> bool:
        gain, noise = self.mean(self.base_rate_losses() - log_losses(self.labels, logits))
        return gain > noise

    def could_hide_signal(self, logits: Array) -> bool:
        """Whether the rows are too few to rule out a gain that is worth having."""
        if not self.is_enough:
            return True
        gain, noise = self.mean(self.base_rate_losses() - log_losses(self.labels, logits))
        return gain + noise > _USEFUL_GAIN * self.mean(self.base_rate_losses())[0]


def digest_of_rows(rows: Table) -> str:
    """By their places in the log, their times and their labels, so that other features do not change it."""
    columns = [rows[name].values.astype(np.float64) for name in (ROW, TIME, LABEL) if name in rows]
    return digest(np.array(columns)[:, np.lexsort(columns)].tobytes())
