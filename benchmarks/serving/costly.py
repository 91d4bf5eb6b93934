"""The costliest requests that the limits allow. None that is accepted may take over a second."""

import json
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from benchmarks.client import Connection
from benchmarks.common import WORK, megabytes, print_table, train
from benchmarks.serving.workload import SPEC as WORKLOAD
from testbed.processes import Redis, Service
from testbed.simulated import replaced
from widerank.shop import SPEC, Shop

_MARKS = "a" + "\u0301" * 2047 + "\u0316" * 2048  # In the opposite of their canonical order.


def _inline(count, **features):
    """Each value is a function of the candidate's number."""
    return [{"id": n, "features": {name: make(n) for name, make in features.items()}} for n in range(count)]


def _requests():
    yield "1 MB of combining marks", {"candidates": [f"{n}{_MARKS[:-4]}" for n in range(128)]}
    yield "16 MB of combining marks", {"candidates": [f"{n}{_MARKS[:-4]}" for n in range(2000)]}
    yield "16 MB of accented ids", {"candidates": [f"{n}" + "\u00e9" * 400 for n in range(20_000)]}
    nested = json.loads("[" * 13 + "]" * 13)
    yield "16 MB of nested `extra`", {"candidates": [1], "extra": {"a": [nested] * 600_000}}
    yield "Nested `extra` on candidates", {"candidates": [{"id": 1, "extra": {"a": [nested] * 70}}] * 1000}
    yield "990,000 tags", {"candidates": _inline(99, tags=lambda n: [f"{n}-{t}" for t in range(10_000)])}
    yield (
        "900,000 float tags",
        {"candidates": _inline(20_000, tags=lambda n: [n + t / 64 for t in range(45)])},
    )
    yield "990,000 tags in printed lists", {"candidates": _inline(99, tags=lambda n: str([n] * 9999 + ["a"]))}
    yield "Lists without commas", {"candidates": _inline(800, tags=lambda n: f"[{f'{n % 10} ' * 9999}]")}
    yield (
        "20,000 dates in words",
        {"candidates": _inline(20_000, added=lambda n: f"Jan 31, 2024 5:{n % 60:02} PM")},
    )
    yield "13 MB of long integers", {"candidates": _inline(20_000, brand=lambda n: 10**600 + n)}
    yield (
        "4 million cross terms",
        {"context": {"history": list(range(10_000))}, "candidates": list(range(399))},
    )
    names = [{"id": n, "features": {f"{n}-{k}": 0 for k in range(45)}} for n in range(20_000)]
    yield "900,000 unknown features", {"candidates": names}
    yield "5,000 explanations", {"candidates": list(range(20_000)), "top_k": 5000, "explain": True}


def costly_requests(_):
    rows, spec, log = [], yaml.safe_load(SPEC) | {"training": WORKLOAD["training"]}, Shop().log(20_000)
    spec["item"]["added"] = "time"
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        folder = Path(name)
        pq.write_table(replaced(log, added=log["timestamp"]), folder / "log.parquet")
        train(folder / "models", spec, folder / "log.parquet")
        flags = ("--log-dir", folder / "logs", "--redis-url")
        with Redis() as redis, Service(folder / "models", *flags, redis.url) as service:
            (worker,) = service.workers()
            for title, request in _requests():
                body = json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode()
                with Connection(service.port) as connection:
                    answer = connection.post(body)
                time.sleep(1.2)  # Until the impression is written.
                cells = [f"{len(body) / 1e6:.1f}", answer.status, f"{answer.milliseconds:.0f}"]
                rows.append([title, *cells, f"{megabytes(worker):.0f}"])
    print_table("Costly requests", ["", "MB", "Status", "ms", "Worker's memory after, MB"], rows)
