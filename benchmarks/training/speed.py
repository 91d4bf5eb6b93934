"""Rows per second beside Keras, and how time and memory grow with the log."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, WORK, print_table
from testbed.simulated import ad_spec, write_ad_log
from widerank import pipeline
from widerank.outcome import Promotion
from widerank_core.column import concat_rows
from widerank_core.spec.loading import spec_from_mapping
from widerank_core.store.store import Store
from widerank_training.dataset.encoding.examples import Examples
from widerank_training.dataset.encoding.shards import read_shard
from widerank_training.dataset.plan import PreparedData
from widerank_training.dataset.prepare import prepare
from widerank_training.dataset.run import Run
from widerank_training.model.parameters import initial_parameters
from widerank_training.model.runtime import tf
from widerank_training.trainer.hyperparameters import Hyperparameters
from widerank_training.trainer.loop import Loop
from widerank_training.trainer.steps import Trainer

_TURNS = 5


def spec_for(folder, rows, table_rows):
    write_ad_log(Path(folder) / "ads.csv", rows, table_rows)
    return ad_spec(table_rows) | {
        "data": {"train": f"{folder}/ads.csv"},
        "training": {"epochs": 1, "checkpoint_seconds": 3600},
    }


class _TimedChecks(Loop):
    check_seconds = 0.0

    def _check(self):
        started = time.perf_counter()
        super()._check()
        self.check_seconds += time.perf_counter() - started


def _epoch_speeds(spec, prepared, trainer, batch_size):
    """Rows per second over a whole epoch, and over the same epoch less its checks on validation rows."""
    loop, started = (
        _TimedChecks(Run(spec, prepared, None), Hyperparameters(batch_size=batch_size), trainer),
        time.perf_counter(),
    )
    loop.run(prepared.folder / "checkpoints")
    seconds = time.perf_counter() - started
    return loop.rows_trained / seconds, loop.rows_trained / (seconds - loop.check_seconds)


def _speeds_beside_keras(folder, table_rows, keras_steps):
    from benchmarks.training.keras_fit import keras_trainer

    spec, prepared = spec_from_mapping(spec_for(folder, 1_000_000, table_rows)), PreparedData(Path(folder))
    prepare(Run(spec, prepared, None), 1)
    layout, shards = prepared.plan.layout, range(len(prepared.plan.shard_rows))
    table = concat_rows([read_shard(prepared.shards, layout, shard, 0, 0).to_table() for shard in shards])
    examples = Examples.from_table(table, layout)
    trainer = Trainer(layout, initial_parameters(spec, layout, 0.0).map(tf.Variable))
    for batch_size in (512, 2048):
        rows, labels = (
            part[: batch_size * keras_steps] for part in (examples.features.indices, examples.labels)
        )
        baseline = keras_trainer(spec, layout, rows, labels, batch_size)
        turns = [(*_epoch_speeds(spec, prepared, trainer, batch_size), baseline()) for _ in range(_TURNS)]
        *ours, theirs = np.median(turns, axis=0)
        cells = (f"{speed:,.0f} ({speed / theirs:.1f}x)" for speed in reversed(ours))
        yield [f"{layout.embedding_rows:,}", batch_size, f"{theirs:,.0f}", *cells]


def beside_keras():
    """Keras only takes steps, on rows in memory. Widerank also reads and shuffles its shards."""
    results = []
    for table_rows, keras_steps in ((100_000, 300), (5_000_000, 12)):
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            results += _speeds_beside_keras(folder, table_rows, keras_steps)
    header = ["Table rows", "Batch", "Keras fit", "Widerank", "With its validation"]
    print_table("Rows per second", header, results)


def growth():
    """Each size is a whole run, from the CSV to a live version, in a process of its own."""
    results, epochs = [], []
    for rows in (2_000_000, 20_000_000):
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            command = [
                sys.executable,
                "-m",
                __name__,
                json.dumps(spec_for(folder, rows, 100_000)),
                f"{folder}/models",
            ]
            with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as run:
                seconds, peak = json.load(run.stdout), os.wait4(run.pid, 0)[2].ru_maxrss
        epochs.append(seconds["run"])
        results.append(
            [f"{rows:,}", f"{seconds['prepare']:.1f}", f"{seconds['run']:.1f}", f"{peak * 1024 / 1e9:.2f}"]
        )
    results.append(["Growth", "", f"{epochs[1] / epochs[0]:.1f}x", ""])
    print_table("From a CSV", ["Rows", "Reading and encoding, s", "One epoch, s", "Peak memory, GB"], results)


def _timed_run(spec, store):
    seconds = {}

    def time_calls_of(owner, name):
        function = getattr(owner, name)

        def timed(*arguments):
            started = time.perf_counter()
            function(*arguments)
            seconds[name] = time.perf_counter() - started

        setattr(owner, name, timed)

    time_calls_of(pipeline, "prepare")
    time_calls_of(Loop, "run")
    pipeline.train(spec_from_mapping(json.loads(spec)), Store(store), None, False, Promotion.IF_IT_PASSES)
    print(json.dumps(seconds))


if __name__ == "__main__":
    _timed_run(*sys.argv[1:])
