"""Calibration, by Platt scaling: a score is sigmoid(scale * logit + shift)."""

from typing import NamedTuple

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.io.rows import LABEL, TIME, weights_of
from widerank_core.logits import sigmoid
from widerank_training.metrics import logistic_fit

# How far a model's slope and its mean logit tend to be off. Few validation rows then move neither much.
_SCALE_DEVIATION, _SHIFT_DEVIATION = 0.1, 0.03
_LOWEST_SCALE = 0.1
_STRETCHES = 20


class Calibration(NamedTuple):
    scale: float
    shift: float


def fit_calibration(logits: Array, rows: Table) -> Calibration:
    """On rows that the model has not trained on, where overfitting shows as a slope below 1."""
    labels, scores, weights = rows[LABEL].values, sigmoid(logits), weights_of(rows)
    weights = weights * weights.sum() / (weights @ weights)  # They now sum to the effective number of rows.
    # Scaling about this logit leaves the mean score as it is.
    centred = logits - (pivot := float(np.average(logits, weights=weights * scores * (1 - scores) + 1e-300)))
    penalties = np.array([_SHIFT_DEVIATION, _SCALE_DEVIATION]) ** -2
    if TIME in rows:
        residuals = weights * (labels - scores)
        penalties *= [_dependence(terms, rows[TIME].values) for terms in (residuals, residuals * centred)]
    shift, stretch = logistic_fit(centred, logits, labels, weights, penalties)
    return Calibration(max(1 + stretch, _LOWEST_SCALE), shift - max(stretch, _LOWEST_SCALE - 1) * pivot)


def _dependence(terms: Array, times: Array) -> float:
    """How many rows count as one, by the spread of sums over stretches of time. A visit's rows are alike."""
    stretches = np.array_split((terms - terms.mean())[times.argsort(kind="stable")], _STRETCHES)
    return max(1.0, sum(part.sum() ** 2 for part in stretches) / (terms.var() * len(terms) + 1e-300))
