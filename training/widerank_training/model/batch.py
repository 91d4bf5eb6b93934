"""A batch of examples as TensorFlow takes it: NumPy arrays outside a graph, and tensors inside."""

from typing import Any, NamedTuple

import numpy as np

from widerank_core.column import Column
from widerank_core.features.layout import Layout
from widerank_core.weights import Weights
from widerank_training.dataset.encoding.examples import Examples
from widerank_training.model.runtime import tf

Tensor = Any


class Ragged(NamedTuple):
    """A list of table indices for each example."""

    indices: Tensor
    owners: Tensor  # The example that each belongs to.
    offsets: Tensor
    weights: Tensor  # Empty where the list has none.

    @classmethod
    def of(cls, *columns: Column) -> "Ragged":
        """Each example's values of all the columns, as one list. Only a lone column may have weights."""
        values, owners = (
            np.concatenate(parts) for parts in zip(*((c.values, c.owners) for c in columns), strict=True)
        )
        order = owners.argsort(kind="stable")
        offsets = owners[order].searchsorted(np.arange(len(columns[0]) + 1))
        weights = np.empty(0, np.float32) if columns[0].weights is None else columns[0].weights
        indices, owners = values[order].astype(np.int32), owners[order].astype(np.int32)
        return cls(indices, owners, offsets.astype(np.int32), weights)

    def slice(self, start: Tensor, stop: Tensor) -> "Ragged":
        first, end = self.offsets[start], self.offsets[stop]
        owners, offsets = self.owners[first:end] - start, self.offsets[start : stop + 1] - first
        return Ragged(self.indices[first:end], owners, offsets, self.weights[first:end])


class TableRows(NamedTuple):
    """The distinct rows of each table that a batch reads."""

    embeddings: Tensor
    wide: Tensor


class Batch(NamedTuple):
    indices: Tensor  # [examples, single-valued fields]
    dense: Tensor  # [examples, dense inputs]
    statistics: Tensor  # [examples, the target statistics' inputs]
    positions: Tensor
    labels: Tensor
    weights: Tensor
    lists: tuple[Ragged, ...]  # One for each list field.
    crosses: tuple[Ragged, ...]  # One that holds the terms of all crosses, if the model has any.

    @classmethod
    def of(cls, examples: Examples) -> "Batch":
        features = examples.features
        crosses = (Ragged.of(*features.crosses),) if features.crosses else ()
        plain = (
            features.indices,
            features.dense,
            features.statistics,
            examples.positions,
            examples.labels,
            examples.weights,
        )
        return cls(*plain, tuple(map(Ragged.of, features.lists)), crosses)

    def slice(self, start: Tensor, stop: Tensor) -> "Batch":
        plain = (self.indices, self.dense, self.statistics, self.positions, self.labels, self.weights)
        lists, crosses = (tuple(part.slice(start, stop) for part in of) for of in (self.lists, self.crosses))
        return Batch._make([*(values[start:stop] for values in plain), lists, crosses])

    def gather(self, layout: Layout, weights: Weights[Tensor]) -> tuple["Batch", Weights[Tensor], TableRows]:
        """This batch with small tables of only the rows that it reads, and which rows those are.

        The tables' gradients are then dense and small, however large the whole tables are. The wide table's
        ends with the weights of the layout's linear terms, and then those of its statistics.
        """
        parts = [tf.reshape(self.indices, [-1]), *(part.indices for part in self.lists)]
        rows, places = tf.unique(tf.concat(parts, 0))
        singles, *lists = tf.split(places, [tf.size(part) for part in parts]) if self.lists else [places]
        read, crosses = TableRows(embeddings=rows, wide=rows), []
        for terms in self.crosses:
            buckets, places = tf.unique(terms.indices)
            read = read._replace(wide=tf.concat([rows, buckets], 0))
            crosses.append(terms._replace(indices=places + tf.size(rows)))
        if linear := [index for _, index in layout.linear_terms] + layout.statistic_rows:
            read = read._replace(wide=tf.concat([read.wide, linear], 0))
        batch = self._replace(
            indices=tf.reshape(singles, [tf.shape(self.indices)[0], self.indices.shape[1]]),
            lists=tuple(part._replace(indices=at) for part, at in zip(self.lists, lists, strict=True)),
            crosses=tuple(crosses),
        )
        small = weights._replace(
            wide=None if weights.wide is None else tf.gather(weights.wide, read.wide),
            embeddings=None if weights.embeddings is None else tf.gather(weights.embeddings, read.embeddings),
        )
        return batch, small.map(tf.convert_to_tensor), read


def signature_of(arrays: Any) -> Any:
    """Nested arrays as the signature of a traced function that takes any number of rows."""
    return tf.nest.map_structure(
        lambda array: tf.TensorSpec([None, *array.shape[1:]] if array.ndim else [], array.dtype), arrays
    )
