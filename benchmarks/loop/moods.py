"""Live features against the same model without them, among simulated shoppers whose wishes change quickly.

A visit has several rankings. In each visit the shopper is after one category, and may turn to another between
two rankings. A few items trend at a time, and others take over several times a day.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks.client import Connection
from benchmarks.common import print_table, train, widerank
from benchmarks.loop.shoppers import ATTENTION, CANDIDATES, SHOWN
from testbed.processes import Service, wait_for
from widerank.shop import LIVE_SPEC, Shop
from widerank_core.hashing import uniform
from widerank_core.logits import sigmoid

# Simulated time runs as fast as the requests do, about 200 rankings a second, so the half-lives are seconds.
_SECONDS_PER_RANKING = 0.005
_RANKINGS_PER_VISIT, _TURNS, _RANKINGS_PER_TREND = 6, 0.2, 3_000
_LOGGED_VISITS, _SERVED_VISITS = 4_000, 2_500


def _rankings(shop, visits, seed):
    """Each one's user and candidates, and the chance of a click on each candidate if it is looked at."""
    random, categories = (
        np.random.default_rng(seed),
        np.unique(shop.catalog()["category"], return_inverse=True)[1],
    )
    for visit, user in enumerate(shop.visitors(visits, random)):
        for step in range(_RANKINGS_PER_VISIT):
            if step == 0 or random.random() < _TURNS:
                wanted = random.integers(categories.max() + 1)
            items = shop.retrieved(CANDIDATES, 0, random, replace=False)
            trend = (visit * _RANKINGS_PER_VISIT + step) // _RANKINGS_PER_TREND
            usual = shop.probabilities(np.full(CANDIDATES, user), items)
            lift = 2.5 * (categories[items] == wanted) + 2 * (
                uniform(items.astype(np.uint64), f"{seed} {trend}") < 0.05
            )
            yield user, items, sigmoid(np.log(usual / (1 - usual)) + lift - 0.7), random


def _log(shop):
    rows = []
    for number, (user, items, chances, random) in enumerate(_rankings(shop, _LOGGED_VISITS, 0)):
        for place, clicked in enumerate(random.random(SHOWN) < chances[:SHOWN] * ATTENTION):
            rows.append(
                (1.7e9 + number * _SECONDS_PER_RANKING, f"u{user}", f"i{items[place]}", place + 1, clicked)
            )
    return pa.table(list(zip(*rows, strict=True)), ["timestamp", "user_id", "item_id", "position", "clicked"])


def live_against_static(folder):
    shop, store, logs = Shop(), folder / "moods", folder / "logs"
    for name, table in (("log", _log(shop)), ("users", shop.profiles()), ("items", shop.catalog())):
        pq.write_table(table, folder / f"{name}.parquet")
    live = yaml.safe_load(LIVE_SPEC) | {"position": "position", "live": {"delay": 0}}
    live["data"] = {name: str(folder / f"{name}.parquet") for name in ("users", "items")}
    static = live | {
        side: {n: f for n, f in live[side].items() if isinstance(f, str)} for side in ("context", "item")
    }
    live["item"]["popularity"]["half_life"] = "3s"
    live["item"]["mood"] = {"type": "counter", "by": ["user_id", "category"], "half_life": "0.05s"}
    train(store, static, folder / "log.parquet")
    train(store, live, folder / "log.parquet", "--no-promote")
    widerank("experiment", "start", 2, "--share", 0.5, "--by", "user_id", "--store", store)
    with (
        Service(store, "--log-dir", logs) as service,
        Connection(service.port) as scoring,
        Connection(service.port, "/feedback") as feedback,
    ):
        wait_for(lambda: '"trial_version":2' in service.log)
        for user, items, chances, random in _rankings(shop, _SERVED_VISITS, 1):
            request = {
                "context": {"user_id": f"u{user}"},
                "candidates": shop.item_ids[items].tolist(),
                "top_k": SHOWN,
            }
            answer = json.loads(scoring.post(json.dumps(request).encode()).body)
            shown = np.array([request["candidates"].index(entry["id"]) for entry in answer["scores"]])
            clicked = items[shown[random.random(SHOWN) < chances[shown] * ATTENTION]]
            events = [
                {"request_id": answer["request_id"], "id": f"i{item}", "event": "click"} for item in clicked
            ]
            assert feedback.post(json.dumps(events).encode()).status == 200
    report = widerank("experiment", "report", logs)
    rates = (f"{report['arms'][arm]['click_rate']:.2%}" for arm in ("control", "treatment"))
    row = [*rates, f"{report['lift']:+.1%}", "{:+.1%} to {:+.1%}".format(*report["lift_interval"])]
    print_table(
        "Simulated moods and trends: the click rate",
        ["Without live features", "With", "Lift", "95% interval"],
        [row],
    )
