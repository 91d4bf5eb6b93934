"""What threads gain, what logging costs, and MovieLens-100K over HTTP."""

import csv
import gzip
import json
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.client import Connection
from benchmarks.common import ROOT, WORK, print_table, widerank
from benchmarks.serving.contenders import ALL_CPUS, SERVER_CPU, Contender
from benchmarks.serving.latency import in_turns
from benchmarks.serving.workload import trained_store
from testbed.processes import Service


def _pair(title, stores_flags, body, requests, counts, cpus):
    (first_name, store, first_flags), (second_name, _, second_flags) = stores_flags
    with Service(store, *first_flags, cpus=cpus) as first, Service(store, *second_flags, cpus=cpus) as second:
        running = {
            first_name: Contender(first, "/score", body),
            second_name: Contender(second, "/score", body),
        }
        in_turns(running, requests, 1000)
        rows = []
        for count in counts:
            (before, _), (after, _) = in_turns(running, requests, count).values()
            rows.append([f"{count:,}", f"{before:.2f}", f"{after:.2f}", f"{after / before - 1:+.0%}"])
    print_table(f"{title}: p50 in ms", ["Candidates", first_name, second_name, "Change"], rows)


def threads(requests):
    store = trained_store("paper", "int8", distill=False)
    sides = [("1 thread", store, ["--threads", 1]), ("2 threads", store, ["--threads", 2])]
    _pair(
        "Paper size, int8, not distilled, by id, on two CPUs",
        sides,
        requests.by_id,
        requests,
        (200, 1000, 5000),
        ALL_CPUS[:2],
    )


def logging(requests):
    store = trained_store("default", "float32")
    for title, body in (
        ("top_k 20", partial(requests.by_id, top_k=20)),
        ("all returned, inline", requests.inline),
    ):
        with tempfile.TemporaryDirectory() as folder:
            sides = [("No log", store, []), ("--log-dir", store, ["--log-dir", folder])]
            _pair(f"Logging impressions, {title}", sides, body, requests, (200, 1000), SERVER_CPU)


def movielens(_):
    if not (data := os.environ.get("WIDERANK_DATA")):
        print("\nSkipped MovieLens-100K: WIDERANK_DATA is not set.")
        return
    folder, store, random = Path(data) / "movielens-100k", WORK / "movielens", np.random.default_rng(0)
    shutil.rmtree(store, ignore_errors=True)
    widerank("train", ROOT / "examples/movielens.yaml", "--train", folder / "train.csv.gz", "--store", store)
    with gzip.open(folder / "test.csv.gz", "rt") as ratings, (folder / "movies.csv").open() as catalog:
        rows, movies = list(csv.DictReader(ratings)), list(csv.DictReader(catalog))
    candidates = [
        {"id": m["movie_id"], "features": {"year": m["year"], "genres": m["genres"].split("|")}}
        for m in movies
    ]
    names, answers = ("user_id", "age", "gender", "occupation", "zip", "liked_movies"), []
    with Service(store, cpus=SERVER_CPU) as service, Connection(service.port) as connection:
        for row in random.choice(rows, 2000):
            request = {
                "context": {n: row[n] for n in names},
                "candidates": list(random.choice(candidates, 200, replace=False)),
            }
            answers.append(connection.post(json.dumps(request).encode()))
    assert all(answer.status == 200 for answer in answers)
    p50, p99 = np.percentile([answer.milliseconds for answer in answers], [50, 99])
    print(f"\nMovieLens-100K, 200 movies with their features: p50 {p50:.2f} ms, p99 {p99:.2f} ms")
