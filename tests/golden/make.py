"""Makes the golden store of a release, from simulated data: python -m tests.golden.make format-N

Run it once for each new stored format, at the commit that releases it. Never remake an older one.
"""

import json
import sys
import tarfile
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import yaml

import widerank
from testbed.processes import Service, wait_for
from testbed.simulated import replaced
from tests.support import cli, quick, save, shop_spec
from widerank import shop
from widerank.shop import Shop, save_csv

GOLDEN_SHOP = Shop(users=40, items=20, click_rate=0.3)
SPEC = shop_spec(
    data={"train": "log.parquet"},
    position="position",
    weight="weight",
    context={"timestamp": "time", "device": {"type": "category", "hash_buckets": 8}},
    item={"price": {"type": "number", "boundaries": [15, 40]}},
    model={"embedding_dim": 2, "hidden": [8, 4]},
    training={"epochs": 8, "batch_size": 64},
    crosses=[
        {"features": ["history", "item_id"], "hash_buckets": 256},
        {"features": ["country", "price"], "hash_buckets": 64},
    ],
)


def log(rows, day, first_position):
    """What is shown further down loses clicks."""
    random, table = np.random.default_rng(day), GOLDEN_SHOP.log(rows, day)
    place = random.integers(3, size=rows)
    clicked = table["clicked"].to_numpy() * (random.random(rows) < 0.7**place)
    return replaced(table, clicked=clicked, position=place + first_position, weight=1 + np.arange(rows) % 2)


def requests():
    rows = GOLDEN_SHOP.log(12, day=1).to_pylist()
    inline = [{"id": "i2", "features": {"price": 99.5}}, {"id": "new", "features": {"tags": ["eco", "x"]}}]
    return [
        {
            "context": {name: row[name] for name in SPEC["context"]},
            "candidates": [row["item_id"], 7, *inline],
            "top_k": 4,
        }
        for row in rows
    ]


def serve_and_click():
    with Service("store", "--log-dir", "logs") as service:
        for number, request in enumerate(requests()):
            answer = service.score(request | {"extra": {"page": "home"}})
            sent = {0: [(0, "click")], 1: [(0, "view"), (2, "view")], 2: []}[number % 3]
            events = [
                {"request_id": answer["request_id"], "id": answer["scores"][place]["id"], "event": event}
                for place, event in sent
            ]
            service.client.post("/feedback", json=events).raise_for_status()
            time.sleep(0.01)
        wait_for(lambda: service.metric("widerank_impressions_written_total") == len(requests()))


LIVE_SPEC = quick(
    yaml.safe_load(shop.LIVE_SPEC),
    data={"train": "live-log.parquet", "users": "users.parquet", "items": "items.parquet"},
    events=["purchase"],
    live={"expiry": "36500d"},  # The state must outlast this archive.
    context={
        "member": "boolean",
        "query": "text",
        "interests": {"type": "categories", "weight_separator": ":"},
    },
    item={
        "embedding": {"type": "vector", "inline": True},
        "popularity": {"type": "counter", "by": "item_id"},
    },
    target_statistics=["item_id", ["country", "category"]],
    model={"embedding_dim": 2, "hidden": [8, 4]},
    export={"distill": [4, 2]},
    crosses=[{"features": ["recent", "item_id"], "hash_buckets": 64}],
)


def live_log(rows, day):
    random = np.random.default_rng(day)
    return replaced(
        GOLDEN_SHOP.log(rows, day),
        member=random.random(rows) < 0.5,
        query=random.choice(["red shoes", "Blue Shoes"], rows),
        interests=random.choice(["sport:0.7|news:0.1", "news:2"], rows),
        embedding=random.normal(size=(rows, 2)).tolist(),
    )


def live_requests():
    context = {"member": True, "query": "shoes", "interests": {"news": 1}}
    candidates = ["i1", "i2", {"id": "i3", "features": {"embedding": [0.5, -1]}}]
    return [{"context": context | {"user_id": user}, "candidates": candidates} for user in ("u1", "u2", "u3")]


def make_live():
    """A second store and log folder, with live features, every feature kind, and changes to both tables."""
    save("live-log.parquet", live_log(2000, day=0))
    save("users.parquet", GOLDEN_SHOP.profiles())
    save("items.parquet", GOLDEN_SHOP.catalog())
    widerank.train(LIVE_SPEC, "live-store")
    cli(
        "items",
        save("prices.parquet", {"item_id": ["i1"], "price": [99.5]}),
        "--upsert",
        "--store",
        "live-store",
    )
    with Service("live-store", "--log-dir", "live-logs") as service:
        for request in live_requests():
            answer = service.score(request | {"top_k": 2})
            clicked = {"request_id": answer["request_id"], "id": answer["scores"][1]["id"]}
            events = [clicked | {"event": "click"}, clicked | {"event": "purchase", "value": 9.5}]
            service.client.post("/feedback", json=events).raise_for_status()
        service.client.post("/users", json={"id": "u1", "features": {"age": 70}}).raise_for_status()
        service.client.delete("/users/u2").raise_for_status()
        time.sleep(2)  # For the counters across users.
        return [service.score(request)["scores"] for request in live_requests()]


def make(target):
    """Works in the current folder, so that the store holds relative paths."""
    save("log.parquet", log(2000, day=0, first_position=0))
    widerank.train(SPEC, "store")
    widerank.train(SPEC, "store", overrides=["export.precision=int8", "training.seed=1"], promote=False)
    save_csv(Path("items.csv"), GOLDEN_SHOP.catalog())
    cli("items", "items.csv", "--store", "store")
    cli("promote", 2, "--store", "store")
    serve_and_click()
    time.sleep(1)
    cli("dataset", "logs", "-o", "rows.parquet", "--window", "1s")
    scorers = {version: widerank.Scorer.load("store", version) for version in (1, 2)}
    expected = {
        "requests": requests(),
        "scores": {v: [s.score(**request)["scores"] for request in requests()] for v, s in scorers.items()},
        "metrics": cli("evaluate", "log.parquet", "--store", "store", "--json").json,
        "rows": pq.read_table("rows.parquet").to_pylist(),
        "live_scores": make_live(),
    }
    target.with_suffix(".json").write_text(json.dumps(expected, default=str) + "\n")
    with tarfile.open(target.with_suffix(".tar.gz"), "w:gz") as archive:
        for folder in ("store", "logs", "live-store", "live-logs"):
            archive.add(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        make(Path(__file__).with_name(sys.argv[1]))
