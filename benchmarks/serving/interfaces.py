"""The Python API and the command line, on a small and a large input."""

import json
import shutil
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks.client import Connection
from benchmarks.common import WORK, cpu_seconds, print_table, train, widerank
from benchmarks.serving.contenders import SERVER_CPU
from benchmarks.serving.workload import trained_store
from testbed.processes import Service
from widerank.shop import SPEC, Shop, save_csv
from widerank_core.ranking.scorer import Scorer

_ROWS = (10_000, 1_000_000)
_CANDIDATES, _SHOWN = 50, 20


def python_beside_http(requests):
    store, rows = trained_store("default", "float32"), []
    scorer = Scorer.load(store)
    with Service(store, cpus=SERVER_CPU) as service, Connection(service.port) as link:
        for count in (10, 1000):
            for title, form in (("by id", requests.by_id), ("inline", requests.inline)):
                times = []
                for _ in range(400):
                    request = json.loads(form(*requests.draw(count)))
                    started = time.perf_counter()
                    scorer.score(request["context"], request["candidates"])
                    scored = time.perf_counter()
                    msgspec.json.decode((answer := link.post(msgspec.json.encode(request))).body)
                    times.append(
                        [
                            1000 * (scored - started),
                            1000 * (time.perf_counter() - scored),
                            answer.milliseconds,
                        ]
                    )
                rows.append([f"{count:,} {title}", *(f"{ms:.2f}" for ms in np.median(times[200:], axis=0))])
    print_table(
        "p50 in ms", ["", "Scorer.score", "HTTP, from and to Python objects", "HTTP, bytes alone"], rows
    )


def _shop_store():
    if not (store := WORK / "shop").exists():
        pq.write_table(Shop().log(40_000), log := WORK / "shop.parquet")
        train(store, yaml.safe_load(SPEC), log)
        save_csv(items := WORK / "shop-items.csv", Shop().catalog())
        widerank("items", items, "--store", store)
    return store


def _log_rankings(store, folder, rows):
    """Requests by id. Half of the rankings get a click."""
    random = np.random.default_rng(0)
    contexts = pa.table(Shop().contexts(random.integers(2000, size=rows // _SHOWN))).to_pylist()
    with (
        Service(store, "--log-dir", folder) as service,
        Connection(service.port) as link,
        Connection(service.port, "/feedback") as feedback,
    ):
        clicks = []
        for context in contexts:
            candidates = [f"i{item}" for item in random.integers(500, size=_CANDIDATES)]
            request = {"context": context, "candidates": candidates, "top_k": _SHOWN}
            answer = json.loads(link.post(json.dumps(request).encode()).body)
            clicks.append(
                {"request_id": answer["request_id"], "id": answer["scores"][0]["id"], "event": "click"}
            )
            if len(clicks) == 500:
                assert feedback.post(json.dumps(clicks[::2]).encode()).status == 200
                clicks = []


def commands(_):
    store, speeds = _shop_store(), {}
    for rows in _ROWS:
        with tempfile.TemporaryDirectory(dir=WORK) as name:
            log, folder = Shop().log(rows, sample=1), Path(name)
            save_csv(folder / "log.csv", log)
            pq.write_table(log, folder / "log.parquet")
            _log_rankings(store, folder / "logs", rows)
            for title, arguments in {
                "evaluate, CSV": ["evaluate", folder / "log.csv"],
                "evaluate, Parquet": ["evaluate", folder / "log.parquet"],
                "predict, CSV": ["predict", folder / "log.csv", "-o", folder / "scored.csv"],
                "predict, Parquet": ["predict", folder / "log.parquet", "-o", folder / "scored.parquet"],
                "dataset": ["dataset", folder / "logs", "-o", folder / "day.parquet", "--window", "1s"],
            }.items():
                seconds = min(cpu_seconds(*arguments, "--store", store) for _ in range(2))
                speeds.setdefault(title, []).append(f"{rows / seconds:,.0f}")
    header = ["Rows", *(f"{rows:,}" for rows in _ROWS)]
    print_table("Rows per CPU second, start-up included", header, [[t, *of] for t, of in speeds.items()])
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        copy = shutil.copytree(store, Path(name) / "models")
        widerank("export", "--store", copy, "--set", "export.distill=false", "--no-promote")
        steps = [["versions"], ["promote", 2], ["rollback"]]
        seconds = np.median(
            [[cpu_seconds(*step, "--store", copy) for step in steps] for _ in range(5)], axis=0
        )
    print_table("CPU seconds", [step[0] for step in steps], [[f"{value:.2f}" for value in seconds]])
