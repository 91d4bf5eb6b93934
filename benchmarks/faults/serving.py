"""Steady, verified traffic to two workers, through swaps and faults."""

import json
import shutil
import signal
import tempfile
import threading
import time
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import yaml

from benchmarks.client import Answer, Connection, at_fixed_rate
from benchmarks.common import WORK, megabytes, print_table, train
from benchmarks.serving.workload import SPEC as WORKLOAD
from testbed.processes import Redis, Service, by_id, wait_for
from widerank import Scorer, releases
from widerank.shop import SPEC, Shop
from widerank.tables import replace_table
from widerank_core.store.store import Store
from widerank_service.redis.tables import PREFIX

_SENDERS, _PAUSE = 2, 0.01


class Traffic:
    """Each request has a new connection, so that both workers get some. Every score is checked."""

    def __init__(self, port, requests, expected):
        self._port, self._expected = port, expected
        self._bodies = cycle(
            [(number, json.dumps(request).encode()) for number, request in enumerate(requests)]
        )
        self.answers, self._stopping = [], threading.Event()
        self._senders = [threading.Thread(target=self._send) for _ in range(_SENDERS)]

    def _send(self):
        while not self._stopping.wait(_PAUSE):
            number, body = next(self._bodies)
            try:
                with Connection(self._port) as connection:
                    answer = connection.post(body)
            except OSError:
                answer = Answer(0, 0, b"")
            self.answers.append((answer.status, answer.milliseconds, self._is_wrong(number, answer)))

    def _is_wrong(self, number, answer):
        if answer.status != 200:
            return answer.status not in (0, 503)
        content = json.loads(answer.body)
        if content["model_version"] not in self._expected:
            return True
        scores, expected = by_id(content), self._expected[content["model_version"]][number]
        return scores.keys() != expected.keys() or any(
            abs(scores[item] - expected[item]) > 1e-5 for item in scores
        )

    def __enter__(self):
        for sender in self._senders:
            sender.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for sender in self._senders:
            sender.join()


class Trial:
    def __init__(self, folder, stack):
        self.store, self.stack, shop, random = (
            Store(folder / "models"),
            stack,
            Shop(),
            np.random.default_rng(0),
        )
        for day in (0, 1):
            pq.write_table(shop.log(40_000, day), folder / "log.parquet")
            spec = yaml.safe_load(SPEC) | {"training": WORKLOAD["training"]}
            train(self.store.root, spec, folder / "log.parquet", *["--no-promote"] * day)
        pq.write_table(shop.catalog(), folder / "items.parquet")
        replace_table(self.store, "items", folder / "items.parquet")
        contexts = shop.log(2000).select(list(spec["context"])).to_pylist()
        self.requests = [
            {"context": c, "candidates": shop.item_ids[shop.retrieved(100, 0, random, False)].tolist()}
            for c in contexts
        ]
        scorers = (Scorer.load(self.store.root, version) for version in (1, 2))
        self.expected = {s.version: [by_id(s.score(**request)) for request in self.requests] for s in scorers}
        self.redis = stack.enter_context(Redis())
        # A tiny cache, so that every request depends on Redis.
        self.flags = ("--redis-url", self.redis.url, "--vocabulary-cache-entries", 8)
        self.service, self.notes = stack.enter_context(Service(self.store.root, *self.flags, workers=2)), []

    def until_logged(self, text, action, times=2):
        """Does the action, and gives the seconds until each worker has logged the text."""
        before = self.service.log.count(text)
        action()
        started = time.monotonic()
        wait_for(lambda: self.service.log.count(text) >= before + times)
        return time.monotonic() - started

    def swaps(self):
        def memory():
            return max(map(megabytes, self.service.workers()))

        seconds, sizes = [], []
        for _ in range(10):
            for change in (lambda: releases.promote(self.store, 2), lambda: releases.rollback(self.store)):
                seconds.append(self.until_logged('"message":"serving"', change))
            sizes.append(memory())
        self.notes.append(
            f"A worker's memory after 2 swaps: {sizes[0]:.0f} MB; after 20: {sizes[-1]:.0f} MB."
        )
        return max(seconds)

    def new_catalog(self):
        return self.until_logged(
            '"message":"serving"',
            lambda: replace_table(self.store, "items", self.store.root.parent / "items.parquet"),
        )

    def damaged_versions(self):
        damages = {
            "pair.onnx": lambda content: content[:-100],
            "tables.bin": lambda content: bytes([content[0] ^ 1]) + content[1:],
            "manifest.json": lambda content: content.replace(b'"format": ', b'"format": 9', 1),
        }
        for version, (name, damage) in enumerate(damages.items(), 3):
            path = shutil.copytree(self.store.root / "2", self.store.root / str(version)) / name
            path.write_bytes(damage(path.read_bytes()))
            self.until_logged(
                "refused what the store names",
                lambda version=version: self.store.change(lambda _: {"history": (1, version)}),
            )
            time.sleep(1)
        self.store.change(lambda _: {"history": (1,)})

    def outage(self, begin, end):
        """The seconds from Redis's return until both workers use it again."""
        self.until_logged("redis cannot be used", begin)
        time.sleep(2)
        return self.until_logged("redis is usable", end)

    def loss(self, action):
        """The seconds until Redis holds the live version's tables again, and they are in use."""
        started = time.monotonic()
        action()
        wait_for(lambda: self.redis.tables() >= self.live_tables().keys())
        wait_for(lambda: self.service.client.get("/readyz").json()["redis"] == "up")
        seconds = time.monotonic() - started
        time.sleep(2)
        return seconds

    def live_tables(self):
        fields = self.store.bundle(1).manifest.layout.vocabularies
        return {(PREFIX + field.table).encode(): field.size for field in fields}

    def evict(self):
        tables = self.live_tables()
        self.redis.client.unlink(max(tables, key=tables.get))

    def restart(self):
        self.redis = self.stack.enter_context(Redis(port=self.redis.port))

    def fill(self):
        self.redis.client.config_set("maxmemory", 1)
        self.redis.client.flushall()

    def change_password(self):
        self.redis.client.config_set("requirepass", "changed")
        self.redis.client.client_kill_filter(_type="normal", skipme=True)

    def second_store(self):
        other = Store(shutil.copytree(self.store.root, self.store.root.with_name("other")))
        releases.promote(other, 2)
        with Service(other.root, *self.flags):
            time.sleep(3)

    def scenarios(self):
        yield "Steady", lambda: time.sleep(3)
        yield "20 promotions and rollbacks", self.swaps
        yield "A new catalog", self.new_catalog
        yield "Truncated, corrupt and newer versions", self.damaged_versions
        yield "Redis flushed", lambda: self.loss(self.redis.client.flushall)
        yield "One table evicted", lambda: self.loss(self.evict)
        yield "Redis restarted empty", lambda: self.outage(self.redis.kill, self.restart)
        yield (
            "Redis frozen",
            lambda: self.outage(
                *(lambda s=s: self.redis.process.send_signal(s) for s in (signal.SIGSTOP, signal.SIGCONT))
            ),
        )
        yield (
            "Redis full",
            lambda: self.outage(self.fill, lambda: self.redis.client.config_set("maxmemory", 0)),
        )
        yield (
            "A wrong password",
            lambda: self.outage(
                self.change_password, lambda: self.redis.client.config_set("requirepass", "")
            ),
        )
        yield "Redis shared with another store", self.second_store
        yield (
            "A worker killed",
            lambda: self.until_logged('"message":"serving"', self.service.workers()[0].kill, times=1),
        )


def overload(trial):
    """One worker, so that the load's generator has a CPU of its own."""
    bodies = [
        json.dumps(request | {"candidates": request["candidates"] * 20}).encode()
        for request in trial.requests[:50]
    ]
    with Service(trial.store.root) as service:
        with Connection(service.port) as connection:
            capacity = 1000 / np.mean([connection.post(body).milliseconds for body in bodies * 4][50:])
        rows = []
        for load in (0.5, 3, 3):
            answers = at_fixed_rate(service.port, "/score", bodies, load * capacity, 8)
            accepted, shed = (
                [a.milliseconds for a in answers if a.status == status] for status in (200, 503)
            )
            p99s = (f"{np.percentile(times, 99):.0f}" if times else "" for times in (accepted, shed))
            others = len(answers) - len(accepted) - len(shed)
            rows.append(
                [
                    f"{load}x",
                    len(answers),
                    len(accepted),
                    len(shed),
                    others,
                    *p99s,
                    f"{megabytes(service.workers()[0]):.0f}",
                ]
            )
    header = ["Load", "Sent", "200", "503", "Other", "p99 of 200s, ms", "p99 of 503s, ms", "Memory, MB"]
    print_table(
        f"Overload, 8 s each; the capacity is {capacity:.0f} requests/s of 2,000 candidates", header, rows
    )


def main():
    with ExitStack() as stack:
        trial, rows = Trial(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=WORK))), stack), []
        for name, scenario in trial.scenarios():
            with Traffic(trial.service.port, trial.requests, trial.expected) as traffic:
                seconds = scenario()
                time.sleep(0.5)
            statuses, milliseconds, wrong = np.array(traffic.answers).T
            counts = [len(statuses), int((statuses != 200).sum()), int(wrong.sum())]
            rows.append([name, *counts, f"{milliseconds.max():.0f}", f"{seconds:.1f}" if seconds else ""])
        totals = [sum(row[column] for row in rows) for column in (1, 2, 3)]
        print_table(
            "Swaps and faults",
            ["", "Sent", "Refused", "Wrong", "Worst ms", "Seconds to swap or recover"],
            [*rows, ["Total", *totals, "", ""]],
        )
        print("", *trial.notes, sep="\n")
        trial.service.stop()
        overload(trial)
    if totals[2] or rows[1][2] or rows[2][2]:
        raise SystemExit("A score was wrong, or a swap refused a request.")
