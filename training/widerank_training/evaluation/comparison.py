"""Two scorings of the same rows: the difference in each metric, with a paired 95% interval.

Each metric is a mean, or close to one, so its variance follows from each row's influence on it (for AUC,
DeLong's placement values). Influences are summed within a `group`, whose rows are not independent.
"""

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.hashing import MISSING_KEY
from widerank_core.io.rows import GROUP, LABEL, SAMPLING_WEIGHT, weights_of
from widerank_core.logits import log_losses
from widerank_core.store.bundle import Difference
from widerank_training.evaluation.evaluate import Logits
from widerank_training.metrics import Z_95, aucs_by_group, clustered_mean, ndcgs_by_group, standard_error

_FEWEST_CLUSTERS = 5
_ROUNDING = 1e-6  # Scores that were written to a file and read back differ by less.


def differences(
    rows: Table, logits: Logits, other: Logits, has_probabilities: bool = True
) -> dict[str, Difference]:
    """Of `logits` less `other`, by metric. Without `has_probabilities`, `other` only ranks."""
    labels = rows[LABEL].values
    weights = weights_of(rows)
    groups = rows[GROUP].values if GROUP in rows else np.full(len(labels), MISSING_KEY)
    known = groups != MISSING_KEY
    clusters = np.arange(len(labels))
    clusters[known] = len(labels) + (numbers := np.unique(groups[known], return_inverse=True)[1])
    clusters = np.unique(clusters, return_inverse=True)[1]
    found = {}
    if all((weights * side).any() for side in (labels, 1 - labels)):
        gains = _placements(labels, logits.served, weights) - _placements(labels, other.served, weights)
        shares = weights / np.where(labels == 1, weights @ labels, weights @ (1 - labels))
        gain = float((shares * labels) @ gains)
        found["auc"] = _difference(gain, np.bincount(clusters, shares * (gains - gain)))
    if has_probabilities:
        harms = log_losses(labels, logits.as_shown) - log_losses(labels, other.as_shown)
        found["log_loss"] = _difference(*clustered_mean(harms, weights, clusters))
    if known.any():
        labels = labels[known]
        weights = weights[known]
        both = logits.served[known], other.served[known]
        by_group = {"group_auc": np.subtract(*(aucs_by_group(labels, of, weights, numbers) for of in both))}
        if SAMPLING_WEIGHT not in rows:
            by_group["ndcg"] = np.subtract(*(ndcgs_by_group(labels, of, numbers) for of in both))
        for name, values in by_group.items():
            if len(used := np.flatnonzero(~np.isnan(values))):
                sizes = np.bincount(numbers, weights)[used] if name == "group_auc" else np.ones(len(used))
                found[name] = _difference(*clustered_mean(values[used], sizes, np.arange(len(used))))
    return found


def _placements(labels: Array, scores: Array, weights: Array) -> Array:
    """For each row, the share of the other class that is ranked rightly against it. A tie counts half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    positive, negative = (
        np.bincount(ranks, weights * side) / (weights @ side) for side in (labels, 1 - labels)
    )
    below = negative.cumsum() - negative / 2
    above = 1 - positive.cumsum() + positive / 2
    placements: Array = np.where(labels == 1, below[ranks], above[ranks])
    return placements


def _difference(value: float, influences: Array) -> Difference:
    """`influences` has one for each cluster."""
    if (count := len(influences)) < _FEWEST_CLUSTERS:
        return Difference(value=value, interval=None)
    # Student's t, by the first terms of its expansion around the normal quantile.
    z = Z_95
    freedom = count - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    margin = max(t * standard_error(influences), _ROUNDING)
    return Difference(value=value, interval=(value - margin, value + margin))
