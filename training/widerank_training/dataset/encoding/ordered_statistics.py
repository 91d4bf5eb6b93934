"""Ordered target statistics, as in CatBoost (Prokhorenkova et al. 2018).

Leaving out a row's own label is not enough: among the rows of one value, the clicks would have a lower rate
than the rest, and a model could read that. So a row sees the clicks of only the rows before it in a random
order, which is drawn anew in each epoch. No order is needed for that. A row at a share u of the order has
each other row before it with probability u, so its counts are binomial draws from the other rows' totals.
"""

import numpy as np

from widerank_core.column import Array
from widerank_core.features.target_statistics import statistic_inputs

# A served row sees all rows. Places in the order's later half come closer to that, and still hide a label.
_EARLIEST = 0.5


def ordered_inputs(others: Array, targets: int, click_rate: float, random: np.random.Generator) -> Array:
    """`others` is [n, statistics, 2]: the other rows with each value, and their clicks.

    Only the first `targets` are target statistics. The rest are counters, which hold only earlier rows
    already.
    """
    count, shares = others[..., 0], _EARLIEST + (1 - _EARLIEST) * random.random((len(others), 1), np.float32)
    clicks = others[..., 1].copy()
    skips = count - clicks
    for part in (clicks, skips):
        part[:, :targets] = _binomial(part[:, :targets], shares, random)
    return statistic_inputs(clicks + skips, clicks, count, click_rate)


def _binomial(trials: Array, shares: Array, random: np.random.Generator) -> Array:
    """A uniform draw of the right mean and about the right variance, rounded. It is exact for one trial.

    NumPy's own takes as long as the rest of a training step.
    """
    widths = np.sqrt(1 + 12 * np.maximum(trials - 1, 0) * (shares * (1 - shares)))
    drawn: Array = np.rint(trials * shares + widths * (random.random(trials.shape, np.float32) - 0.5))
    return drawn.clip(0, trials)
