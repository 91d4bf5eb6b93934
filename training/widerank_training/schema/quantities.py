"""Telling whole numbers that are quantities from those that are codes.

A quantity's neighbouring values behave alike. They are about equally common, and are clicked about equally
often. A code's neighbours have nothing to do with each other.
"""

import numpy as np

from widerank_core.column import Array
from widerank_core.features.kinds.number import bucket_edges
from widerank_core.logits import log_losses, log_odds

_COMMON = 20  # Rows of one value.
_FEW = 12  # Distinct values.
_ODD_SHARE = 0.25
_NEIGHBOURHOODS = 32
_SIGMAS = 3


def looks_like_codes(numbers: Array, labels: Array) -> bool:
    present = ~np.isnan(numbers)
    values, codes, counts = np.unique(numbers[present], return_inverse=True, return_counts=True)
    if len(values) <= _FEW:
        return not _fade_out(values, counts)
    if len(values) <= len(codes) / 2 and _recur_without_neighbours(values, counts):
        return True
    clicks = np.bincount(codes, labels[present])
    return _frequencies_jump(values, counts) or _click_rates_jump(counts, clicks)


def _fade_out(values: Array, counts: Array) -> bool:
    """As small counts do: from the most common value up, each next one is rarer."""
    tail = slice(int(counts.argmax()), None)
    common = counts[tail] >= _COMMON
    steady = (np.diff(values[tail][common]) == 1).all() and (np.diff(counts[tail][common]) < 0).all()
    return bool(steady and len(values) >= 5 and common.sum() >= 3 and counts[-1] < 0.05 * counts.max())


def _recur_without_neighbours(values: Array, counts: Array) -> bool:
    """Whether many rows hold a value that comes far more often than the numbers beside it.

    This needs only a few rows of each value. Round numbers and the most common one recur in quantities too.
    """
    is_next = np.diff(values) == 1
    neighbours = np.append(0, counts[:-1] * is_next) + np.append(counts[1:] * is_next, 0)
    is_judged = (values % 5 != 0) & (np.arange(len(values)) != counts.argmax())
    stands_out = is_judged & (counts >= 2) & (counts > 2 * neighbours + 1)
    return bool(stands_out.sum() >= 3 and counts[stands_out].sum() >= _ODD_SHARE * counts[is_judged].sum())


def _frequencies_jump(values: Array, counts: Array) -> bool:
    """People round quantities, so jumps at multiples of 5 say nothing."""
    below = np.where(np.diff(values) == 1, counts[:-1], 0)
    judged = (counts[1:] >= _COMMON) & (values[1:] % 5 != 0)
    jumps = judged & (counts[1:] > 3 * below + _COMMON / 2)
    return bool(jumps.sum() >= max(2, _ODD_SHARE * judged.sum()))


def _click_rates_jump(counts: Array, clicks: Array) -> bool:
    counts, clicks = counts[counts >= _COMMON], clicks[counts >= _COMMON]
    if len(counts) < 8 or not 0 < clicks.sum() < counts.sum():
        return False
    rates = clicks / counts
    rate = clicks.sum() / counts.sum()
    noise = rate * (1 - rate) / counts
    off_the_line = rates[1:-1] - (rates[:-2] + rates[2:]) / 2
    odd = off_the_line**2 > 4 * (noise[1:-1] + (noise[:-2] + noise[2:]) / 4)
    # By chance, one in twenty is odd.
    return bool(odd.sum() >= max(4, 0.05 * len(odd) + 4 * np.sqrt(0.05 * len(odd)), 0.1 * len(odd)))


def clicks_show_codes(numbers: Array, labels: Array) -> bool | None:
    """Which predicts other rows' clicks better: each value's own click rate, or its neighbourhood's.

    None where neither does, beyond noise, or where the values are so few that both are the same.
    """
    present = ~np.isnan(numbers)
    numbers = numbers[present]
    labels = labels[present]
    if len(np.unique(numbers)) <= _NEIGHBOURHOODS or not 0 < labels.mean() < 1:
        return None
    neighbourhoods = np.searchsorted(bucket_edges(numbers, _NEIGHBOURHOODS), numbers)
    own, near = (
        _losses_of_rates(np.unique(keys, return_inverse=True)[1], labels)
        for keys in (numbers, neighbourhoods)
    )
    gains = near - own
    sigmas = gains.mean() / (gains.std() / np.sqrt(len(gains)) + 1e-12)
    base = log_losses(labels, np.array(log_odds(labels.mean()))).mean()
    # Codes that were dealt out in some order have alike neighbours too, but their own rates tell far more.
    if sigmas > _SIGMAS and base - own.mean() > 2 * (base - near.mean()):
        return True
    return False if sigmas < -_SIGMAS and near.mean() < base * 0.998 else None


def _losses_of_rates(codes: Array, labels: Array) -> Array:
    """Each row's log loss under the smoothed click rate of the other rows with its code."""
    clicks = np.bincount(codes, labels)[codes] - labels
    counts = np.bincount(codes)[codes] - 1
    rates = (clicks + _COMMON * labels.mean()) / (counts + _COMMON)
    return log_losses(labels, np.log(rates / (1 - rates)))
