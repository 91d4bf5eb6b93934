"""Dropping the hidden units that training left idle. In wide upper layers they are often half of all."""

from dataclasses import replace

import numpy as np

from widerank_core.column import Array
from widerank_core.weights import Weights

# Of what a layer passes on, by variance. Rounding to int8 changes far more than this.
_NEGLIGIBLE_SHARE = 1e-6
_TILE = 16  # onnxruntime's kernels work on so many units at once, so a part of a tile saves nothing.


def without_idle_units(weights: Weights, inputs: Array) -> Weights:
    """`inputs` are the first layer's, for training rows. A dropped unit's mean joins the next bias."""
    values, layers = inputs, [weights.layers[0]]
    for next_kernel, next_bias in weights.layers[1:]:
        kernel, bias = layers.pop()
        values = np.maximum(values @ kernel + bias, 0)
        kept = _needed(values.var(axis=0, dtype=np.float64) * np.square(next_kernel).sum(axis=1))
        layers.append((kernel[:, kept], bias[kept]))
        layers.append((next_kernel[kept], next_bias + values.mean(axis=0)[~kept] @ next_kernel[~kept]))
        values = values[:, kept]
    return replace(weights, layers=layers)


def _needed(variances: Array) -> Array:
    order = variances.argsort(kind="stable")
    needed = int((variances[order].cumsum() > _NEGLIGIBLE_SHARE * variances.sum()).sum())
    tiles = max(1, -(-needed // _TILE))
    kept: Array = np.isin(np.arange(len(order)), order[-tiles * _TILE :])
    return kept
