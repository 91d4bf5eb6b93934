import json
import os
import re
import shutil
import time
from datetime import UTC, datetime

import pytest

import widerank
from testbed.processes import WIDERANK, Process
from tests.logs import DAY, FIRST_DAY, LogWriter
from tests.support import cli, run_dataset, save_spec, shop_spec
from widerank import pipeline
from widerank_core.hashing import digest
from widerank_core.store.store import Store


@pytest.fixture
def command(store, tmp_path):
    spec = save_spec(tmp_path / "spec.yaml", shop_spec())
    return ["daily", spec, "--log-dir", tmp_path / "logs", "--days-dir", tmp_path / "days", "--json"]


@pytest.fixture
def daily(store, command):
    def run(day, *flags, status=0, on=store):
        """The window holds back the days after this one."""
        window = f"{(time.time() - FIRST_DAY) / DAY - day - 0.5:.2f}d"
        return cli(*command, "--store", on, "--window", window, *flags, status=status).json

    return run


def serve(store, day, **options):
    with LogWriter(store.parent / "logs", store) as log:
        log.shop_day(day, **options)


def end_of(day):
    return datetime.fromtimestamp(FIRST_DAY + (day + 0.5) * DAY, UTC).isoformat()


def summary(result):
    return result["dataset"]["rows"], result["version"], result["promoted"]


def test_each_run_takes_what_the_live_version_lacks(store, daily, tmp_path):
    for day in (1, 2, 3):
        serve(store, day)
    assert [summary(daily(day)) for day in (1, 1, 2)] == [
        (10_000, 3, True),
        (0, None, False),
        (10_000, 4, True),
    ]
    cli("rollback", "--store", store)
    assert summary(daily(3)) == (20_000, 5, True)
    cli("promote", 1, "--store", store)
    assert summary(daily(3)) == (30_000, 6, True)
    assert cli("evaluate", tmp_path / "days", "--store", store, "--json").json["rows"] == 30_000


def test_a_version_trained_on_dataset_s_files_knows_how_far_they_go(store, daily, tmp_path):
    serve(store, 1)
    serve(store, 2)
    run_dataset(tmp_path / "logs", "--until", end_of(1))
    widerank.train(shop_spec(), store, data=tmp_path / "day.parquet")
    cli("promote", 3, "--store", store)
    assert summary(daily(2)) == (10_000, 4, True)


@pytest.mark.parametrize("time_column", ["timestamp", "null"])
def test_a_bad_day_is_refused_until_it_is_skipped(store, daily, time_column):
    flags = ("--set", f"time={time_column}")
    serve(store, 1, kept_clicks=0.2)
    assert "click rate" in daily(1, *flags, status=3)["refusals"][0]
    for day in (2, 3, 4):
        serve(store, day)
    since = re.search(r"on 2025-06-02 .*such as T = (\S+)", daily(3, *flags, status=3)["refusals"][0])[1]
    assert summary(daily(3, *flags, "--since", since)) == (20_000, 5, True)
    assert summary(daily(4, *flags, "--since", since)) == (10_000, 6, True)


def test_overlapping_runs_publish_once_and_lose_nothing(store, command):
    serve(store, 1)
    with (
        Process([*WIDERANK, *command, "--store", store]) as first,
        Process([*WIDERANK, *command, "--store", store]) as second,
    ):
        assert [run.process.wait(180) for run in (first, second)] == [0, 0], first.log + second.log
    assert (Store(store).versions(), Store(store).state().live) == ([1, 2, 3], 3)
    assert Store(store).bundle(3).manifest.training_rows == 8000 + 4000


def test_during_an_experiment_it_publishes_without_promoting(store, daily):
    serve(store, 1)
    cli("experiment", "start", 2, "--by", "user_id", "--store", store)
    assert summary(daily(1)) == (10_000, 3, False)
    cli("experiment", "stop", "--store", store)
    assert summary(daily(1)) == (10_000, 4, True)


def test_the_old_cursor_file_is_honoured_once(store, daily, tmp_path):
    serve(store, 1)
    serve(store, 2)
    other = shutil.copytree(store, tmp_path / "other")
    (tmp_path / "days").mkdir()
    (tmp_path / "days/trained-until").write_text(end_of(1) + "\n")
    assert summary(daily(2)) == (10_000, 3, True)
    cli("rollback", "--store", store)
    assert summary(daily(2)) == (10_000, 4, True)
    assert summary(daily(2, on=other)) == (20_000, 3, True)


def test_retention_spares_what_any_store_or_a_rollback_needs(store, daily, command, tmp_path):
    def removed(day, **options):
        return daily(day, "--keep-logs", "1d", **options)["removed_log_files"]

    for day in (1, 2, 3):
        serve(store, day)
    other = shutil.copytree(store, tmp_path / "other")
    unused = tmp_path / "logs/models/unused.json"
    for model in (
        shutil.copy(tmp_path / "logs/models/served.json", unused),
        tmp_path / "logs/models/served.json",
    ):
        os.utime(model, (0, 0))
    assert [removed(1), removed(1, on=other), removed(2)] == [1, 0, 0]
    assert (removed(2, on=other), unused.exists()) == (2, False)  # The first day's impressions and feedback.
    cli("rollback", "--store", store)
    assert summary(daily(3)) == (20_000, 5, True)
    cli("promote", 1, "--store", store)
    assert "--keep-logs removed rankings" in cli(*command, "--store", store, "--no-promote").err


def test_the_old_job_s_versions_each_get_their_own_end(store, daily, tmp_path):
    """The cursor is version 4's, and the store has been rolled back to version 3 and exported again."""
    (tmp_path / "days").mkdir()
    for day in (1, 2, 3):
        serve(store, day)
    for version, day in ((3, 1), (4, 2)):
        manifest = json.loads(
            (shutil.copytree(store / "1", store / str(version)) / "manifest.json").read_text()
        )
        manifest["spec"]["data"]["train"], manifest["created"] = ["days/pending.parquet"], end_of(day + 0.1)
        (store / f"{version}/manifest.json").write_text(json.dumps(manifest))
        (store / f"{version}/manifest.digest").write_text(digest(json.dumps(manifest).encode()))
        (tmp_path / f"days/until-{end_of(day).replace(':', '')}.parquet").touch()
    (tmp_path / "days/trained-until").write_text(end_of(2))
    cli("promote", 3, "--store", store)
    assert summary(daily(3, "--no-promote")) == (20_000, 5, False)
    cli("export", "--store", store)
    assert summary(daily(3)) == (20_000, 7, True)


def test_a_damaged_rollback_target_stops_nothing(store, daily):
    serve(store, 1)
    cli("promote", 2, "--store", store)
    (store / "1/manifest.json").write_text("")
    assert summary(daily(1)) == (10_000, 3, True)


def test_a_version_that_went_live_during_the_run_stays_live(store, daily, monkeypatch):
    serve(store, 1)
    monkeypatch.setattr(pipeline, "start_tables", lambda *_: cli("promote", 2, "--store", store))
    assert (summary(daily(1))[1:], Store(store).state().live) == ((3, False), 2)


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_day_is_kept_when_its_version_goes_live_later(store, daily, tmp_path, is_exported):
    serve(store, 1)
    assert summary(daily(1, "--no-promote")) == (10_000, 3, False)
    assert not list((tmp_path / "days").glob("*.parquet"))
    cli(*(["export", "--version", 3] if is_exported else ["promote", 3]), "--store", store)
    assert cli("evaluate", tmp_path / "days", "--store", store, "--json").json["rows"] == 10_000
    assert len(list((tmp_path / "days").rglob("*.parquet"))) == 1


def test_a_pruned_version_s_rows_stop_waiting(store, daily, tmp_path):
    serve(store, 1)
    daily(1, "--no-promote")
    cli("prune", "--keep", 0, "--store", store)
    daily(0)
    assert not list((tmp_path / "days").rglob("*.parquet")) and not Store(store).state().pending_days
