"""Measures of a click model's quality. All of them honour row weights; one that is undefined is None."""

import math
from statistics import NormalDist

import numpy as np

from widerank_core.column import Array
from widerank_core.hashing import MISSING_KEY
from widerank_core.logits import log_losses, log_odds, sigmoid

Metrics = dict[str, float | int | None]
# Two runs on the same data differ by about this share of the loss, which a large log would call significant.
RETRAINING_NOISE = 0.002
Z_95 = NormalDist().inv_cdf(0.975)


def clustered_mean(values: Array, weights: Array, clusters: Array) -> tuple[float, Array]:
    """The weighted mean, and each cluster's influence on it."""
    mean = float(np.average(values, weights=weights))
    return mean, np.bincount(clusters, weights * (values - mean)) / weights.sum()


def standard_error(influences: Array) -> float:
    """From the influences of independent clusters."""
    return math.sqrt(influences @ influences * len(influences) / max(len(influences) - 1, 1))


def _tied_runs(labels: Array, scores: Array, weights: Array, groups: Array) -> tuple[Array, Array, Array]:
    """For each run of equal scores within a group, best first: its group, positive and negative weight."""
    order = np.arange(len(scores)) if (scores[:-1] >= scores[1:]).all() else (-scores).argsort()
    if most := groups.max():  # Short integers are sorted by radix.
        order = order[groups[order].astype(np.min_scalar_type(most)).argsort(kind="stable")]
    scores = scores[order]
    groups = groups[order]
    starts = np.flatnonzero(np.append(True, (scores[1:] != scores[:-1]) | (groups[1:] != groups[:-1])))
    positive, negative = (np.add.reduceat((weights * side)[order], starts) for side in (labels, 1 - labels))
    return groups[starts], positive, negative


def _before_in_group(amounts: Array, groups: Array) -> Array:
    """The sum of the earlier amounts of the same group. Groups are sorted."""
    before: Array = amounts.cumsum() - amounts
    is_first = np.append(True, groups[1:] != groups[:-1])
    before -= before[is_first][is_first.cumsum() - 1]
    return before


def aucs_by_group(labels: Array, scores: Array, weights: Array, groups: Array) -> Array:
    """By group; NaN where it has one class. A tie counts half."""
    groups, positive, negative = _tied_runs(labels, scores, weights, groups)
    right = np.bincount(groups, negative * (_before_in_group(positive, groups) + positive / 2))
    pairs = np.bincount(groups, positive) * np.bincount(groups, negative)
    aucs: Array = right / np.where(pairs > 0, pairs, np.nan)
    return aucs


def auc(labels: Array, scores: Array, weights: Array | None = None) -> float | None:
    weights = np.ones(len(labels)) if weights is None else weights
    value = float(aucs_by_group(labels, scores, weights, np.zeros(len(labels), np.int32))[0])
    return None if np.isnan(value) else value


def curve_counts(labels: Array, scores: Array, weights: Array) -> tuple[Array, Array]:
    """The positive and the negative weight at or above each distinct score, from the best down."""
    _, positive, negative = _tied_runs(labels, scores, weights, np.zeros(len(labels), np.int32))
    return positive.cumsum(), negative.cumsum()


def average_precision(labels: Array, scores: Array, weights: Array) -> float | None:
    positive, negative = curve_counts(labels, scores, weights)
    if not positive[-1]:
        return None
    return float(
        np.diff(positive, prepend=0) @ (positive / np.maximum(positive + negative, 1e-300)) / positive[-1]
    )


def ndcgs_by_group(labels: Array, scores: Array, groups: Array) -> Array:
    """By group, over its whole list; NaN where it has no click. Tied rows share their discounts."""
    groups, positive, negative = _tied_runs(labels, scores, np.ones(len(labels)), groups)
    sizes = (positive + negative).astype(np.int64)
    discounts = np.append(0, (1 / np.log2(np.arange(len(labels)) + 2)).cumsum())
    ranks = _before_in_group(sizes, groups)
    gained = np.bincount(groups, positive / sizes * (discounts[ranks + sizes] - discounts[ranks]))
    ideal = discounts[np.bincount(groups, positive).astype(np.int64)]
    ndcgs: Array = gained / np.where(ideal > 0, ideal, np.nan)
    return ndcgs


def group_metrics(labels: Array, scores: Array, weights: Array, keys: Array) -> Metrics:
    """`group_auc` is over the `groups` that have both classes, each weighed by its rows.

    `ndcg` is the plain mean over the groups that have a click.
    """
    known = keys != MISSING_KEY
    if not known.any():
        return {"groups": 0, "group_auc": None, "ndcg": None}
    labels = labels[known]
    scores = scores[known]
    weights = weights[known]
    groups = np.unique(keys[known], return_inverse=True)[1]
    aucs = aucs_by_group(labels, scores, weights, groups)
    ndcgs = ndcgs_by_group(labels, scores, groups)
    sizes = np.bincount(groups, weights)
    mixed = ~np.isnan(aucs)
    return {
        "groups": int(mixed.sum()),
        "group_auc": float(np.average(aucs[mixed], weights=sizes[mixed])) if mixed.any() else None,
        "ndcg": float(np.nanmean(ndcgs)) if labels.any() else None,
    }


def shift_to_click_rate(logits: Array, labels: Array, weights: Array) -> float:
    """What to add to the logits so that the mean score is the click rate."""
    total = weights.sum(dtype=np.float64) + 1e-12
    shift = 0.0
    for _ in range(20):
        rate, mean = np.clip(
            [weights @ labels / total, weights @ sigmoid(logits + shift) / total], 1e-9, 1 - 1e-9
        )
        shift += (step := log_odds(rate) - log_odds(mean))
        if abs(step) < 1e-4:
            break
    return shift


def logistic_fit(
    values: Array, offsets: Array, labels: Array, weights: Array, penalties: Array
) -> tuple[float, float]:
    """The a and b that make `offsets + a + b * values` the likeliest logits, under L2 penalties."""
    inputs = np.stack([np.ones(len(values)), values])
    found = np.zeros(2)

    def loss(at: Array) -> float:
        return float(weights @ log_losses(labels, offsets + at @ inputs) + penalties @ at**2 / 2)

    for _ in range(30):
        scores = sigmoid(offsets + found @ inputs)
        hessian = (inputs * (weights * scores * (1 - scores))) @ inputs.T + np.diag(penalties)
        step = np.linalg.solve(hessian, inputs @ (weights * (labels - scores)) - penalties * found)
        while np.abs(step).max() > 0.1 and loss(found + step) > loss(found):
            step /= 2
        found += step
        if np.abs(step).max() < 1e-3:  # Newton's next step would be about its square.
            break
    return float(found[0]), float(found[1])


def calibration_slope(labels: Array, logits: Array, weights: Array) -> float | None:
    """Of the true log odds against the model's. Below 1, its scores are too extreme."""
    if not (0 < weights @ labels < weights.sum() and np.ptp(logits) > 1e-6):
        return None
    return (
        1
        + logistic_fit(logits - logits.mean(), logits, labels, weights / weights.mean(), np.full(2, 1e-6))[1]
    )


def score_bins(labels: Array, scores: Array, weights: Array) -> tuple[Array, Array, Array]:
    """For each tenth of the rows by score: its share of the weight, its mean score and its click rate."""
    order = scores.argsort()
    tenths = weights[order].cumsum().searchsorted(weights.sum() * np.arange(1, 10) / 10)
    bins = scores[order[tenths]].searchsorted(scores)  # Equal scores share a bin.
    sizes, expected, clicks = (np.bincount(bins, weights * values) for values in (1, scores, labels))
    used = sizes > 0
    return sizes[used] / sizes.sum(), expected[used] / sizes[used], clicks[used] / sizes[used]


def measure(
    labels: Array, logits: Array, weights: Array, groups: Array | None = None, as_shown: Array | None = None
) -> Metrics:
    """`as_shown` are the logits at the rows' positions, for the log loss and the calibration alone."""
    order = (-logits).argsort()  # Once, for all the metrics that rank.
    labels = labels[order]
    weights = weights[order]
    scores = sigmoid(logits[order])
    as_shown = (logits if as_shown is None else as_shown)[order]
    probabilities = sigmoid(as_shown)
    rate, mean_score = (float(np.average(values, weights=weights)) for values in (labels, probabilities))
    loss = float(np.average(log_losses(labels, as_shown), weights=weights))
    entropy = float(log_losses(np.array(rate), np.array(log_odds(rate)))) if 0 < rate < 1 else None
    shares, bin_scores, bin_rates = score_bins(labels, probabilities, weights)
    metrics: Metrics = {
        "rows": len(labels),
        "auc": auc(labels, scores, weights),
        "log_loss": loss,
        "calibration": mean_score / rate if rate else None,
        "calibration_slope": calibration_slope(labels, as_shown, weights),
        "ece": float(shares @ np.abs(bin_scores - bin_rates)),
        "normalized_entropy": loss / entropy if entropy else None,
        "pr_auc": average_precision(labels, scores, weights),
        "accuracy": float(np.average((scores > 0.5) == (labels == 1), weights=weights)),
        "click_rate": rate,
        "mean_score": mean_score,
    }
    return metrics if groups is None else metrics | group_metrics(labels, scores, weights, groups[order])
