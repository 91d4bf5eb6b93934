"""Training on several machines under MultiWorkerMirroredStrategy, as TF_CONFIG describes them.

Every worker holds a whole copy of the model and applies the same combined gradients, so the copies stay
equal. Of the tables, only the rows that a batch touched are exchanged.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from widerank_core.errors import WiderankError, shown
from widerank_core.weights import Weights
from widerank_training.model.batch import TableRows, Tensor
from widerank_training.model.runtime import tf


class LostWorker(WiderankError):
    """Another worker ended, or cannot be reached."""


class Cluster:
    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.others_wait = True  # For a broadcast, as they do before and after each job.
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy()
        self._gather = tf.function(
            lambda values: self._on_replica(lambda replica: replica.all_gather(tf.identity(values), 0)),
            input_signature=[tf.TensorSpec([None], tf.int32)],
            autograph=False,
        )

    @classmethod
    def join(cls) -> "Cluster | None":
        """Waits for the other workers. None where TF_CONFIG names fewer than two."""
        try:
            config = json.loads(os.environ.get("TF_CONFIG") or "{}")
            jobs = config.get("cluster", {})
            if other := {*jobs, config.get("task", {}).get("type", "worker")} - {"chief", "worker"}:
                raise WiderankError(
                    f"TF_CONFIG names a task of type {shown(min(other))}, but only `chief` and `worker` can "
                    "train together. List every machine as one of those"
                )
            tasks = [(job, index) for job in ("chief", "worker") for index in range(len(jobs.get(job, ())))]
            if len(tasks) < 2:
                return None
            rank = tasks.index((config["task"]["type"], int(config["task"]["index"])))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise WiderankError(
                "TF_CONFIG must be JSON with a `cluster` of workers, and a `task` among them"
            ) from None
        with lost_workers_reported():
            return cls(rank, len(tasks))

    def _on_replica(self, function: Tensor) -> Tensor:
        return self._strategy.run(lambda: function(tf.distribute.get_replica_context()))

    def broadcast(self, message: str = "") -> str:
        """The chief's message, on every worker. The others wait here until it comes."""
        self.others_wait = False
        own = np.frombuffer(b"." + message.encode() if self.rank == 0 else b"", np.uint8)
        return bytes(self._gather(own.astype(np.int32)).numpy().astype(np.uint8))[1:].decode()

    @contextmanager
    def release_workers_on_failure(self) -> Iterator[None]:
        """If the chief fails while the others wait, they get an empty message and end."""
        try:
            yield
        finally:
            if self.others_wait:
                with suppress(tf.errors.OpError):
                    self.broadcast()

    def chief_decides(self, decision: bool) -> bool:
        return bool(self._gather(np.array([decision], np.int32))[0])

    def combine(self, gradients: Weights[Tensor], rows: TableRows) -> tuple[Weights[Tensor], TableRows]:
        """The sum of all workers' gradients, and the table rows that any of them read."""
        dense = gradients._replace(wide=None, embeddings=None)
        flat = tf.concat([tf.reshape(gradient, [-1]) for gradient in dense.flat()], 0)
        tables = [_pack(gradients.wide, rows.wide), _pack(gradients.embeddings, rows.embeddings)]

        def exchange(replica: Tensor) -> tuple[Tensor, list[Tensor]]:
            gathered = [None if part is None else replica.all_gather(tf.identity(part), 0) for part in tables]
            return replica.all_reduce("SUM", tf.identity(flat)), gathered

        total, gathered = self._on_replica(exchange)
        parts = tf.split(total, [tf.size(gradient) for gradient in dense.flat()])
        summed = dense.like(map(tf.reshape, parts, map(tf.shape, dense.flat())))
        (wide, wide_rows), (embeddings, embedding_rows) = map(_sum_by_row, gathered)
        combined = summed._replace(wide=None if wide is None else wide[:, 0], embeddings=embeddings)
        return combined, TableRows(embeddings=embedding_rows, wide=wide_rows)


def _pack(gradient: Tensor, rows: Tensor) -> Tensor:
    """A table's row numbers travel as one more column of its gradient, bit for bit."""
    if gradient is None:
        return None
    matrix = gradient if gradient.shape.rank == 2 else gradient[:, None]
    return tf.concat([rows[:, None], tf.bitcast(matrix, tf.int32)], 1)


def _sum_by_row(packed: Tensor) -> tuple[Tensor, Tensor]:
    if packed is None:
        return None, None
    rows, places = tf.unique(packed[:, 0])
    return tf.math.unsorted_segment_sum(tf.bitcast(packed[:, 1:], tf.float32), places, tf.size(rows)), rows


@contextmanager
def lost_workers_reported() -> Iterator[None]:
    errors = tf.errors
    try:
        yield
    except (
        errors.UnavailableError,
        errors.AbortedError,
        errors.CancelledError,
        errors.DeadlineExceededError,
    ):
        raise LostWorker("a worker was lost; start all workers again with --resume") from None
