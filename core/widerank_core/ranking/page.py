"""Stage: the page. Which candidates are returned, and in which order."""

import numpy as np

from widerank_core.column import Array
from widerank_core.ranking.candidates import Candidates

_FEW_VALUES = 100


def page_of(candidates: Candidates, values: Array, top_k: int | None, shuffle: bool) -> Array:
    """Their indices in the request. Shuffling moves only those, so users see the same items."""
    order = _best_first(values)
    if candidates.deleted:
        order = order[~np.isin(order, candidates.deleted)]
    if top_k is not None and top_k < len(order):
        order = order[:top_k]
    return np.random.default_rng().permutation(order) if shuffle else order


def _best_first(values: Array) -> Array:
    """Ties keep the request's order."""
    if len(values) <= _FEW_VALUES:
        return (-values).argsort(kind="stable")
    # For many values, a stable sort is far slower than mending the ties of another.
    order = (-values).argsort()
    ranked = values.take(order)
    ties = ranked[1:] == ranked[:-1]
    if np.count_nonzero(ties):
        order[1:] += (~ties).cumsum() * len(values)
        order.sort()
        order %= len(values)
    return order
