"""The model's variables, and the training steps that change them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from widerank_core.column import Array
from widerank_core.features.layout import Layout
from widerank_training.model.batch import Batch, Tensor, signature_of
from widerank_training.model.parameters import Parameters
from widerank_training.model.predictor import Predictor
from widerank_training.model.runtime import tf
from widerank_training.model.wide_and_deep import Dropout, logits
from widerank_training.trainer.cluster import Cluster
from widerank_training.trainer.hyperparameters import Hyperparameters
from widerank_training.trainer.optimizers import OptimizerInputs, apply_gradients, set_rows

_AVERAGED_VALUES = 2**20
_DROPOUT_ROWS = 4099


class Trainer:
    def __init__(self, layout: Layout, variables: Parameters[Tensor], cluster: Cluster | None = None) -> None:
        self._layout, self.variables, self.cluster = layout, variables, cluster
        # An exponential moving average of the weights.
        self.average = variables.weights.map(lambda variable: tf.Variable(variable + 0))
        self.predictor = Predictor(layout)
        self._traced: dict[bool, Callable[..., Tensor]] = {}  # By whether there is dropout.

    def update_average(self, decay: float) -> None:
        """A block of rows at a time: whole copies of a large table would cost more than the training."""
        for variable, average in zip(self.variables.weights.flat(), self.average.flat(), strict=True):
            count, step = variable.shape[0], _AVERAGED_VALUES // variable.shape[1:].num_elements()
            for start in range(0, count, step):
                rows = tf.range(start, min(start + step, count))
                weights = tf.gather(variable, rows)
                moved = tf.gather(average, rows) * decay + weights * (1 - decay)
                if average is self.average.wide:  # What L1 has zeroed stays zero.
                    moved = tf.where(weights == 0, weights, moved)
                set_rows(average, rows, moved)

    def train(
        self, examples: Batch, steps: int, hyperparameters: Hyperparameters, random: np.random.Generator
    ) -> float:
        """Go once through the examples, in so many even batches. Returns the summed loss."""
        bounds = np.linspace(0, len(examples.labels), steps + 1).round().astype(np.int32)
        masks = self._dropout_masks(hyperparameters.dropout, random)
        starts = random.integers(_DROPOUT_ROWS, size=(steps, len(masks)), dtype=np.int32)
        shared = (examples, OptimizerInputs.of(hyperparameters), masks)
        if bool(masks) not in self._traced:
            signature = signature_of((*shared, bounds, starts))
            self._traced[bool(masks)] = tf.function(self._steps, input_signature=signature, autograph=False)
        run = partial(self._traced[bool(masks)], *tf.nest.map_structure(tf.convert_to_tensor, shared))
        # Within one call, TensorFlow lets an exchange between workers have only one size.
        at_once = 1 if self.cluster else max(steps, 1)
        return sum(
            float(run(bounds[at : at + at_once + 1], starts[at : at + at_once]))
            for at in range(0, steps, at_once)
        )

    def _dropout_masks(self, rate: float, random: np.random.Generator) -> list[Array]:
        """Each step takes its masks from a random place in these, which is far cheaper than drawing them."""
        shapes = [
            (_DROPOUT_ROWS, layer.bias.shape[0]) for layer in self.variables.weights.layers[:-1] if rate
        ]
        return [
            (random.integers(2**16, size=shape, dtype=np.uint16) >= rate * 2**16) / np.float32(1 - rate)
            for shape in shapes
        ]

    def _steps(
        self, examples: Batch, given: OptimizerInputs, masks: list[Tensor], bounds: Tensor, starts: Tensor
    ) -> Tensor:
        """The loop runs inside the graph: Python would cost more than a small step does."""

        def step(number: Tensor, loss: Tensor) -> tuple[Tensor, Tensor]:
            def dropout(values: Tensor, layer: int) -> Tensor:
                rows = (starts[number, layer] + tf.range(tf.shape(values)[0])) % _DROPOUT_ROWS
                return values * tf.gather(masks[layer], rows)

            batch = examples.slice(bounds[number], bounds[number + 1])
            return number + 1, loss + self._step(batch, given, dropout if masks else None)

        last = tf.size(bounds) - 1
        return tf.while_loop(lambda number, _: number < last, step, (0, 0.0), parallel_iterations=1)[1]

    def _step(self, batch: Batch, given: OptimizerInputs, dropout: Dropout | None) -> Tensor:
        """The loss is summed, so that L1 and the accumulators mean the same at any batch size."""
        batch, weights, rows = batch.gather(self._layout, self.variables.weights)
        with tf.GradientTape() as tape:
            tape.watch(weights.flat())
            outputs = logits(self._layout, weights, batch, dropout)
        loss_gradient = batch.weights * (tf.sigmoid(outputs) - batch.labels)
        found = tape.gradient(outputs, weights.flat(), loss_gradient, tf.UnconnectedGradients.ZERO)
        gradients = weights.like(map(tf.convert_to_tensor, found))
        if self.cluster:
            gradients, rows = self.cluster.combine(gradients, rows)
        apply_gradients(self.variables, gradients, rows, given)
        return tf.reduce_sum(batch.weights * (tf.nn.softplus(outputs) - batch.labels * outputs))


def assign(variables: Sequence[Tensor], values: Sequence[Array]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
