"""What one feature of each kind costs a request, on both sides of a small simulated model."""

import shutil

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.client import Connection
from benchmarks.common import WORK, print_table, train, widerank
from benchmarks.serving.contenders import SERVER_CPU
from benchmarks.serving.workload import SPEC
from testbed.processes import Service
from testbed.simulated import long_tailed

_ITEMS, _ROWS, _CANDIDATES, _REQUESTS = 5_000, 20_000, 200, 300
_RANDOM = np.random.default_rng(0)


def _words(count):
    return [f"w{word}" for word in long_tailed(5_000, count, _RANDOM)]


_KINDS = {
    "category": ("category", lambda: _words(1)[0]),
    "6 words of text, crossed": ("text", lambda: " ".join(_words(6))),
    "6 weighted values, crossed": (
        {"type": "categories", "weight_separator": ":"},
        lambda: "|".join(f"{word}:{_RANDOM.random():.2f}" for word in _words(6)),
    ),
    "vector of 64": ("vector", lambda: _RANDOM.normal(size=64).round(4).tolist()),
}


def _trained_store(keys, draw):
    store, log, catalog = (WORK / f"kinds{ending}" for ending in ("", "-log.parquet", "-items.parquet"))
    shutil.rmtree(store, ignore_errors=True)
    items, shown = (
        pa.table({"id": range(_ITEMS), "its": [draw() for _ in range(_ITEMS)]}),
        long_tailed(_ITEMS, _ROWS, _RANDOM),
    )
    rows = items.take(shown).append_column("mine", [[draw() for _ in range(_ROWS)]])
    pq.write_table(rows.append_column("click", [_RANDOM.random(_ROWS) < 0.1 + 0.2 * (shown % 2)]), log)
    pq.write_table(items, catalog)
    spec = {
        "label": "click",
        "item_id": "id",
        "context": {"mine": keys},
        "item": {"id": "category", "its": keys},
    }
    train(
        store, spec | {"crosses": [["mine", "its"]] * (keys != "vector"), "training": SPEC["training"]}, log
    )
    widerank("items", catalog, "--store", store)
    return store


def _median_ms(connection, draw, is_inline):
    times = []
    for _ in range(_REQUESTS):
        ids = _RANDOM.choice(_ITEMS, _CANDIDATES, replace=False).tolist()
        candidates = [{"id": item, "features": {"its": draw()}} for item in ids] if is_inline else ids
        answer = connection.post(msgspec.json.encode({"context": {"mine": draw()}, "candidates": candidates}))
        assert answer.status == 200, answer.body
        times.append(answer.milliseconds)
    return f"{np.median(times):.2f}"


def main(_):
    rows = []
    for name, (keys, draw) in _KINDS.items():
        with (
            Service(_trained_store(keys, draw), cpus=SERVER_CPU) as service,
            Connection(service.port) as connection,
        ):
            rows.append([name, *(_median_ms(connection, draw, is_inline) for is_inline in (False, True))])
    print_table(
        f"Feature kinds: p50 in ms for {_CANDIDATES} candidates", ["Kind", "By id", "Inline, all new"], rows
    )
