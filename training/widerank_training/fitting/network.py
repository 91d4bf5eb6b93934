"""Wide & Deep's forward pass in TensorFlow (Cheng et al. 2016, section 3).

    logit = bias + sum of wide[row] over features and cross terms
                 + w . relu(W_n ... relu(W_1 [embeddings, quantiles] + b_1) ... + b_n) + b
                 + positions[where the item was shown]

A batch reads each table row once: `look_up` gathers the distinct rows, and `logits` works on those alone.
Their gradients are then dense and small, whatever the size of the tables.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from widerank_core.column import Table, row_count
from widerank_core.layout import Layout
from widerank_training.fitting.runtime import tf
from widerank_training.logs.rows import LABEL, POSITION, WEIGHT
from widerank_training.preparing.masking import CROSSES_KEPT

Tensor = Any
Tensors = dict[str, Tensor]


def to_inputs(layout: Layout, table: Table) -> dict[str, Any]:
    """Encoded rows as plain arrays. A column of lists becomes its values, their rows and offsets."""
    count = row_count(table)
    kept = (
        table[CROSSES_KEPT].values
        if CROSSES_KEPT in table
        else np.ones((count, len(layout.crosses)), np.float32)
    )
    crosses = [table[f"cross {number}"] for number in range(len(layout.crosses))]
    plain = [number for number, cross in enumerate(crosses) if cross.offsets is None]
    inputs: dict[str, Any] = {
        "rows": table["rows"].values,
        "quantiles": table["quantiles"].values,
        "labels": table[LABEL].values,
        "weights": table[WEIGHT].values,
        "positions": table[POSITION].values,
        "cross_rows": np.array([crosses[n].values for n in plain], np.int32).reshape(len(plain), count).T,
        "crosses_kept": kept[:, plain],
    }
    ragged = {"lists": [table[f"list {number}"] for number in range(len(layout.lists))]}
    ragged["list_crosses"] = [cross for cross in crosses if cross.offsets is not None]
    for name, columns in ragged.items():
        inputs[name] = [
            (c.values, c.owners.astype(np.int32), np.asarray(c.offsets, np.int32)) for c in columns
        ]
    return inputs | {"list_crosses_kept": np.delete(kept, plain, axis=1)}


def batch_of(inputs: dict[str, Any], start: Tensor, stop: Tensor) -> dict[str, Any]:
    """Rows start to stop. Lists become (values, their rows within the batch)."""

    def cut(values: Tensor, owners: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        return values[offsets[start] : offsets[stop]], owners[offsets[start] : offsets[stop]] - start

    return {
        name: [cut(*column) for column in value] if isinstance(value, list) else value[start:stop]
        for name, value in inputs.items()
    }


@dataclass(frozen=True)
class Touched:
    """The distinct table rows that a batch reads, and each value's place among them."""

    rows: Tensors  # By table. The wide table's begin with the embedding table's.
    field_places: list[Tensor]  # Of the single-valued fields, then of each list.
    cross_places: list[Tensor]  # Of the single-valued crosses, then of each other one.


def touched_by(batch: dict[str, Any], has_crosses: bool) -> Touched:
    def distinct(
        matrix: Tensor, lists: list[tuple[Tensor, Tensor]], first: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        parts = [tf.reshape(matrix, [-1]), *(values for values, _ in lists)]
        rows, places = tf.unique(tf.concat(parts, 0))
        split = tf.split(places + first, [tf.size(part) for part in parts]) if lists else [places + first]
        return rows, [tf.reshape(split[0], [tf.shape(matrix)[0], matrix.shape[1]]), *split[1:]]

    fields, field_places = distinct(batch["rows"], batch["lists"], 0)
    if not has_crosses:
        return Touched({"embeddings": fields, "wide": fields}, field_places, [])
    crosses, cross_places = distinct(batch["cross_rows"], batch["list_crosses"], tf.size(fields))
    return Touched(
        {"embeddings": fields, "wide": tf.concat([fields, crosses], 0)}, field_places, cross_places
    )


def look_up(weights: Mapping[str, Tensor], touched: Touched) -> Tensors:
    """The weights that a batch uses: its rows of the tables, and all of the rest."""
    return {
        name: tf.gather(weight, touched.rows[name]) if name in touched.rows else tf.convert_to_tensor(weight)
        for name, weight in weights.items()
    }


def logits(
    layout: Layout,
    used: Tensors,
    batch: dict[str, Any],
    touched: Touched,
    drop: Callable[[Tensor, int], Tensor] | None = None,
) -> Tensor:
    """[rows], without the position's part."""
    total = used["bias"]
    if "wide" in used:
        total += _wide(used["wide"], batch, touched)
    if "embeddings" in used:
        total += _deep(layout, used, batch, touched, drop)
    return total


def _wide(weights: Tensor, batch: dict[str, Any], touched: Touched) -> Tensor:
    def summed(places: Tensor, owners: Tensor) -> Tensor:
        return tf.math.unsorted_segment_sum(tf.gather(weights, places), owners, tf.shape(batch["rows"])[0])

    terms = [tf.reduce_sum(tf.gather(weights, touched.field_places[0]), 1)]
    terms += [
        summed(at, owners) for at, (_, owners) in zip(touched.field_places[1:], batch["lists"], strict=True)
    ]
    if touched.cross_places:
        terms.append(tf.reduce_sum(tf.gather(weights, touched.cross_places[0]) * batch["crosses_kept"], 1))
    for number, (_, owners) in enumerate(batch["list_crosses"]):
        terms.append(summed(touched.cross_places[number + 1], owners) * batch["list_crosses_kept"][:, number])
    return tf.add_n(terms)


def _rows_at(table: Tensor, places: Tensor) -> Tensor:
    """`tf.gather`, with its gradient as a sparse matrix product: a segment sum takes three times as long."""

    def gradient(by_place: Tensor) -> Tensor:
        ones = tf.SparseTensor(
            tf.transpose(tf.cast([places, tf.range(tf.size(places))], tf.int64)),
            tf.ones_like(places, tf.float32),
            tf.cast([tf.shape(table)[0], tf.size(places)], tf.int64),
        )
        return tf.sparse.sparse_dense_matmul(ones, by_place)

    return tf.custom_gradient(lambda rows: (tf.gather(rows, places), gradient))(table)


def _deep(
    layout: Layout,
    used: Tensors,
    batch: dict[str, Any],
    touched: Touched,
    drop: Callable[[Tensor, int], Tensor] | None,
) -> Tensor:
    table, count, embedded = used["embeddings"], tf.shape(batch["rows"])[0], len(layout.embedded_singles)
    parts = []
    if embedded:
        singles = _rows_at(table, tf.reshape(touched.field_places[0][:, :embedded], [-1]))
        parts.append(tf.reshape(singles, [count, embedded * table.shape[1]]))
    for places, (_, owners) in zip(touched.field_places[1:], batch["lists"], strict=True):
        parts.append(tf.sparse.segment_mean(table, places, owners, num_segments=count))
    if layout.numbers:
        parts.append(batch["quantiles"])
    values, layer = tf.concat(parts, 1), 0
    while f"kernel-{layer + 1}" in used:
        values = tf.nn.relu(tf.nn.bias_add(values @ used[f"kernel-{layer}"], used[f"bias-{layer}"]))
        values = drop(values, layer) if drop else values
        layer += 1
    return tf.reshape(tf.nn.bias_add(values @ used[f"kernel-{layer}"], used[f"bias-{layer}"]), [-1])
