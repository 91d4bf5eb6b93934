"""The store, the logs and the training files in a real S3 server. Each cache stands for a machine."""

import shutil
import time
from contextlib import ExitStack

import pyarrow.parquet as pq
import pytest

from testbed.processes import WIDERANK, Process, Service, by_id, wait_for
from tests.logs import LogWriter
from tests.support import (
    SHOP,
    another_machine,
    cli,
    live_shop_spec,
    same_scores,
    save,
    save_spec,
    send_feedback,
    shop_request,
    shop_spec,
    upload,
)
from widerank import Scorer, releases
from widerank_core.errors import WiderankError
from widerank_core.events.retention import register_reader, remove_old_files, removed_until
from widerank_core.storage.locations import open_storage
from widerank_core.store.store import Store

REQUEST = shop_request(items=range(4))


@pytest.fixture
def remote(shared_store, bucket):
    """A folder store that was copied into the bucket."""
    return upload(shared_store, f"{bucket}/models")


@pytest.fixture
def move(monkeypatch):
    """Calling it takes this process to a machine with an empty cache."""
    return lambda: monkeypatch.setenv("XDG_CACHE_HOME", another_machine()["XDG_CACHE_HOME"])


def test_every_command_works_from_any_machine(bucket, move, tmp_path):
    (files := tmp_path / "files").mkdir()
    save(files / "log.parquet", SHOP.log(8000))
    save(files / "items.parquet", SHOP.catalog())
    save(files / "prices.parquet", {"item_id": ["i1"], "price": [999.0]})
    upload(files, f"{bucket}/files")
    spec = save_spec(tmp_path / "spec.yaml", shop_spec(data={"train": f"{bucket}/files/log*"}))

    def run(*arguments):
        move()
        return cli(*arguments, "--store", f"{bucket}/models", "--json").json

    run("init", f"{bucket}/files/log.parquet", "--label", "clicked", "-o", tmp_path / "draft.yaml")
    assert f"{bucket}/files/log.parquet" in (tmp_path / "draft.yaml").read_text()
    assert run("train", spec)["promoted"]
    for _ in range(3):
        run("items", f"{bucket}/files/items.parquet")
    run("items", f"{bucket}/files/prices.parquet", "--upsert")
    run("train", spec, "--warm-start", "--set", "training.seed=1", "--no-promote")
    run("export", "--set", "export.precision=int8", "--no-promote")
    run("experiment", "start", 2, "--by", "user_id")
    run("experiment", "stop")
    assert [run("promote", 3), run("rollback"), run("prune", "--keep", 1)] == [
        {"live": 3},
        {"live": 1},
        {"removed": [2]},
    ]
    assert [entry["version"] for entry in run("versions")] == [1, 3]
    assert run("evaluate", f"{bucket}/files/log.parquet", "--against", 3)["rows"] == 8000
    move()
    (entry,) = Scorer.load(f"{bucket}/models").score({}, ["i1"], explain=True)["scores"]
    assert entry["explanation"]["stored"]["price"] == 999
    store = Store(f"{bucket}/models")
    assert len(store.storage.folders(store.catalogs)) == 2
    assert not (store.root / "1/training").exists()


def test_a_new_version_s_columns_reach_every_machine(remote, move, tmp_path):
    spec = save_spec(tmp_path / "spec.yaml", shop_spec(item={"price": "category"}))
    log = save(tmp_path / "log.parquet", SHOP.log(3000))
    cli("train", spec, "--train", log, "--store", remote, "--no-promote")
    move()
    assert Scorer.load(remote, 3).score(**REQUEST)["unknown_items"] == []


def test_writers_at_once_lose_nothing(remote, tmp_path):
    commands = [["promote", 2], ["experiment", "start", 1, "--by", "user_id"]]
    for number in range(2):
        commands.append(
            [
                "items",
                save(tmp_path / f"{number}.parquet", {"item_id": [f"i{number}"], "price": [7.0]}),
                "--upsert",
            ]
        )
    with ExitStack() as stack:
        runs = [
            stack.enter_context(Process([*WIDERANK, *c, "--store", remote], another_machine()))
            for c in commands
        ]
        assert [run.process.wait(120) for run in runs] == [0] * 4
    state, entries = (
        Store(remote).state(),
        Scorer.load(remote).score({}, ["i0", "i1"], explain=True)["scores"],
    )
    assert (state.history, state.experiment.version) == ((1, 2), 1)
    assert [entry["explanation"]["stored"]["price"] for entry in entries] == [7, 7]


def test_a_writer_that_is_overtaken_decides_again(remote, move):
    first = Store(remote)
    move()
    second, numbers = Store(remote), []

    def overtaken(state):
        if not numbers:
            numbers.append(second.take_number(second.manifest(1).spec))
        return {"last_version": state.last_version + 1}

    assert (first.change(overtaken).last_version, numbers) == (4, [3])


def test_a_version_that_is_being_pruned_cannot_go_live(remote, move, monkeypatch):
    promoter = Store(remote)
    move()
    dry_run = releases.dry_run

    def pruned_meanwhile(*arguments):
        dry_run(*arguments)
        assert releases.prune(Store(remote), 0) == [2]

    monkeypatch.setattr(releases, "dry_run", pruned_meanwhile)
    with pytest.raises(WiderankError, match="has no version 2"):
        releases.promote(promoter, 2)
    assert promoter.state().history == (1,)


def test_a_service_follows_and_outlasts_a_frozen_server_and_a_prune(remote, bucket, minio, tmp_path):
    with Service(remote, "--log-dir", f"{bucket}/logs", env=another_machine()) as service:
        cli("promote", 2, "--store", remote)
        wait_for(lambda: service.score(REQUEST)["model_version"] == 2)
        before = service.score(REQUEST | {"top_k": 2})
        send_feedback(service, before, click=[0])
        with minio.frozen():
            during = service.score(REQUEST | {"top_k": 2})
            event = {"request_id": during["request_id"], "id": "i1", "event": "click"}
            assert service.client.post("/feedback", json=event).json()["error"]["code"] == "not_stored"
            wait_for(lambda: "cannot be reached" in service.log)
            assert service.answers("/readyz")
            assert by_id(service.score(REQUEST | {"top_k": 2})) == same_scores(by_id(before))
        wait_for(lambda: not service.metric("widerank_model_refused"))
        store = Store(remote)
        store.storage.remove([path for path, _ in store.storage.files(store.root / "2")])
        assert by_id(service.score(REQUEST | {"top_k": 2})) == same_scores(by_id(before))
        assert "version 2" in service.client.get("/report").text
        wait_for(
            lambda: (
                service.metric("widerank_impressions_written_total")
                == service.metric("widerank_requests_total", path="/score")
            )
        )
        service.kill()
        assert minio.secret not in service.log
    time.sleep(1)
    summary = cli(
        "dataset", f"{bucket}/logs", "-o", tmp_path / "day.parquet", "--window", "1s", "--json"
    ).json
    assert (summary["rows"], summary["clicks"]) == (8, 1)
    assert pq.read_table(tmp_path / "day.parquet")["brand"].null_count == 0


def test_wrong_credentials_keep_a_service_from_becoming_ready(remote):
    with Service(remote, ready=False, env={"AWS_SECRET_ACCESS_KEY": "hunter2"}) as service:
        assert "the store cannot be read" in service.client.get("/readyz").text
        wait_for(lambda: "access is denied" in service.log)
        assert "hunter2" not in service.log


def test_the_daily_job(remote, shared_store, bucket, tmp_path):
    with LogWriter(tmp_path / "logs", shared_store) as writer:
        writer.shop_day(1)
    logs, spec = upload(tmp_path / "logs", f"{bucket}/logs"), save_spec(tmp_path / "spec.yaml", shop_spec())
    flags = [
        "--store",
        remote,
        "--log-dir",
        logs,
        "--days-dir",
        f"{bucket}/days",
        "--keep-logs",
        "1h",
        "--json",
    ]
    assert cli("daily", spec, *flags).json["promoted"]
    assert cli("daily", spec, *flags).json["dataset"]["rows"] == 0
    assert cli("evaluate", f"{bucket}/days", "--store", remote, "--json").json["rows"] == 10_000


def test_replicas_share_live_state_and_changes_through_the_bucket(bucket, redis, tmp_path):
    spec = live_shop_spec(tmp_path)
    log = save(tmp_path / "log.parquet", SHOP.log(4000))
    cli(
        "train",
        save_spec(tmp_path / "spec.yaml", spec),
        "--train",
        log,
        "--store",
        store := f"{bucket}/models",
    )
    request = {"context": {"user_id": "new"}, "candidates": ["i1"], "explain": True}

    def stored(service):
        answer = service.score(request)
        return {} if "degraded" in answer else answer["scores"][0]["explanation"]["stored"]

    def replica(*flags):
        return Service(store, "--log-dir", f"{bucket}/logs", *flags, env=another_machine())

    with replica("--redis-url", redis.url) as first, replica("--redis-url", redis.url) as second:
        for count, (near, far) in enumerate([(first, second), (second, first)], 1):
            answer = near.score(request | {"top_k": 1})
            wait_for(lambda count=count, far=far: stored(far).get("activity", [0])[0] == count)
            for _ in range(2):
                send_feedback(far, answer, click=[0])
            assert stored(near)["activity"] == [count, count]
        first.client.post("/items", json={"id": "i1", "features": {"price": 5}}).raise_for_status()
        wait_for(lambda: stored(second).get("price") == 5)
        redis.client.flushall()
        wait_for(lambda: stored(second).get("activity") == [2, 2])
        with replica() as late:
            assert (stored(late)["activity"], stored(late)["price"]) == ([2, 2], 5)
            first.client.delete("/users/new").raise_for_status()
            wait_for(lambda: stored(late).get("activity") == [0, 0])


def test_a_glob_over_the_store_and_a_prune_harm_nothing(remote, bucket, tmp_path, monkeypatch):
    """The store shares its prefix with other files, and has a version whose upload was killed."""
    storage = open_storage(remote, tmp_path / "other machine")
    foreign = [storage.local / name for name in ("2024/log.parquet", "catalogs/spring/items.csv")]
    for path in [*foreign, killed := storage.local / "3/context.onnx"]:
        storage.upload(save(tmp_path / "log.parquet", SHOP.log(500)), path)
    set_price(remote, tmp_path, 7.0)
    assert cli("evaluate", f"{bucket}/*/*/log.parquet", "--store", remote, "--json").json["rows"] == 500
    assert stored_price(remote) == 7
    assert cli("prune", "--keep", 2, "--store", remote, "--json").json == {"removed": []}
    monkeypatch.setattr(releases, "_UPLOAD_SECONDS", -60)
    assert cli("prune", "--keep", 2, "--store", remote, "--json").json == {"removed": [3]}
    assert list(map(storage.exists, [*foreign, killed])) == [True, True, False]


def set_price(store, folder, price):
    cli(
        "items",
        save(folder / "i.parquet", {"item_id": ["i1"], "price": [price]}),
        "--upsert",
        "--store",
        store,
    )


def stored_price(store):
    return Scorer.load(store).score({}, ["i1"], explain=True)["scores"][0]["explanation"]["stored"]["price"]


def test_the_cache_forgets_a_store_that_was_made_again(remote, store, tmp_path):
    price, storage = stored_price(remote), open_storage(remote)
    set_price(remote, tmp_path, 7.0)
    (leftover := storage.local / "1/leftover").touch()
    storage.remove([path for path, _ in storage.files(storage.local)])
    shutil.rmtree(store / "1")
    shutil.copytree(store / "2", store / "1")
    upload(store, remote)
    assert (stored_price(remote), leftover.exists()) == (price, False)


def test_old_logs_leave_the_bucket_unless_a_store_needs_them(shared_store, bucket, tmp_path):
    with LogWriter(tmp_path / "logs", shared_store) as writer:
        writer.shop_day(1, rows=50)
    logs, later = open_storage(upload(tmp_path / "logs", f"{bucket}/logs")), time.time() + 60
    for needs_since, removed in ((0, 0), (later, 2)):
        register_reader(logs, open_storage(f"{bucket}/models"), needs_since)
        assert remove_old_files(logs, later, later) == removed
    assert (list(logs.files(logs.local / "impressions")), removed_until(logs) > 0) == ([], True)
