"""Live features on MovieLens-100K, from a log of four columns with the users and the movies as tables."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
import pyarrow.parquet as pq
import yaml

from benchmarks.client import Connection
from benchmarks.common import ROOT, WORK, print_table, train, widerank
from testbed.processes import Redis, Service, by_id
from widerank_core.column import concat_rows
from widerank_core.io.labelled import labelled_sources, read_labelled
from widerank_core.io.logs import open_logs
from widerank_core.io.rows import GROUP, LABEL
from widerank_core.live.replay import Replay
from widerank_core.live.state import LiveState
from widerank_core.spec.loading import spec_from_mapping
from widerank_training.metrics import measure

_SEEDS = (0, 1, 2)


def _thin_files(data, folder):
    def copy(columns, files, name):
        duckdb.read_csv([str(data / file) for file in files], all_varchar=True).query(
            "log", f"SELECT {columns} FROM log"
        ).write_parquet(str(folder / name))

    for part in ("train", "test"):
        copy("timestamp, user_id, movie_id, liked", [f"{part}.csv.gz"], f"{part}.parquet")
    copy("DISTINCT user_id, age, gender, occupation, zip", ["train.csv.gz", "test.csv.gz"], "users.parquet")
    spec = yaml.safe_load((ROOT / "examples/movielens-live.yaml").read_text())
    return spec | {"data": {"users": str(folder / "users.parquet"), "items": str(data / "movies.csv")}}


def _ours(folder, spec, seed):
    shutil.rmtree(store := folder / "models", ignore_errors=True)
    train(store, spec, folder / "train.parquet", "--set", f"training.seed={seed}", "--no-promote")
    widerank("promote", 1, "--store", store)
    return widerank("evaluate", folder / "test.parquet", "--store", store)


def _light_gbm(folder, spec):
    """On the same replayed counters, as counts and rates, and on the tables' features."""
    spec, paths = spec_from_mapping(spec), [folder / f"{part}.parquet" for part in ("train", "test")]
    sources = labelled_sources(spec) | Replay(spec, paths, LiveState(), folder / "replay").sources()
    table = concat_rows(
        [batch.table for batch in read_labelled(open_logs(paths, spec, sources), spec.label, sources)]
    )
    labels, known, columns = table[LABEL].values, pq.read_metadata(paths[0]).num_rows, []
    for name in ("gender", "occupation"):
        columns.append(np.unique(table[name].values, return_inverse=True)[1])
    columns += [table[name].values for name in ("age", "year")]
    for name in (name for name, feature in spec.features.items() if feature.type == "counter"):
        shown, clicks = table[name].values.T
        columns += [shown, (clicks + 2 * labels[:known].mean()) / (shown + 2)]
    genres = np.unique(table["genres"].values, return_inverse=True)[1]
    inputs = np.column_stack(
        [*columns, np.add.reduceat(np.eye(genres.max() + 1)[genres], table["genres"].starts)]
    )
    fit = lightgbm.Dataset(inputs[: known * 9 // 10], labels[: known * 9 // 10], categorical_feature=[0, 1])
    tune = fit.create_valid(inputs[known * 9 // 10 : known], labels[known * 9 // 10 : known])
    settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 15, "verbose": -1}
    model = lightgbm.train(
        settings, fit, 1000, [tune], callbacks=[lightgbm.early_stopping(30, verbose=False)]
    )
    return measure(
        labels[known:],
        model.predict(inputs[known:], raw_score=True),
        np.ones(len(labels) - known),
        table[GROUP].values[known:],
    )


def _largest_gap(folder, rows, uses_redis):
    """Between the service's scores and `predict`'s.

    Rows of equal times are scored before any of their events.
    """
    with ExitStack() as stack:
        flags = ["--redis-url", stack.enter_context(Redis()).url] if uses_redis else []
        logs = stack.enter_context(tempfile.TemporaryDirectory(dir=WORK))
        service, gap = (
            stack.enter_context(Service(folder / "models", "--log-dir", logs, *flags, workers=2)),
            0,
        )

        def post(path, content):
            with Connection(service.port, path) as connection:  # A new one, so that any worker may get it.
                answer = connection.post(json.dumps(content).encode())
            assert answer.status == 200, answer.body
            return json.loads(answer.body)

        for _, together in groupby(rows, itemgetter("timestamp")):
            events = []
            for row in together:
                answer = post(
                    "/score", {"context": {"user_id": row["user_id"]}, "candidates": [row["movie_id"]]}
                )
                gap = max(gap, abs(by_id(answer)[row["movie_id"]] - row["score"]), answer.get("degraded", 0))
                kinds = ["view", "click"] if row["liked"] == "1" else ["view"]
                events += [
                    {"request_id": answer["request_id"], "id": row["movie_id"], "event": kind}
                    for kind in kinds
                ]
            post("/feedback", events)
    return gap


def main():
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        folder = Path(name)
        spec = _thin_files(Path(os.environ["WIDERANK_DATA"]) / "movielens-100k", folder)
        results = {f"Widerank, seed {seed}": _ours(folder, spec, seed) for seed in _SEEDS}
        results["LightGBM on the same counters"] = _light_gbm(folder, spec)
        rows = [
            [title, *(f"{of[key]:.4f}" for key in ("auc", "log_loss", "group_auc"))]
            for title, of in results.items()
        ]
        print_table(
            "MovieLens-100K with live features, at a delay of 60 s",
            ["", "AUC", "Log loss", "Per-user AUC"],
            rows,
        )

        del spec["item"]["popularity"]  # A counter across users may lag.
        _ours(folder, spec | {"live": {"delay": 0}}, 0)
        widerank(
            "predict", folder / "test.parquet", "-o", folder / "scored.parquet", "--store", folder / "models"
        )
        scored = pq.read_table(folder / "scored.parquet").to_pylist()
        for title, uses_redis in (("embedded", False), ("Redis", True)):
            gap = _largest_gap(folder, scored, uses_redis)
            print(f"\n{len(scored):,} test rows over HTTP, {title}: within {gap:.1e} of predict", flush=True)
