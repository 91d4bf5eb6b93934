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
from benchmarks.simulated import ad_spec, write_ad_log
from widerank import pipeline
from widerank_core.column import concat_rows
from widerank_core.spec_file import spec_from_mapping
from widerank_core.store import Store
from widerank_training.fitting.arrays import first_arrays
from widerank_training.fitting.loop import Loop
from widerank_training.fitting.model import Model
from widerank_training.fitting.settings import Settings
from widerank_training.logs.rows import LABEL
from widerank_training.preparing.plan import Prepared
from widerank_training.preparing.prepare import prepare
from widerank_training.preparing.shards import read_shard

_TURNS = 5


def spec_for(folder, rows, table_rows):
    write_ad_log(Path(folder) / "ads.csv", rows, table_rows)
    return ad_spec(table_rows) | {"data": {"train": f"{folder}/ads.csv"}, "training": {"epochs": 1}}


class _TimedChecks(Loop):
    check_seconds = 0.0

    def _check(self):
        started = time.perf_counter()
        super()._check()
        self.check_seconds += time.perf_counter() - started


def _epoch_speeds(spec, prepared, model, batch_size):
    """Rows per second over a whole epoch, and over the same epoch less its checks on held-out rows."""
    loop, started = _TimedChecks(spec, prepared, Settings(batch_size=batch_size), model), time.perf_counter()
    loop.run(lambda *_: None)
    seconds = time.perf_counter() - started
    return loop.progress.rows / seconds, loop.progress.rows / (seconds - loop.check_seconds)


def _speeds_beside_keras(folder, table_rows, keras_steps):
    from benchmarks.training.keras_fit import keras_trainer

    spec, prepared = spec_from_mapping(spec_for(folder, 1_000_000, table_rows)), Prepared(Path(folder))
    prepare(spec, prepared, None, 1)
    layout, shards = prepared.plan.layout, range(len(prepared.plan.shard_rows))
    table = concat_rows([read_shard(prepared.shards, shard, 0, 0) for shard in shards])
    model = Model(layout, first_arrays(spec, layout, 0.0))
    for batch_size in (512, 2048):
        rows, labels = (table[name].values[: batch_size * keras_steps] for name in ("rows", LABEL))
        baseline = keras_trainer(spec, layout, rows, labels, batch_size)
        turns = [(*_epoch_speeds(spec, prepared, model, batch_size), baseline()) for _ in range(_TURNS)]
        *ours, theirs = np.median(turns, axis=0)
        cells = (f"{speed:,.0f} ({speed / theirs:.1f}x)" for speed in reversed(ours))
        yield [f"{layout.field_rows:,}", batch_size, f"{theirs:,.0f}", *cells]


def beside_keras():
    """Keras only takes steps, on rows in memory. Widerank also reads and shuffles its shards."""
    results = []
    for table_rows, keras_steps in ((100_000, 300), (5_000_000, 12)):
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            results += _speeds_beside_keras(folder, table_rows, keras_steps)
    header = ["Table rows", "Batch", "Keras fit", "Widerank", "With its held-out checks"]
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
    pipeline.run(spec_from_mapping(json.loads(spec)), Store(store), False, False, True)
    print(json.dumps(seconds))


if __name__ == "__main__":
    _timed_run(*sys.argv[1:])
