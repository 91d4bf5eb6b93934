"""Live state through faults: users rank and click in turn, and every score is checked."""

import json
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from benchmarks.client import Connection
from benchmarks.common import WORK, print_table, train
from benchmarks.serving.workload import SPEC as WORKLOAD
from testbed.processes import Redis, Service, by_id, wait_for
from widerank import Scorer
from widerank.shop import LIVE_SPEC, Shop

_USERS, _ITEMS, _LAST = 20, [f"i{number}" for number in range(30)], 10


class Clickers:
    """It knows each user's acknowledged clicks, and so the score that they must get."""

    def __init__(self, service, store):
        self._service, self._scorer = service, Scorer.load(store)
        self._clicks, self.counts, self.worst_ms = defaultdict(list), Counter(), 0
        self._stopping = threading.Event()

    def _post(self, path, content):
        """Sent again until it is answered, as a frontend would."""
        while True:
            try:
                with Connection(self._service.port, path) as connection:
                    if (answer := connection.post(json.dumps(content).encode())).status == 200:
                        self.worst_ms = max(self.worst_ms, answer.milliseconds * (path == "/score"))
                        return json.loads(answer.body)
            except OSError:
                pass
            self.counts["Sent again"] += 1
            time.sleep(0.05)

    def check(self, user):
        answer, clicks = (
            self._post("/score", {"context": {"user_id": user}, "candidates": _ITEMS}),
            self._clicks[user],
        )
        context = {"user_id": user, "recent": clicks[-_LAST:], "activity": [len(clicks)] * 2}
        scores, expected = by_id(answer), by_id(self._scorer.score(context, _ITEMS))
        is_wrong = any(abs(scores[item] - expected[item]) > 1e-5 for item in _ITEMS)
        self.counts.update(
            {
                "Rankings": 1,
                "Degraded": "degraded" in answer,
                "Wrong, unmarked": is_wrong and "degraded" not in answer,
            }
        )
        return answer, is_wrong

    def _run(self):
        for number in count():
            if self._stopping.wait(0.005):
                return
            user, item = f"new {number % _USERS}", _ITEMS[number * 7 % len(_ITEMS)]
            shown = {"request_id": self.check(user)[0]["request_id"], "id": item}
            self._post("/feedback", [shown | {"event": event} for event in ("view", "click")])
            self._clicks[user].append(item)
            self.counts["Clicks"] += 1

    def users_with_lost_events(self):
        def is_wrong(user):
            return wait_for(lambda: "degraded" not in (checked := self.check(user))[0] and checked)[1]

        return sum(map(is_wrong, list(self._clicks)))

    def through(self, fault):
        self.counts, self.worst_ms, thread = Counter(), 0, threading.Thread(target=self._run)
        self._stopping.clear()
        thread.start()
        time.sleep(1)
        fault()
        time.sleep(3)
        self._stopping.set()
        thread.join()
        names = ("Rankings", "Clicks", "Sent again", "Degraded", "Wrong, unmarked")
        return {name: self.counts[name] for name in names} | {
            "Worst ms": f"{self.worst_ms:.0f}",
            "Users with lost events": self.users_with_lost_events(),
        }


def main():
    with ExitStack() as stack:
        folder, shop, spec = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(dir=WORK))),
            Shop(),
            yaml.safe_load(LIVE_SPEC),
        )
        for name, table in (("log", shop.log(20_000)), ("users", shop.profiles()), ("items", shop.catalog())):
            pq.write_table(table, folder / f"{name}.parquet")
        spec["item"] = {name: feature for name, feature in spec["item"].items() if isinstance(feature, str)}
        tables = {name: str(folder / f"{name}.parquet") for name in ("users", "items")}
        train(
            store := folder / "models",
            spec | {"data": tables, "training": WORKLOAD["training"]},
            folder / "log.parquet",
        )
        servers = [stack.enter_context(Redis())]
        service = stack.enter_context(
            Service(store, "--log-dir", folder / "logs", "--redis-url", servers[0].url, workers=2)
        )

        def restart():
            servers[-1].kill()
            time.sleep(1)
            servers.append(stack.enter_context(Redis(port=servers[0].port)))

        def freeze():
            servers[-1].process.send_signal(signal.SIGSTOP)
            time.sleep(4)
            servers[-1].process.send_signal(signal.SIGCONT)

        faults = {
            "Steady": lambda: None,
            "Redis flushed": lambda: servers[-1].client.flushall(),
            "Redis restarted empty": restart,
            "Redis frozen": freeze,
            "A worker killed": lambda: service.workers()[0].kill(),
        }
        clickers = Clickers(service, store)
        results = {name: clickers.through(fault) for name, fault in faults.items()}
    print_table(
        "Live state under faults",
        ["", *results["Steady"]],
        [[name, *of.values()] for name, of in results.items()],
    )
    if any(of["Wrong, unmarked"] or of["Users with lost events"] for of in results.values()):
        raise SystemExit("A score was wrong and unmarked, or an acknowledged event was lost.")
