"""Live state through real workers. What they serve must be what a replay of the same rows gives."""

import json
import shutil
import signal
import time
from contextlib import ExitStack
from itertools import groupby

import numpy as np
import pyarrow as pa
import pytest
import yaml

from testbed.processes import Redis, Service, by_id, wait_for
from tests.logs import LogWriter
from tests.support import SHOP, cli, predictions, quick, run_dataset, same_scores, save, save_spec, train
from widerank import Scorer
from widerank.shop import LIVE_SPEC
from widerank_core.store.store import Store
from widerank_service.redis.tables import PREFIX

THIN = ["timestamp", "user_id", "item_id", "clicked"]
ITEMS = [f"i{number}" for number in range(8)]


def live_spec(folder):
    spec = quick(yaml.safe_load(LIVE_SPEC), live={"delay": 0}, target_statistics=["item_id"])
    spec["item"]["popularity"] = {"type": "counter", "by": "item_id"}
    return spec | {"data": {name: str(folder / f"{name}.parquet") for name in ("users", "items")}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """From a log of four columns. Version 2 is another model of the same log, in int8."""
    folder = tmp_path_factory.mktemp("live")
    save(folder / "users.parquet", SHOP.profiles())
    save(folder / "items.parquet", SHOP.catalog())
    train(folder / "m", live_spec(folder), SHOP.log(10_000).select(THIN))
    cli("export", "--store", folder / "m", "--set", "export.precision=int8", "--no-promote")
    return folder / "m"


@pytest.fixture
def store(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "m")


def post(service, path, content):
    """On a new connection, so that any worker may get it."""
    response = service.client.post(path, json=content, headers={"Connection": "close"})
    assert response.status_code == 200, response.text
    return response.json()


def ranking(service, user="new", items=ITEMS, **fields):
    return post(service, "/score", {"context": {"user_id": user}, "candidates": items} | fields)


def send(service, answer, event, *items):
    post(
        service,
        "/feedback",
        [{"request_id": answer["request_id"], "id": item, "event": event} for item in items],
    )


def click(service, answer, item):
    """With its view, so that it counts as one in one."""
    send(service, answer, "click", item)
    send(service, answer, "view", item)


def used(logs, answer):
    """The context that the log holds for this ranking."""
    lines = (line for path in logs.glob("impressions/*") for line in path.read_text().splitlines())
    return next(json.loads(line)["context"] for line in lines if answer["request_id"] in line)


def activity(service, logs, user="new"):
    """None while it is degraded."""
    answer = ranking(service, user)
    return None if answer.get("degraded") else used(logs, answer)["activity"]


@pytest.mark.parametrize("uses_redis", [False, True])
def test_served_scores_are_the_replay_s_and_come_back_through_dataset(store, tmp_path, uses_redis):
    rows, logs = SHOP.log(150, day=1).select(THIN).to_pylist(), tmp_path / "logs"
    for number, row in enumerate(
        rows
    ):  # Few users, in rankings of three; each item once, as its counter may lag.
        row |= {
            "timestamp": rows[0]["timestamp"] + number // 3,
            "user_id": f"u{number // 3 % 4 * 99}",
            "item_id": f"i{number}",
        }
    expected, scores = predictions(store, save(tmp_path / "later.parquet", pa.Table.from_pylist(rows))), []
    with ExitStack() as stack:
        flags = ["--redis-url", stack.enter_context(Redis()).url] if uses_redis else []
        service = stack.enter_context(Service(store, "--log-dir", logs, *flags, workers=2))
        for _, shown in groupby(rows, lambda row: row["timestamp"]):
            shown = list(shown)
            answer = ranking(service, shown[0]["user_id"], [row["item_id"] for row in shown])
            assert "degraded" not in answer
            scores += [by_id(answer)[row["item_id"]] for row in shown]
            for _ in range(2):
                send(service, answer, "click", *(row["item_id"] for row in shown if row["clicked"]))
                send(service, answer, "view", *(row["item_id"] for row in shown))
        assert service.metric("widerank_redis_round_trips_total") <= 50
    assert scores == same_scores(expected.tolist())
    _, day = run_dataset(logs, window="0.5s")
    assert len(day) > 100
    assert predictions(store, tmp_path / "day.parquet").tolist() == same_scores(
        day["logged_score"].to_pylist()
    )


def test_an_item_is_shown_once_and_no_swap_loses_or_doubles_an_event(store, tmp_path):
    logs = tmp_path / "logs"
    with Service(store, "--live-log-dir", logs) as service:
        first = ranking(service, top_k=3)
        top = [entry["id"] for entry in first["scores"]]
        wait_for(lambda: activity(service, logs) == [3, 0])
        send(service, first, "click", top[0], "not shown")
        assert activity(service, logs) == [3, 1]
        assert by_id(ranking(service))[top[0]] != by_id(first)[top[0]]
        send(service, first, "view", top[0], top[1])
        assert activity(service, logs) == [2, 1]
        for command, version, counts in ((["promote", 2], 2, [3, 2]), (["rollback"], 1, [4, 3])):
            earlier = ranking(service)
            cli(*command, "--store", store)
            wait_for(lambda version=version: ranking(service)["model_version"] == version)
            click(service, earlier, "i1")
            send(service, first, "click", top[0])
            assert activity(service, logs) == counts
        stranger = by_id(ranking(service, "stranger"))["i7"]
        click(service, ranking(service, "another"), "i7")
        wait_for(lambda: by_id(ranking(service, "stranger"))["i7"] != stranger)
        assert activity(service, logs, "u0")[0] > 100
        assert service.client.delete("/users/u0").json() == {"changed": 1}
        assert used(logs, ranking(service, "u0")) == {
            "user_id": "u0",
            "activity": [0, 0],
            "recent": [],
        } | dict.fromkeys(["country", "device", "age", "history"])
        service.kill()
    with Service(store, "--log-dir", logs) as service:
        assert [activity(service, logs, user) for user in ("new", "u0")] == [[4, 3], [0, 0]]


def test_a_click_moves_a_rate_only_once_its_impressions_are_known(store, tmp_path):
    logs = tmp_path / "logs"
    with Service(store, "--log-dir", logs) as service:
        first = ranking(service)
        send(service, first, "click", "i1")
        context = used(logs, ranking(service))
        assert (context["activity"], len(context["recent"])) == ([0, 0], 1)
        send(service, first, "view", "i0", "i1", "i2")
        context = used(logs, ranking(service))
        assert (context["activity"], len(context["recent"])) == ([3, 1], 1)
        with LogWriter(logs, store) as other:
            request = {"context": {"user_id": "new"}, "candidates": ITEMS, "store": "another"}
            other.ranking(time.time(), request, [(0, "view"), (0, "click")])
        click(service, ranking(service), "i3")
        assert activity(service, logs) == [4, 2]


def test_a_lost_or_frozen_redis_degrades_and_loses_nothing(store, tmp_path, redis):
    logs = tmp_path / "logs"
    with Service(store, "--log-dir", logs, "--redis-url", redis.url) as service:
        click(service, ranking(service), "i1")
        redis.client.flushall()
        assert activity(service, logs) in (None, [1, 1])
        assert wait_for(lambda: activity(service, logs)) == [1, 1]
        earlier = ranking(service)
        redis.process.send_signal(signal.SIGSTOP)
        frozen = ranking(service, top_k=0)
        click(service, earlier, "i2")
        assert frozen["degraded"]
        redis.process.send_signal(signal.SIGCONT)
        assert wait_for(lambda: activity(service, logs)) == [2, 2]
        redis.process.send_signal(signal.SIGSTOP)
        degraded = ranking(service, top_k=2)
        redis.process.send_signal(signal.SIGCONT)
        assert service.metric("widerank_degraded_responses_total") >= 2
    summary, day = run_dataset(logs, "--views", "optional", window="0s")
    assert summary["degraded_rankings"] == 1
    assert degraded["request_id"] not in day["request_id"].to_pylist()


def test_the_daily_job_carries_the_state_on(store, trained, tmp_path):
    logs, random = tmp_path / "logs", np.random.default_rng(0)
    with Service(store, "--log-dir", logs) as service:
        for number in range(40):
            answer = ranking(service, f"new {number % 5}", top_k=8)
            send(service, answer, "click", *random.choice(ITEMS, 2, replace=False))
        time.sleep(2)
        spec = save_spec(tmp_path / "spec.yaml", live_spec(trained.parent))
        cli(
            "daily",
            spec,
            "--store",
            store,
            "--log-dir",
            logs,
            "--window",
            "2s",
            "--days-dir",
            tmp_path / "days",
            "--no-promote",
        )
        click(service, ranking(service, "new 0"), "i1")
        cli("promote", 3, "--store", store)
        wait_for(lambda: ranking(service)["model_version"] == 3)
        assert activity(service, logs, "new 0") == [65, 17]


def test_it_needs_a_log_folder_but_python_does_not(store):
    assert "--log-dir" in cli("serve", "--store", store, status=2).err
    scorer = Scorer.load(store)
    known, told = (
        scorer.score({"user_id": "u0"} | own, ITEMS) for own in ({}, {"activity": [500, 0], "recent": ["i1"]})
    )
    assert by_id(known) != by_id(told)
    inline = [{"id": "i1", "features": {"taste": counts}} for counts in ([50, 0], [50, 45])]
    assert by_id(scorer.score({}, inline[:1]))["i1"] < by_id(scorer.score({}, inline[1:]))["i1"]


def test_a_live_model_s_vocabularies_are_in_redis_too(store, tmp_path, redis):
    tables = Store(store).bundle(1).vocabulary_tables()
    with Service(store, "--log-dir", tmp_path / "logs", "--redis-url", redis.url):
        assert tables and {f"{PREFIX}{table}".encode() for table in tables} <= redis.tables()
