"""Between logits and probabilities, and what a display position adds to a logit."""

import numpy as np

from widerank_core.column import Array

# Positions 0 to 99 have a slot each, later ones share the next, and rows without a position take the last.
POSITION_SLOTS = 102
_ONE, _LARGEST_EXPONENT = np.array(1.0), np.array(700.0)  # NumPy would convert a scalar on every use.


def sigmoid(logits: Array) -> Array:
    scores: Array = _ONE / (_ONE + np.exp(np.minimum(-np.asarray(logits, np.float64), _LARGEST_EXPONENT)))
    return scores


def log_odds(rate: float) -> float:
    return float(np.log(rate) - np.log1p(-rate))


def log_losses(labels: Array, logits: Array) -> Array:
    losses: Array = np.logaddexp(0, logits, dtype=np.float64) - labels * logits
    return losses


def position_slots(positions: Array) -> Array:
    slots = np.where(np.isnan(positions), POSITION_SLOTS - 1, np.minimum(positions, POSITION_SLOTS - 2))
    return slots.astype(np.int32)
