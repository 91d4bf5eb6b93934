"""Dropping the hidden units that training left idle. In wide upper layers they are often half of all."""

import numpy as np

from widerank_core.column import Array
from widerank_core.weights import Layer, Weights
from widerank_export.activations import Activations

# Of what a layer passes on, by variance. Rounding to int8 changes far more than this.
_NEGLIGIBLE_SHARE = 1e-6
_TILE = 16  # onnxruntime's kernels work on so many units at once, so a part of a tile saves nothing.


def without_idle_units(
    weights: Weights[Array], activations: Activations
) -> tuple[Weights[Array], Activations]:
    """The smaller layers, and the activations of their units. A dropped unit's mean joins the next bias."""
    layers, kept = [weights.layers[0]], []
    for values, above in zip(activations.hidden, weights.layers[1:], strict=True):
        units = _needed(values.var(axis=0, dtype=np.float64) * np.square(above.kernel).sum(axis=1))
        layers[-1] = Layer(layers[-1].kernel[:, units], layers[-1].bias[units])
        layers.append(
            Layer(above.kernel[units], above.bias + values.mean(axis=0)[~units] @ above.kernel[~units])
        )
        kept.append(units)
    halves = [half[:, kept[0]] for half in activations.halves]
    hidden = [values[:, units] for values, units in zip(activations.hidden, kept, strict=True)]
    return weights._replace(layers=tuple(layers)), Activations(activations.inputs, halves, hidden)


def _needed(variances: Array) -> Array:
    order = variances.argsort(kind="stable")
    needed = int((variances[order].cumsum() > _NEGLIGIBLE_SHARE * variances.sum()).sum())
    tiles = max(1, -(-needed // _TILE))
    kept: Array = np.isin(np.arange(len(order)), order[-tiles * _TILE :])
    return kept
