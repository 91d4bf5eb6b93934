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

_ROUNDS = 3


def spec_for(folder, rows, table_rows):
    write_ad_log(Path(folder) / "ads.csv", rows, table_rows)
    return ad_spec(table_rows) | {"data": {"train": f"{folder}/ads.csv"}, "training": {"epochs": 1}}


def beside_keras():
    """Widerank is timed over a whole epoch, with its reading, shuffling and checks on held-out rows."""
    from benchmarks.training.keras_fit import keras_trainer

    results = []
    for table_rows in (100_000, 5_000_000):
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            spec, prepared = (
                spec_from_mapping(spec_for(folder, 1_000_000, table_rows)),
                Prepared(Path(folder)),
            )
            prepare(spec, prepared, None, 1)
            layout, shard = prepared.plan.layout, read_shard(prepared.shards, 0, 0, 0)
            model = Model(layout, first_arrays(spec, layout, 0.0))
            for batch_size in (512, 2048):
                count = batch_size * (min(len(shard[LABEL]) // batch_size, 200 if table_rows < 10**6 else 25))
                baseline = keras_trainer(
                    spec, layout, shard["rows"].values[:count], shard[LABEL].values[:count], batch_size
                )
                speeds = []
                for _ in range(_ROUNDS):
                    loop, started = (
                        Loop(spec, prepared, Settings(batch_size=batch_size), model),
                        time.perf_counter(),
                    )
                    loop.run(lambda *_: None)
                    speeds.append((loop.progress.rows / (time.perf_counter() - started), baseline()))
                ours, theirs = np.median(speeds, axis=0)
                results.append(
                    [
                        f"{layout.field_rows:,}",
                        batch_size,
                        f"{ours:,.0f}",
                        f"{theirs:,.0f}",
                        f"{ours / theirs:.1f}x",
                    ]
                )
    print_table("Rows per second", ["Table rows", "Batch", "Widerank", "Keras fit", "Ratio"], results)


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
