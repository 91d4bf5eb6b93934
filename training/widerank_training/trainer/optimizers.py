"""The paper's optimisers: FTRL with L1 for the wide table, and AdaGrad for all the rest.

They update only the table rows that a batch read. Keras' optimisers would visit every row at every step.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np

from widerank_core.weights import Weights
from widerank_training.model.batch import TableRows, Tensor
from widerank_training.model.parameters import Parameters
from widerank_training.model.runtime import tf
from widerank_training.trainer.hyperparameters import Hyperparameters

_POSITION_LEARNING_RATE = 0.1


class OptimizerInputs(NamedTuple):
    """The hyperparameters that a step needs. They are its arguments, so one trace serves all trials."""

    wide_learning_rate: Tensor
    wide_l1: Tensor
    wide_l2: Tensor
    layer_learning_rate: Tensor
    embedding_learning_rate: Tensor
    embedding_l2: Tensor

    @classmethod
    def of(cls, hyperparameters: Hyperparameters) -> "OptimizerInputs":
        return cls._make(np.float32(getattr(hyperparameters, name)) for name in cls._fields)


def apply_gradients(
    variables: Parameters[Tensor], gradients: Weights[Tensor], rows: TableRows, given: OptimizerInputs
) -> None:
    """The gradients of the two tables are those of their `rows`."""
    weights, accumulators, linear = variables
    if weights.wide is not None:
        _ftrl(weights.wide, accumulators.wide, linear, gradients.wide, rows.wide, given)
    if weights.embeddings is not None:
        _sparse_adagrad(
            weights.embeddings, accumulators.embeddings, gradients.embeddings, rows.embeddings, given
        )
    if weights.positions is not None:
        _adagrad(weights.positions, accumulators.positions, gradients.positions, _POSITION_LEARNING_RATE)
    others = ([part.bias, *chain(*part.layers)] for part in (weights, accumulators, gradients))
    for weight, accumulator, gradient in zip(*others, strict=True):
        _adagrad(weight, accumulator, gradient, given.layer_learning_rate)


def _ftrl(
    table: Tensor, accumulator: Tensor, linear: Tensor, gradient: Tensor, rows: Tensor, given: OptimizerInputs
) -> None:
    slots = {"var": table.handle, "accum": accumulator.handle, "linear": linear.handle}
    rates = {"lr": given.wide_learning_rate, "l1": given.wide_l1, "l2": given.wide_l2, "lr_power": -0.5}
    tf.raw_ops.ResourceSparseApplyFtrl(grad=gradient, indices=rows, **slots, **rates)


def _adagrad(weight: Tensor, accumulator: Tensor, gradient: Tensor, learning_rate: Tensor) -> None:
    tf.raw_ops.ResourceApplyAdagrad(
        var=weight.handle, accum=accumulator.handle, grad=gradient, lr=learning_rate
    )


def _sparse_adagrad(
    table: Tensor, accumulator: Tensor, gradient: Tensor, rows: Tensor, given: OptimizerInputs
) -> None:
    """With L2, on the batch's rows as one block.

    TensorFlow's own sparse op goes row by row, and is slower.
    """
    before = tf.gather(table, rows)
    gradient += given.embedding_l2 * before
    accumulated = tf.gather(accumulator, rows) + tf.square(gradient)
    set_rows(table, rows, before - given.embedding_learning_rate * gradient * tf.math.rsqrt(accumulated))
    set_rows(accumulator, rows, accumulated)


def set_rows(variable: Tensor, rows: Tensor, values: Tensor) -> None:
    tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=values)
