"""What a profile, a history and three counters cost; `/feedback`'s rate; and the memory of the live state."""

import json
import shutil
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.client import Connection
from benchmarks.common import WORK, print_table, train, widerank
from benchmarks.serving.contenders import OTHER_CPUS, SERVER_CPU, Contender
from benchmarks.serving.latency import in_turns
from benchmarks.serving.workload import SIZES, SPEC, trained_store
from testbed.processes import Redis, Service
from testbed.simulated import replaced

_PROFILE, _SHOWN = [f"c{number}" for number in range(10, 20)] + ["age", "visits"], 20
_USERS, _EVENTS_PER_BATCH = 5_000, 2_000


def _live_store():
    """The usual model, whose history and 12 context features now come from the service."""
    store, log = WORK / "live", pq.read_table(WORK / "recommender.parquet")
    shutil.rmtree(store, ignore_errors=True)
    pq.write_table(
        replaced(log, t=1.7e9 + np.arange(len(log))).drop_columns("history"), WORK / "live-log.parquet"
    )
    firsts = np.unique(log["user_id"], return_index=True)[1]
    pq.write_table(log.take(firsts).select(["user_id", *_PROFILE]), WORK / "live-users.parquet")
    context = {"history": {"type": "history"}, "activity": {"type": "counter", "by": "user_id"}}
    item = {
        "popularity": {"type": "counter", "by": "item_id", "half_life": "7d"},
        "taste": {"type": "counter", "by": ["user_id", "a0"]},
    }
    live = {
        "time": "t",
        "user_id": "user_id",
        "context": SPEC["context"] | context,
        "item": SPEC["item"] | item,
    }
    train(store, SPEC | live | {"model": SIZES["default"]}, WORK / "live-log.parquet")
    widerank("items", WORK / "catalog.parquet", "--store", store)
    widerank("users", WORK / "live-users.parquet", "--store", store)
    return store


def _thin(requests, context, items):
    kept = {name: value for name, value in context.items() if name not in (*_PROFILE, "history")}
    return requests.by_id(kept, items, top_k=_SHOWN)


def _events_per_second(service, requests):
    """Each of some new users sees 20 items and clicks them all, which fills a history."""
    events = []
    with Connection(service.port) as scoring, Connection(service.port, "/feedback") as feedback:
        for user in range(_USERS):
            request = requests.by_id({"user_id": f"new {user}"}, requests.draw(_SHOWN)[1], top_k=_SHOWN)
            answer = json.loads(scoring.post(request).body)
            events += [
                {"request_id": answer["request_id"], "id": entry["id"], "event": "click"}
                for entry in answer["scores"]
            ]
        # The events of one batch are of different rankings, which is the costly case.
        events = [event for place in range(_SHOWN) for event in events[place::_SHOWN]]
        bodies = [
            json.dumps(events[at : at + _EVENTS_PER_BATCH]).encode()
            for at in range(0, len(events), _EVENTS_PER_BATCH)
        ]
        started = time.perf_counter()
        assert {feedback.post(body).status for body in bodies} == {200}
        rate = len(events) / (time.perf_counter() - started)
        singles = [
            feedback.post(json.dumps(event | {"event": "view"}).encode()).milliseconds
            for event in events[:200]
        ]
    return f"{rate:,.0f}", f"{np.median(singles):.1f}"


def _redis_megabytes(redis):
    """Per million users, by the size of a hash that holds only their records."""
    (state,) = redis.client.keys("*:live:*")
    users = {field: value for field, value in redis.client.hscan_iter(state, "u*", 1000) if len(value) > 480}
    redis.client.hset("users", mapping=users)
    return redis.client.memory_usage("users", samples=0) / len(users)


def _cost_of_a_ranking(store, requests):
    """For 200 candidates, of which 20 are returned. The CPU time includes folding it into the live state."""
    with (
        Redis(cpus=OTHER_CPUS) as redis,
        tempfile.TemporaryDirectory(dir=WORK) as logs,
        Service(store, "--log-dir", logs, "--redis-url", redis.url, cpus=SERVER_CPU) as service,
        Connection(service.port) as link,
    ):
        bodies, (worker,) = [_thin(requests, *requests.draw(200)) for _ in range(_USERS)], service.workers()

        def totals():
            time.sleep(2)
            logged, info = (
                sum(path.stat().st_size for path in Path(logs).glob("impressions/*")),
                redis.client.info(),
            )
            seconds = sum(worker.cpu_times()[:2]), info["used_cpu_sys"] + info["used_cpu_user"]
            return np.array([1e6 * seconds[0], 1e6 * seconds[1], logged, info["used_memory"]])

        before = totals()
        assert {link.post(body).status for body in bodies} == {200}
        served = totals()
        redis.client.flushall()  # The worker then folds the same rankings again.
        costs = np.append(served - before, totals()[0] - served[0]) / len(bodies)
    header = [
        "Worker's CPU, microseconds",
        "Redis's CPU, microseconds",
        "Log, bytes",
        "Redis, bytes",
        "Folding alone, microseconds",
    ]
    print_table("What one ranking costs, with live features", header, [[f"{cost:,.0f}" for cost in costs]])


def main(requests):
    plain, store = trained_store("default", "float32"), _live_store()
    _cost_of_a_ranking(store, requests)
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(cpus=OTHER_CPUS))

        def serving(of, *flags):
            logs = stack.enter_context(tempfile.TemporaryDirectory(dir=WORK))
            return stack.enter_context(Service(of, "--log-dir", logs, *flags, cpus=SERVER_CPU))

        running = {
            "All sent in the request": Contender(
                serving(plain, "--redis-url", redis.url), "/score", partial(requests.by_id, top_k=_SHOWN)
            ),
            "Live, Redis": Contender(
                serving(store, "--redis-url", redis.url), "/score", partial(_thin, requests)
            ),
            "Live, embedded": Contender(serving(store), "/score", partial(_thin, requests)),
        }
        in_turns(running, requests, 1000)
        rows = []
        for count in (200, 1000):
            (usual, _), *live = in_turns(running, requests, count).values()
            rows.append(
                [f"{count:,}", f"{usual:.2f}", *(f"{p50:.2f} ({p50 - usual:+.2f})" for p50, _ in live)]
            )
        print_table(
            "Live features: p50 in ms, by id, with top_k 20 and a log", ["Candidates", *running], rows
        )
        rows = [[name, *_events_per_second(running[name].server, requests)] for name in list(running)[1:]]
        print_table(
            "/feedback on one CPU",
            ["", f"Events per second, in batches of {_EVENTS_PER_BATCH:,}", "p50 of one event, ms"],
            rows,
        )
        print(f"\nRedis holds {_redis_megabytes(redis):,.0f} MB per million users with a full history.")
