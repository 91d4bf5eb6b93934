"""Running the TensorFlow model without training it."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.features.layout import Layout
from widerank_core.features.target_statistics import CountTable
from widerank_core.weights import Weights
from widerank_training.dataset.encoding.examples import encode_examples
from widerank_training.model.batch import Batch, Tensor, signature_of
from widerank_training.model.runtime import tf
from widerank_training.model.wide_and_deep import logits

_ROWS_AT_ONCE = 4096


class Predictor:
    """It is traced once, for any variables of the same shapes."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._traced: Callable[..., Tensor] | None = None

    def logits(self, variables: Weights[Tensor], batches: Iterable[Batch]) -> Array:
        parts = []
        for batch in batches:
            if self._traced is None:
                function = tf.function(self._predict, autograph=False)
                self._traced = function.get_concrete_function(variables, signature_of(batch))
            parts.append(self._traced(variables, tf.nest.map_structure(tf.convert_to_tensor, batch)).numpy())
        return np.concatenate(parts).astype(np.float64)

    def _predict(self, variables: Weights[Tensor], examples: Batch) -> Tensor:
        count = tf.size(examples.labels)

        def more(start: Tensor, so_far: Tensor) -> tuple[Tensor, Tensor]:
            stop = tf.minimum(start + _ROWS_AT_ONCE, count)
            batch, weights, _ = examples.slice(start, stop).gather(self._layout, variables)
            return stop, tf.concat([so_far, logits(self._layout, weights, batch)], 0)

        shapes = (tf.TensorShape([]), tf.TensorShape([None]))
        return tf.while_loop(lambda start, _: start < count, more, (0, tf.zeros([0])), shapes)[1]


def tensorflow_logits(
    layout: Layout, tables: Mapping[str, Array], counts: CountTable, weights: Weights[Array], rows: Table
) -> Array:
    """What an export must reproduce. `tables` are the vocabularies."""
    batches = map(Batch.of, encode_examples(layout, tables, counts, rows))
    return Predictor(layout).logits(weights.map(tf.Variable), batches)
