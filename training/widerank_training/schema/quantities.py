"""Telling whole numbers that are quantities from those that are codes.

A quantity's neighbouring values behave alike. They are about equally common, and are clicked about equally
often. A code's neighbours have nothing to do with each other.
"""

import numpy as np

from widerank_core.column import Array

_COMMON = 20  # Rows of one value.
_FEW = 12  # Distinct values.
_ODD_SHARE = 0.25


def looks_like_codes(numbers: Array, labels: Array) -> bool:
    present = ~np.isnan(numbers)
    values, codes, counts = np.unique(numbers[present], return_inverse=True, return_counts=True)
    if len(values) <= _FEW:
        return not _fade_out(values, counts)
    clicks = np.bincount(codes, labels[present])
    return _frequencies_jump(values, counts) or _click_rates_jump(counts, clicks)


def _fade_out(values: Array, counts: Array) -> bool:
    """As small counts do: from the most common value up, each next one is rarer."""
    tail = slice(int(counts.argmax()), None)
    common = counts[tail] >= _COMMON
    steady = (np.diff(values[tail][common]) == 1).all() and (np.diff(counts[tail][common]) < 0).all()
    return bool(steady and len(values) >= 5 and common.sum() >= 3 and counts[-1] < 0.05 * counts.max())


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
    rates, rate = clicks / counts, clicks.sum() / counts.sum()
    noise = rate * (1 - rate) / counts
    off_the_line = rates[1:-1] - (rates[:-2] + rates[2:]) / 2
    odd = off_the_line**2 > 4 * (noise[1:-1] + (noise[:-2] + noise[2:]) / 4)
    # By chance, one in twenty is odd.
    return bool(odd.sum() >= max(4, 0.05 * len(odd) + 4 * np.sqrt(0.05 * len(odd)), 0.1 * len(odd)))
