"""Fitting a small ReLU network to given logits. It is in NumPy: TensorFlow would take longer to trace it."""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from widerank_core.column import Array
from widerank_core.weights import Layer

_BATCH_ROWS, _EPOCHS, _MOST_STEPS = 256, 20, 8_000
_LEARNING_RATE = 0.01


def forward(layers: Sequence[Layer[Array]], values: Array) -> Array:
    for kernel, bias in layers[:-1]:
        values = np.maximum(values @ kernel + bias, 0)
    outputs: Array = (values @ layers[-1].kernel + layers[-1].bias)[:, 0]
    return outputs


def fit_student(
    inputs: Array, targets: Array, scores: Array, hidden: Sequence[int], random: np.random.Generator
) -> list[Layer[Array]]:
    """By Adam on the squared error. A row counts for more where its score is more sensitive to its logit."""
    shapes = list(chain.from_iterable(((a, b), (b,)) for a, b in pairwise([inputs.shape[1], *hidden, 1])))
    bounds = np.cumsum([0, *map(np.prod, shapes)])
    # Each of these is one flat array, so that a step of Adam is a few operations.
    weights, gradient, momentum, squares = np.zeros((4, bounds[-1]), np.float32)

    def as_layers(flat: Array) -> list[Layer[Array]]:
        parts = [
            flat[start:stop].reshape(shape)
            for (start, stop), shape in zip(pairwise(bounds), shapes, strict=True)
        ]
        return list(map(Layer, parts[::2], parts[1::2]))

    layers, gradients = as_layers(weights), as_layers(gradient)
    for kernel, _ in layers[:-1]:
        kernel[:] = random.normal(0, len(kernel) ** -0.5, kernel.shape)
    layers[-1].bias[:], slopes = targets.mean(), scores * (1 - scores)
    importances = (0.25 + slopes / slopes.mean()).astype(np.float32)
    steps = int(np.clip(_EPOCHS * len(inputs) // _BATCH_ROWS, 500, _MOST_STEPS))
    for step, start in enumerate(random.integers(max(1, len(inputs) - _BATCH_ROWS), size=steps).tolist()):
        rows = slice(start, start + _BATCH_ROWS)
        activations = [inputs[rows]]
        for kernel, bias in layers[:-1]:
            activations.append(np.maximum(activations[-1] @ kernel + bias, 0))
        errors = ((forward(layers[-1:], activations[-1]) - targets[rows]) * importances[rows])[:, None]
        for number in reversed(range(len(layers))):
            gradients[number].kernel[:], gradients[number].bias[:] = (
                activations[number].T @ errors,
                errors.sum(axis=0),
            )
            if number:
                errors = np.dot(errors, layers[number].kernel.T) * (activations[number] > 0)
        gradient += 1e-9  # An idle unit's moments would otherwise sink into slow, subnormal floats.
        momentum += 0.1 * (gradient - momentum)
        squares += 0.01 * (gradient * gradient - squares)
        weights -= _LEARNING_RATE * min(step / 100, 1 - step / steps) * momentum / (np.sqrt(squares) + 1e-6)
    return [Layer(kernel.copy(), bias.copy()) for kernel, bias in layers]
