"""Swaps, overload, signals and metrics, with real workers."""

import json
import re
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.processes import Service, wait_for
from tests.support import SHOP, by_id, cli, replaced, same_scores, save, shop_request
from widerank import Scorer
from widerank_core.store import Store

REQUEST = shop_request()


def post(service, request=REQUEST):
    """On a new connection, so that any worker may get it."""
    return service.client.post("/score", json=request, headers={"Connection": "close"})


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
    with Service(store, "--redis-url", redis.url, "--redis-lease-seconds", 2, workers=2) as service:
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
        with Store(store).locked():
            Store(store).update(history=(1, 2))
        wait_for(lambda: service.metric("widerank_model_refused"))
        assert service.score(REQUEST)["model_version"] == 1


def test_an_empty_store_is_waited_for(shared_store, tmp_path):
    with Service(tmp_path / "later", ready=False) as service:
        response = post(service)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert not service.answers("/readyz")
        shutil.copytree(shared_store, tmp_path / "copy").rename(tmp_path / "later")
        wait_for(lambda: post(service).status_code == 200)


def test_overload_is_shed(shared_store):
    body = json.dumps(shop_request(items=list(range(60)) * 50, inline=True))
    with Service(shared_store, "--max-queue-ms", 1) as service, ThreadPoolExecutor(16) as pool:
        statuses = set(pool.map(lambda _: service.client.post("/score", content=body).status_code, range(96)))
        assert statuses == {200, 503}
        assert post(service).status_code == 200


def test_a_killed_worker_is_replaced_and_sigterm_finishes_requests(shared_store):
    with Service(shared_store) as service:
        (worker,) = service.workers()
        worker.suspend()
        time.sleep(1)  # So that it dies with the supervisor's health check unanswered.
        worker.kill()
        wait_for(lambda: service.log.count('"message":"serving"') == 2, 40)
        body = json.dumps(REQUEST).encode()
        with socket.create_connection(("127.0.0.1", service.port)) as connection:
            connection.sendall(
                b"POST /score HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
                % len(body)
            )
            assert b"100 Continue" in connection.recv(100)
            service.process.terminate()
            with pytest.raises(httpx.TransportError):
                wait_for(lambda: not service.client.get("/healthz", timeout=1))
            connection.sendall(body)
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
        assert service.process.wait(30) == 0


def test_metrics_add_up_across_workers(shared_store):
    request = {"context": {"country": "XX"}, "candidates": ["i1", "i2"]}
    with Service(shared_store, workers=2) as service:
        service.client.get("/healthz", headers={"Connection": "close"})
        for worker in service.workers():  # While one is stopped, the other takes every connection.
            worker.suspend()
            assert all(post(service, request).status_code == 200 for _ in range(10))
            worker.resume()
        wait_for(
            lambda: service.metric("widerank_feature_values_total", feature="country", state="unknown") == 20
        )
        assert service.metric("widerank_requests_total", path="/score", status="200") == 20
        assert (
            service.metric("widerank_request_seconds_count")
            == service.metric("widerank_stage_seconds_count", stage="pairs")
            == 20
        )
        assert service.metric("widerank_feature_values_total", feature="age", state="missing") == 20
        assert service.metric("widerank_cache_lookups_total", cache="item", result="hit") == 40
        assert service.metric("widerank_model_version") == 1
        assert [service.metric("widerank_candidates_bucket", le=le) for le in ("1.0", "10.0")] == [0, 20]

        root, exposed = Path(__file__).parents[2], service.client.get("/metrics").text
        for page in ("docker/alerts.yml", "docs/operations.md"):
            named = set(re.findall(r"widerank_[a-z_]+", (root / page).read_text()))
            assert {name for name in named if name not in exposed} <= {
                "widerank_impressions_lost_total",
                "widerank_feedback_events_total",
            }
