"""Fitting a student: a small deep component that learns to give its teacher's logits."""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from widerank_core.column import Array
from widerank_core.weights import Layer
from widerank_training.model.batch import Tensor
from widerank_training.model.runtime import tf
from widerank_training.model.wide_and_deep import deep_component

_BATCH_ROWS = 256
_EPOCHS = 20
_FEWEST_STEPS, _MOST_STEPS = 500, 8_000
_LEARNING_RATE = 0.01
_WARM_UP_STEPS = 100
# The warm-up stands in for Adam's correction of its first steps.
_ADAM = {"beta1": 0.9, "beta2": 0.99, "epsilon": 1e-6, "beta1_power": 0.0, "beta2_power": 0.0}


def deep_logits(layers: Sequence[Layer[Array]], inputs: Array) -> Array:
    return np.asarray(deep_component(layers, tf.constant(inputs, tf.float32), None))


def fit_student(
    inputs: Array, targets: Array, scores: Array, hidden: Sequence[int], random: np.random.Generator
) -> list[Layer[Array]]:
    """By Adam on the squared error. A row counts for more where its score is more sensitive to its logit."""
    layers = _new_layers([inputs.shape[1], *hidden], float(targets.mean()), random)
    variables = list(chain(*layers))
    moments = [[tf.Variable(tf.zeros_like(variable)) for _ in range(2)] for variable in variables]
    slopes = scores * (1 - scores)
    importances = 0.25 + slopes / slopes.mean()
    steps = int(np.clip(_EPOCHS * len(inputs) // _BATCH_ROWS, _FEWEST_STEPS, _MOST_STEPS))
    starts = random.integers(max(1, len(inputs) - _BATCH_ROWS), size=steps)
    numbers = np.arange(steps)
    rates = _LEARNING_RATE * np.minimum(numbers / _WARM_UP_STEPS, 1 - numbers / steps)

    def train(columns: list[Tensor], starts: Tensor, rates: Tensor) -> None:
        def step(number: Tensor) -> list[Tensor]:
            start = starts[number]
            rows, wanted, weights = (column[start : start + _BATCH_ROWS] for column in columns)
            loss = tf.reduce_sum(weights * tf.square(deep_component(layers, rows, None) - wanted))
            rate = rates[number]
            gradients = tf.gradients(loss, variables)
            for variable, (first, second), gradient in zip(variables, moments, gradients, strict=True):
                slots = {"var": variable.handle, "m": first.handle, "v": second.handle}
                tf.raw_ops.ResourceApplyAdam(grad=gradient, lr=rate, **slots, **_ADAM)
            return [number + 1]

        tf.while_loop(lambda number: number < steps, step, [0], parallel_iterations=1)

    columns = [np.asarray(column, np.float32) for column in (inputs, targets, importances)]
    tf.function(train, autograph=False)(columns, starts, rates.astype(np.float32))
    return [Layer(kernel.numpy(), bias.numpy()) for kernel, bias in layers]


def _new_layers(widths: Sequence[int], mean_logit: float, random: np.random.Generator) -> list[Layer[Tensor]]:
    """They start by giving every row the mean logit."""
    hidden = [
        (random.normal(0, inputs**-0.5, (inputs, outputs)), np.zeros(outputs))
        for inputs, outputs in pairwise(widths)
    ]
    output = (np.zeros((widths[-1], 1)), np.array([mean_logit]))
    return [Layer(*(tf.Variable(array, dtype=tf.float32) for array in layer)) for layer in [*hidden, output]]
