"""The baseline: the same Wide & Deep model under stock Keras `fit`, on rows that are already encoded."""

import time

import keras
import numpy as np


class WideAndDeep(keras.Model):
    """`fit` takes one optimiser, so both parts use AdaGrad, which is the cheaper of the paper's two."""

    def __init__(self, table_rows, dimensions, hidden):
        super().__init__()
        self.wide, self.embeddings = (keras.layers.Embedding(table_rows, width) for width in (1, dimensions))
        layers = [keras.layers.Dense(width, "relu") for width in hidden]
        self.deep = keras.Sequential([keras.layers.Flatten(), *layers, keras.layers.Dense(1)])

    def call(self, rows):
        return keras.ops.sum(self.wide(rows), axis=1) + self.deep(self.embeddings(rows))


def keras_trainer(spec, layout, rows, labels, batch_size):
    """A function that trains on the rows once, and gives the rows per second."""
    model = WideAndDeep(layout.embedding_rows, spec.model.embedding_dim, spec.model.hidden)
    model.compile(keras.optimizers.Adagrad(0.02), keras.losses.BinaryCrossentropy(from_logits=True))

    def once():
        marks = []
        # From the second batch on, so that setting up the input pipeline is not counted against it.
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: marks.append(time.perf_counter())
        )
        model.fit(
            rows, labels[:, None].astype(np.float32), batch_size, verbose=0, shuffle=False, callbacks=[clock]
        )
        return (len(marks) - 1) * batch_size / (marks[-1] - marks[0])

    return once
