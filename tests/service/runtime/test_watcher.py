"""Swaps, with real workers."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from testbed.processes import Service, by_id, wait_for
from testbed.simulated import replaced
from tests.support import SHOP, cli, post, same_scores, save, shop_request
from widerank import Scorer
from widerank_core.store.store import Store

REQUEST = shop_request()


@contextmanager
def traffic(service):
    responses, stopping = [], threading.Event()

    def send():
        while not stopping.wait(0.005):
            responses.append(post(service))

    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send)
        try:
            yield responses
        finally:
            stopping.set()
        sender.result()


def test_swaps_fail_no_request_and_mix_no_versions(store, redis, tmp_path):
    expected = {version: by_id(Scorer.load(store, version).score(**REQUEST)) for version in (1, 2)}
    flags = ("--redis-url", redis.url, "--redis-lease-seconds", 2, "--vocabulary-cache-entries", 64)
    with Service(store, *flags, workers=2) as service:
        first_tables, held = redis.tables(), []
        with traffic(service) as responses:
            for swaps, command in enumerate([["promote", 2], ["rollback"]], 2):
                cli(*command, "--store", store)
                wait_for(lambda swaps=swaps: service.log.count('"message":"serving"') == 2 * swaps)
                held.append(redis.tables())
        assert {response.status_code for response in responses} == {200}
        answers = [response.json() for response in responses]
        assert {answer["model_version"] for answer in answers} == {1, 2}
        assert all(by_id(answer) == same_scores(expected[answer["model_version"]]) for answer in answers)
        assert held[0] - first_tables
        wait_for(lambda: redis.tables() == first_tables)

        with traffic(service) as responses:
            cli(
                "items",
                save(tmp_path / "dear.parquet", replaced(SHOP.catalog(), price=[900] * 60)),
                "--store",
                store,
            )
            wait_for(lambda: service.log.count('"message":"serving"') == 8)
        assert {response.status_code for response in responses} == {200}
        assert (
            by_id(service.score(REQUEST))
            == same_scores(by_id(Scorer.load(store).score(**REQUEST)))
            != expected[1]
        )


def damage(folder, how):
    if how == "newer format":
        manifest = json.loads((folder / "manifest.json").read_text())
        (folder / "manifest.json").write_text(json.dumps(manifest | {"format": 99}))
    else:
        content = (folder / "tables.bin").read_bytes()
        (folder / "tables.bin").write_bytes(
            content[:-9] if how == "truncated" else bytes([content[0] ^ 1]) + content[1:]
        )


@pytest.mark.parametrize("how", ["truncated", "corrupt", "newer format"])
def test_a_damaged_version_is_refused_while_the_old_serves_on(store, how):
    damage(store / "2", how)
    assert "version 2 cannot serve" in cli("promote", 2, "--store", store, status=3).err
    with Service(store) as service:
        Store(store).change(lambda _: {"history": (1, 2)})
        wait_for(lambda: service.metric("widerank_model_refused"))
        assert service.score(REQUEST)["model_version"] == 1


def test_an_empty_store_is_waited_for(shared_store, tmp_path):
    with Service(tmp_path / "later", ready=False) as service:
        response = post(service)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert not service.answers("/readyz")
        shutil.copytree(shared_store, tmp_path / "copy").rename(tmp_path / "later")
        wait_for(lambda: post(service).status_code == 200)


def test_a_broken_version_on_trial_leaves_everyone_with_the_live_one(store):
    cli("experiment", "start", 2, "--share", 0.9, "--by", "user_id", "--store", store)
    whole = (store / "2/tables.bin").read_bytes()
    damage(store / "2", "corrupt")
    with Service(store) as service:

        def versions():
            return {service.score(shop_request(user))["model_version"] for user in range(30)}

        wait_for(lambda: service.metric("widerank_model_refused"))
        assert versions() == {1}
        (store / "2/tables.bin").write_bytes(whole)
        wait_for(lambda: not service.metric("widerank_model_refused"))
        assert 2 in versions()
