"""Cold caches, a catalog of a million items, and 5 million vocabulary values in Redis."""

import json
import shutil
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.client import Connection
from benchmarks.common import WORK, megabytes, print_table, train, widerank
from benchmarks.serving.contenders import OTHER_CPUS, SERVER_CPU
from benchmarks.serving.workload import SPEC, item_rows, trained_store
from testbed.processes import Redis, Service

_MILLION = 1_000_000


def _percentiles(connection, bodies):
    answers = [connection.post(body) for body in bodies]
    assert all(answer.status == 200 for answer in answers)
    return "{:.2f} / {:.2f}".format(*np.percentile([answer.milliseconds for answer in answers], [50, 99]))


def catalog(requests):
    small, large, random = trained_store("paper", "float32"), WORK / "paper-million", np.random.default_rng(0)
    shutil.rmtree(large, ignore_errors=True)
    pq.write_table(pa.table(item_rows(np.arange(_MILLION))), WORK / "million.parquet")
    widerank("items", WORK / "million.parquet", "--store", shutil.copytree(small, large))
    rows = []
    for name, store, items in (("50,000 items", small, 50_000), ("1,000,000 items", large, _MILLION)):
        with Redis(cpus=OTHER_CPUS) as redis:
            started = time.perf_counter()
            with (
                Service(store, "--redis-url", redis.url, cpus=SERVER_CPU) as service,
                Connection(service.port) as link,
            ):
                row = [name, f"{time.perf_counter() - started:.1f}"]
                row.append(_percentiles(link, [requests.by_id(*requests.draw(500)) for _ in range(20)]))
                spread = (
                    requests.by_id(requests.draw(1)[0], random.integers(items, size=500)) for _ in range(1000)
                )
                rows.append([*row, _percentiles(link, spread), f"{megabytes(service.workers()[0]):.0f}"])
    header = ["Catalog", "Start, s", "First 20 requests", "Ids spread evenly", "Worker's memory, MB"]
    print_table("Cold caches, trained at the paper's size, 500 by id: p50 / p99 in ms", header, rows)


def vocabulary(_):
    store, users, random = WORK / "five-million", np.arange(5_560_000), np.random.default_rng(0)
    if not store.exists():
        pq.write_table(
            pa.table({"user": users, "click": random.random(len(users)) < 0.1}), WORK / "users.parquet"
        )
        training = SPEC["training"] | {"min_count": 1, "max_vocabulary": 5 * _MILLION, "batch_size": 16_384}
        spec = {
            "label": "click",
            "context": {"user": "categories"},
            "model": {"kind": "wide"},
            "training": training,
        }
        train(store, spec, WORK / "users.parquet")

    def body(count, highest):
        return json.dumps(
            {"context": {"user": random.integers(highest, size=count).tolist()}, "candidates": [1]}
        ).encode()

    with (
        Redis(cpus=OTHER_CPUS) as redis,
        Service(store, "--redis-url", redis.url, cpus=SERVER_CPU) as service,
    ):
        (worker,), link = service.workers(), Connection(service.port)
        before = service.metric("widerank_redis_round_trips_total")
        latency = _percentiles(link, [body(1, len(users)) for _ in range(1000)])
        trips = (service.metric("widerank_redis_round_trips_total") - before) / 1000
        rows = [["Redis's memory, MB", f"{redis.client.info()['used_memory'] / 1e6:.0f}"]]
        rows += [["Round trips for a user who is not cached", f"{trips:.2f}"], ["Its p50 / p99, ms", latency]]
        rows.append(["Worker's memory at the start, MB", f"{megabytes(worker):.0f}"])
        for name, highest in (("known", len(users)), ("more known", len(users)), ("unseen", 2**60)):
            _percentiles(link, (body(2000, highest) for _ in range(500)))
            rows.append([f"After a million {name} values, MB", f"{megabytes(worker):.0f}"])
    print_table("5 million values in Redis", ["", ""], rows)
