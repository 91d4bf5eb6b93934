"""The trainable model: one joint step moves the wide part by FTRL and the deep part by AdaGrad."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.layout import Layout
from widerank_training.fitting import network
from widerank_training.fitting.cluster import Cluster
from widerank_training.fitting.network import Tensor, Tensors
from widerank_training.fitting.runtime import tf
from widerank_training.fitting.settings import Settings
from widerank_training.state import Arrays

_AVERAGED_VALUES = 2**20
_NOISE_ROWS = 4099
_PREDICTED_ROWS = 4096
_POSITION_RATE = 0.1


class Model:
    """Settings are arguments of the traced steps, so one model serves all the trials of a search."""

    def __init__(self, layout: Layout, arrays: Arrays, cluster: Cluster | None = None) -> None:
        """Takes over `arrays`, emptying it, so that large tables are not held twice."""
        self._layout, self._cluster = layout, cluster
        self.variables = {name: tf.Variable(arrays.pop(name)) for name in list(arrays)}
        self.weights = {name: variable for name, variable in self.variables.items() if "." not in name}
        self.average = {name: tf.Variable(variable + 0) for name, variable in self.weights.items()}
        self._traced: dict[str, Callable[..., Tensor]] = {}

    def assign(self, arrays: Arrays, average: bool = False) -> None:
        for name, array in arrays.items():
            (self.average if average else self.variables)[name].assign(array)

    def update_average(self, kept: float) -> None:
        """A block of rows at a time: whole copies of a large table would cost more than the training."""
        for name, variable in self.weights.items():
            count, step = variable.shape[0], _AVERAGED_VALUES // variable.shape[1:].num_elements()
            for start in range(0, count, step):
                rows = tf.range(start, min(start + step, count))
                weights, earlier = tf.gather(variable, rows), tf.gather(self.average[name], rows)
                average = earlier * kept + weights * (1 - kept)
                if name == "wide":  # What L1 has zeroed stays zero.
                    average = tf.where(weights == 0, weights, average)
                _set_rows(self.average[name], rows, average)

    def train(
        self, inputs: dict[str, Any], steps: int, settings: Settings, random: np.random.Generator
    ) -> float:
        """Go once through `inputs` in `steps` even batches. Returns the summed loss."""
        numbers = {name: np.float32(value) for name, value in settings}
        bounds = np.linspace(0, len(inputs["labels"]), steps + 1).round().astype(np.int32)
        masks = self._dropout_masks(settings.dropout, random)
        starts = random.integers(_NOISE_ROWS, size=(steps, len(masks)), dtype=np.int32)
        shared = tf.nest.map_structure(tf.convert_to_tensor, (inputs, numbers, masks))
        # Within one call, TensorFlow lets an exchange between workers have only one size.
        at_once = 1 if self._cluster else max(steps, 1)
        calls = (
            (bounds[at : at + at_once + 1], starts[at : at + at_once]) for at in range(0, steps, at_once)
        )
        return sum(float(self._call(f"train {bool(masks)}", self._steps, *shared, *call)) for call in calls)

    def logits(self, tables: Iterable[Table], average: bool = False) -> Array:
        """For encoded rows, without the position's part."""
        parts = []
        for table in tables:
            inputs = network.to_inputs(self._layout, table)
            parts.append(self._call("predict", self._predict, inputs, np.array(average)).numpy())
        return np.concatenate(parts).astype(np.float64)

    def _call(self, name: str, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        if name not in self._traced:
            signature = tf.nest.map_structure(
                lambda array: tf.TensorSpec([None, *array.shape[1:]] if array.ndim else [], array.dtype),
                arguments,
            )
            self._traced[name] = tf.function(
                lambda *given: function(*given), input_signature=signature, autograph=False
            )
        return self._traced[name](*arguments)

    def _predict(self, inputs: dict[str, Any], average: Tensor) -> Tensor:
        count = tf.shape(inputs["labels"])[0]

        def more(start: Tensor, so_far: Tensor) -> tuple[Tensor, Tensor]:
            stop = tf.minimum(start + _PREDICTED_ROWS, count)
            batch = network.batch_of(inputs, start, stop)
            touched = network.touched_by(batch, bool(self._layout.crosses))
            used = tf.cond(
                average,
                lambda: network.look_up(self.average, touched),
                lambda: network.look_up(self.weights, touched),
            )
            return stop, tf.concat([so_far, network.logits(self._layout, used, batch, touched)], 0)

        shapes = (tf.TensorShape([]), tf.TensorShape([None]))
        return tf.while_loop(lambda start, _: start < count, more, (0, tf.zeros([0])), shapes)[1]

    def _steps(
        self, inputs: dict[str, Any], numbers: Tensors, masks: list[Tensor], bounds: Tensor, starts: Tensor
    ) -> Tensor:
        """The loop runs inside the graph: Python would cost more than a small step does."""

        def step(number: Tensor, loss: Tensor) -> tuple[Tensor, Tensor]:
            def drop(values: Tensor, layer: int) -> Tensor:
                rows = (starts[number, layer] + tf.range(tf.shape(values)[0])) % _NOISE_ROWS
                return values * tf.gather(masks[layer], rows)

            batch = network.batch_of(inputs, bounds[number], bounds[number + 1])
            return number + 1, loss + self._step(batch, numbers, drop if masks else None)

        last = tf.size(bounds) - 1
        return tf.while_loop(lambda number, _: number < last, step, (0, 0.0), parallel_iterations=1)[1]

    def _dropout_masks(self, rate: float, random: np.random.Generator) -> list[Array]:
        """Each step takes its masks from a random place in these, which is far cheaper than drawing them."""
        layers = sum(name.startswith("kernel-") for name in self.weights) - 1 if rate else 0
        shapes = [(_NOISE_ROWS, self.weights[f"kernel-{layer}"].shape[1]) for layer in range(layers)]
        return [
            (random.integers(2**16, size=shape, dtype=np.uint16) >= rate * 2**16) / np.float32(1 - rate)
            for shape in shapes
        ]

    def _step(
        self, batch: dict[str, Any], numbers: Tensors, drop: Callable[[Tensor, int], Tensor] | None
    ) -> Tensor:
        touched = network.touched_by(batch, bool(self._layout.crosses))
        used = network.look_up(self.weights, touched)
        with tf.GradientTape() as tape:
            tape.watch(used)
            logits = network.logits(self._layout, used, batch, touched, drop)
            if "positions" in used:
                logits += tf.gather(used["positions"], batch["positions"])
        # The summed logistic loss has this gradient by each logit.
        slopes = batch["weights"] * (tf.sigmoid(logits) - batch["labels"])
        gradients = tape.gradient(logits, used, slopes, tf.UnconnectedGradients.ZERO)
        gradients = {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items()}
        rows = {name: touched.rows[name] for name in touched.rows if name in used}
        if self._cluster:
            gradients, rows = self._cluster.combine(gradients, rows)
            used = (
                {"embeddings": tf.gather(self.weights["embeddings"], rows["embeddings"])}
                if "embeddings" in rows
                else {}
            )
        for name, gradient in gradients.items():
            if name == "embeddings":
                self._move_embeddings(used[name], gradient, rows[name], numbers)
            else:
                self._apply(name, gradient, rows.get(name), numbers)
        return tf.reduce_sum(batch["weights"] * (tf.nn.softplus(logits) - batch["labels"] * logits))

    def _move_embeddings(self, before: Tensor, gradient: Tensor, rows: Tensor, numbers: Tensors) -> None:
        """AdaGrad with L2, on the batch's rows as one block. TensorFlow's sparse op goes row by row."""
        gradient += numbers["embedding_l2"] * before
        squares = tf.gather(self.variables["embeddings.squares"], rows) + tf.square(gradient)
        after = before - numbers["embedding_rate"] * gradient * tf.math.rsqrt(squares)
        _set_rows(self.variables["embeddings"], rows, after)
        _set_rows(self.variables["embeddings.squares"], rows, squares)

    def _apply(self, name: str, gradient: Tensor, rows: Tensor, numbers: Tensors) -> None:
        """Keras' optimisers would visit every row of a table at every step."""
        common = {
            "var": self.weights[name].handle,
            "accum": self.variables[f"{name}.squares"].handle,
            "grad": gradient,
        }
        if name == "wide":
            tf.raw_ops.ResourceSparseApplyFtrl(
                **common,
                linear=self.variables["wide.linear"].handle,
                indices=rows,
                lr=numbers["wide_rate"],
                l1=numbers["wide_l1"],
                l2=numbers["wide_l2"],
                lr_power=-0.5,
            )
        else:
            tf.raw_ops.ResourceApplyAdagrad(
                **common, lr=_POSITION_RATE if name == "positions" else numbers["layer_rate"]
            )


def _set_rows(variable: Tensor, rows: Tensor, values: Tensor) -> None:
    tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=values)
