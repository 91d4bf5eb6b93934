"""A model's numbers outside TensorFlow: their first values, and their conversion for export.

Weights are named `bias`, `positions`, `wide`, `embeddings`, `kernel-N` and `bias-N`. `NAME.squares` is an
optimiser's sum of squared gradients, and `wide.linear` is FTRL's other slot.
"""

from itertools import pairwise

import numpy as np

from widerank_core.column import Array
from widerank_core.layout import FIRST_VALUE_ROW, MISSING_ROW, UNKNOWN_ROW, Layout
from widerank_core.logits import POSITION_SLOTS
from widerank_core.spec import Spec
from widerank_core.weights import Weights
from widerank_training.fitting.settings import Settings
from widerank_training.state import Arrays

FIRST_SQUARES = np.float32(0.1)
_EMBEDDING_DEVIATION = np.float32(0.01)


def first_arrays(spec: Spec, layout: Layout, bias: float) -> Arrays:
    random = np.random.default_rng(spec.training.seed)
    arrays: Arrays = {"bias": np.array([bias], np.float32)}
    if spec.position:
        arrays["positions"] = np.zeros(POSITION_SLOTS, np.float32)
    if spec.model.has_wide:
        arrays["wide"] = np.zeros(layout.wide_rows, np.float32)
    if spec.model.has_deep:
        widths = [len(layout.deep_inputs(spec.model.embedding_dim)), *spec.model.hidden, 1]
        for number, (inputs, outputs) in enumerate(pairwise(widths)):
            limit = np.sqrt(6 / (inputs + outputs))
            arrays[f"kernel-{number}"] = random.uniform(-limit, limit, (inputs, outputs)).astype(np.float32)
            arrays[f"bias-{number}"] = np.zeros(outputs, np.float32)
        arrays["embeddings"] = random.standard_normal(
            (layout.field_rows, spec.model.embedding_dim), np.float32
        )
        arrays["embeddings"] *= _EMBEDDING_DEVIATION
    arrays |= {f"{name}.squares": np.full_like(array, FIRST_SQUARES) for name, array in arrays.items()}
    return arrays | ({"wide.linear": np.zeros_like(arrays["wide"])} if spec.model.has_wide else {})


def fade_squares(arrays: Arrays, kept: float) -> None:
    """Old sums of squares count a row once per epoch, and can hold a warm start's steps back.

    The embeddings' stay whole, as their steps are large already.
    """
    for name, squares in arrays.items():
        if name.endswith(".squares") and name.startswith(("wide", "kernel-", "bias-")):
            # What a gradient has reached stays above its first value; see `untrained`.
            lowest = np.minimum(squares, np.nextafter(FIRST_SQUARES, np.float32(1)))
            np.maximum(squares * np.float32(kept), lowest, out=squares)


def matching_linear_slot(arrays: Arrays, settings: Settings) -> Array:
    """The slot from which FTRL derives exactly these wide weights.

    FTRL recomputes a weight from its slots at every step, so averaged weights, or a changed setting, would
    otherwise be undone by the first step of a warm start.
    """
    weights, l1 = arrays["wide"], settings.wide_l1
    quadratic = np.sqrt(arrays["wide.squares"]) / settings.wide_rate + 2 * settings.wide_l2
    linear = np.where(
        weights == 0, arrays["wide.linear"].clip(-l1, l1), -weights * quadratic - np.sign(weights) * l1
    )
    return linear.astype(np.float32)


def untrained(squares: Array) -> Array:
    """For each row, whether no gradient has reached it."""
    unreached: Array = squares.reshape(len(squares), -1).max(axis=1) <= FIRST_SQUARES
    return unreached


def fill_untrained_rows(weights: Arrays, layout: Layout, is_untrained: Array) -> None:
    """A hash bucket, weekday or listed value that training never saw scores like an unknown one."""
    for field in layout.fields:
        first = field.offset + FIRST_VALUE_ROW
        rows = first + np.flatnonzero(is_untrained[first : field.offset + field.size])
        stand_in = field.offset + (UNKNOWN_ROW if field.kind in ("vocabulary", "hashed") else MISSING_ROW)
        for name in {"wide", "embeddings"} & set(weights):
            weights[name][rows] = weights[name][stand_in]


def position_logits(positions: Array, is_untrained: Array) -> tuple[float, Array]:
    """The first position's logit, and each slot's relative to it. An unseen slot takes the one above."""
    seen = np.flatnonzero(~is_untrained)
    nearest = seen[np.maximum(seen.searchsorted(np.arange(POSITION_SLOTS), side="right") - 1, 0)]
    if is_untrained[-1]:  # A row without a position then counts as first.
        nearest[-1] = seen[0]
    return float(positions[seen[0]]), positions[nearest] - positions[seen[0]]


def for_export(weights: Arrays, bias: float) -> Weights:
    layers = sum(name.startswith("kernel-") for name in weights)
    return Weights(
        bias=bias,
        wide=weights.get("wide"),
        embeddings=weights.get("embeddings"),
        layers=[(weights[f"kernel-{number}"], weights[f"bias-{number}"]) for number in range(layers)],
    )
