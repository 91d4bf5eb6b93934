"""Wide & Deep, as in section 3 of Cheng et al. 2016, "Wide & Deep Learning for Recommender Systems".

    P(click | x) = sigmoid(w_wide . [x, phi(x)] + w_deep . a_last + b)          (their equation 3)

x is the features, phi(x) their crosses, and a_last the last hidden layer's activations. Both components are
trained jointly, under one logistic loss. One term is ours: a learned logit for the position where an item was
shown, which takes position bias out of the other weights.
"""

from collections.abc import Callable, Sequence

from widerank_core.features.layout import Layout
from widerank_core.weights import Layer, Weights
from widerank_training.model.batch import Batch, Tensor
from widerank_training.model.runtime import tf

Dropout = Callable[[Tensor, int], Tensor]  # From a hidden layer's activations and its number.


def logits(layout: Layout, weights: Weights[Tensor], batch: Batch, dropout: Dropout | None = None) -> Tensor:
    """Section 3.3, joint training: the sum of both components' log odds. One value for each example."""
    total = weights.bias
    if weights.wide is not None:
        total += wide_component(layout, weights.wide, batch)
    if weights.embeddings is not None:
        total += deep_component(weights.layers, deep_input(layout, weights.embeddings, batch), dropout)
    if weights.positions is not None:
        total += tf.gather(weights.positions, batch.positions)
    return total


def wide_component(layout: Layout, weights: Tensor, batch: Batch) -> Tensor:
    """Section 3.1: a linear model, y = w . [x, phi(x)].

    Most inputs are 0 or 1, so y is the sum of the weights of the feature values and cross terms that are
    present. The others are the weights in a weighted list, a vector's numbers, and target statistics.
    """
    terms = [tf.reduce_sum(tf.gather(weights, batch.indices), 1)]
    is_weighted = [field.is_weighted for field in layout.lists] + [False] * len(batch.crosses)
    for part, weighted in zip(batch.lists + batch.crosses, is_weighted, strict=True):
        values = tf.gather(weights, part.indices)
        values = values * part.weights if weighted else values
        terms.append(tf.math.unsorted_segment_sum(values, part.owners, tf.size(batch.labels)))
    if (places := [place for place, _ in layout.linear_terms]) or layout.statistics:
        numbers = tf.concat(
            [
                tf.gather(batch.dense, tf.constant(places, tf.int32), axis=1),
                batch.statistics,
            ],
            1,
        )
        terms.append(tf.linalg.matvec(numbers, weights[-numbers.shape[1] :]))
    return tf.add_n(terms)


def deep_input(layout: Layout, embeddings: Tensor, batch: Batch) -> Tensor:
    """Section 3.2: each field's embedding (for a list, the mean), concatenated with the dense inputs."""
    count, parts = tf.size(batch.labels), []
    if embedded := len(layout.embedded_singles):
        singles = _embed(embeddings, tf.reshape(batch.indices[:, :embedded], [-1]))
        parts.append(tf.reshape(singles, [count, embedded * embeddings.shape[1]]))
    for field, part in zip(layout.lists, batch.lists, strict=True):
        if field.is_weighted:
            weighted = _embed(embeddings, part.indices) * part.weights[:, None]
            parts.append(tf.math.unsorted_segment_mean(weighted, part.owners, count))
        else:
            parts.append(tf.sparse.segment_mean(embeddings, part.indices, part.owners, num_segments=count))
    return tf.concat(parts + [part for part in (batch.dense, batch.statistics) if part.shape[1]], 1)


def deep_component(layers: Sequence[Layer[Tensor]], activations: Tensor, dropout: Dropout | None) -> Tensor:
    """Section 3.2: a feed-forward network, a_(l+1) = relu(W_l a_l + b_l), with a linear output."""
    *hidden, output = layers
    for number, layer in enumerate(hidden):
        activations = tf.nn.relu(tf.nn.bias_add(activations @ layer.kernel, layer.bias))
        activations = dropout(activations, number) if dropout else activations
    return tf.reshape(tf.nn.bias_add(activations @ output.kernel, output.bias), [-1])


def _embed(table: Tensor, indices: Tensor) -> Tensor:
    """`tf.gather`, with its gradient as a sparse matrix product: a segment sum takes three times as long."""

    def gradient(upstream: Tensor) -> Tensor:
        ones = tf.SparseTensor(
            tf.transpose(tf.cast([indices, tf.range(tf.size(indices))], tf.int64)),
            tf.ones_like(indices, tf.float32),
            tf.cast([tf.shape(table)[0], tf.size(indices)], tf.int64),
        )
        return tf.sparse.sparse_dense_matmul(ones, upstream)

    return tf.custom_gradient(lambda rows: (tf.gather(rows, indices), gradient))(table)
