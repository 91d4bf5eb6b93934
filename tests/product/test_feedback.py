"""From served rankings and clicks to training rows and experiment results."""

import time
from datetime import UTC, datetime

import numpy as np
import pyarrow.parquet as pq
import pytest

import widerank
from tests.processes import Service, wait_for
from tests.support import (
    SHOP,
    cli,
    predictions,
    quick,
    replaced,
    same_scores,
    save,
    shop_request,
    shop_spec,
    train,
)
from widerank_core.store import Store
from widerank_service.event_log import RotatingFile
from widerank_training.feedback.columns import as_weights
from widerank_training.feedback.experiments import Users, lift

WINDOW = 3


def tell(service, answer, **places):
    events = [
        {"request_id": answer["request_id"], "id": answer["scores"][place]["id"], "event": event}
        for event in places
        for place in places[event]
    ]
    assert service.client.post("/feedback", json=events[0] if len(events) == 1 else events).json() == {
        "accepted": len(events)
    }


def dataset(logs, *flags, window=f"{WINDOW}s"):
    output = logs.parent / "day.parquet"
    summary = cli("dataset", logs, "-o", output, "--window", window, "--json", *flags).json
    return summary, pq.read_table(output)


def test_only_what_was_shown_becomes_a_row(store, tmp_path):
    logs = tmp_path / "logs"
    with Store(store).locked():  # As if another version had these.
        Store(store).update(declared_context=("price", "weather"), declared_item=("stock",))
    cli(
        "items",
        save(tmp_path / "items.parquet", replaced(SHOP.catalog(), colour=["red"] * 60)),
        "--store",
        store,
    )
    with Service(store, "--log-dir", logs / "a") as first, Service(store, "--log-dir", logs / "b") as second:
        request = shop_request(1, top_k=3, extra={"page": "home", "age": 5, "position": "side"})
        request["context"] |= {"price": 9999, "weather": "sun"}
        request["candidates"] = [
            "i1",
            {"id": "i2", "features": {"price": "9.5", "stock": 3}, "extra": {"source": 7}},
            12.0,
        ]
        top = first.score(request)
        tell(second, top, click=[1, 1])
        viewed = first.score(shop_request(2, inline=True))
        tell(first, viewed, view=[0, 4], click=[4])
        tell(first, first.score(shop_request(3)), click=[0])
        tell(first, top | {"request_id": "unheard of"}, click=[0])
        tell(first, viewed | {"request_id": top["request_id"], "scores": [{"id": "i9"}]}, click=[0])
        wait_for(lambda: first.metric("widerank_impressions_written_total") == 3)
        held_back, rows = dataset(logs, window="1h")
        assert (held_back["open_rankings"], rows.num_rows) == (3, 0)
        time.sleep(WINDOW)
        tell(second, top, click=[2])
        second.kill()
    with next((logs / "a/impressions").iterdir()).open("ab") as file:
        file.write(b'{"format":1,"request_id":"to')

    summary, rows = dataset(logs)
    counts = {"rows": 5, "clicks": 2, "rankings": 2, "open_rankings": 0, "rankings_without_shown_items": 1}
    counts |= {"late_events": 1, "duplicate_events": 1, "unmatched_events": 2, "torn_lines": 1}
    assert {name: summary[name] for name in counts} == counts
    assert rows["position"].to_pylist() == [1, 2, 3, 1, 5]
    assert rows["clicked"].to_pylist() == ["0", "1", "0", "0", "1"]
    assert rows["page"].to_pylist() == ["home"] * 3 + [None] * 2
    assert [rows[name][0].as_py() for name in ("extra_position", "extra_age", "weather")] == [
        "side",
        "5",
        "sun",
    ]
    by_item = {row["item_id"]: row for row in rows.slice(0, 3).to_pylist()}
    assert (
        by_item["i2"]["price"],
        by_item["i2"]["source"],
        by_item["i2"]["colour"],
        by_item["12"]["colour"],
    ) == (9.5, "7", "red", None)
    assert by_item["i2"]["stock"] == "3"
    served = [entry["score"] for entry in (*top["scores"], viewed["scores"][0], viewed["scores"][4])]
    assert rows["logged_score"].to_pylist() == served
    assert predictions(store, tmp_path / "day.parquet").tolist() == same_scores(served)

    cut = rows["timestamp"][3].as_py().isoformat()
    before, after = (dataset(logs, flag, cut) for flag in ("--until", "--since"))
    assert [score for part in (before, after) for score in part[1]["logged_score"].to_pylist()] == served
    assert before[1].num_rows == 3
    assert before[0]["complete_until"] == cut


def test_an_experiment_from_start_to_report_and_retraining(store, tmp_path):
    logs, random = tmp_path / "logs", np.random.default_rng(0)
    with Service(store, "--log-dir", logs, "--shuffle-share", 0.2, workers=2) as service:
        cli("experiment", "start", 2, "--share", 0.3, "--by", "user_id", "--store", store)
        wait_for(lambda: service.log.count('"trial_version":2') == 2)
        versions, clicks, shuffled = {}, {1: 0, 2: 0}, 0
        for user in [*range(300), *range(300)]:
            answer = service.client.post(
                "/score", json=shop_request(user, top_k=4), headers={"Connection": "close"}
            ).json()
            assert versions.setdefault(user, answer["model_version"]) == answer["model_version"]
            scores = [entry["score"] for entry in answer["scores"]]
            assert answer.get("shuffled") or scores == sorted(scores, reverse=True)
            shuffled += scores != sorted(scores, reverse=True)
            if random.random() < 0.4 * answer["model_version"]:
                tell(service, answer, click=[0])
                clicks[answer["model_version"]] += 1
        cli("experiment", "stop", "--store", store)
        wait_for(lambda: service.log.count('"trial_version":null') == 4)
        assert {service.score(shop_request(user))["model_version"] for user in range(20)} == {1}
    assert 60 < shuffled < 180

    report = cli("experiment", "report", logs, "--json").json
    treated = list(versions.values()).count(2)
    assert 60 < treated < 120
    assert [
        (arm["versions"], arm["users"], arm["impressions"], arm["clicks"]) for arm in report["arms"].values()
    ] == [
        ([1], 300 - treated, 8 * (300 - treated), clicks[1]),
        ([2], treated, 8 * treated, clicks[2]),
    ]
    assert 0 < report["lift_interval"][0] < 1 < report["lift_interval"][1]
    assert "significant" in cli("experiment", "report", logs).out

    until = datetime.now(UTC).isoformat()
    assert dataset(logs, "--until", until, window="0s")[0]["rows"] == 4 * 600
    time.sleep(1)
    assert dataset(logs, window="1s")[0]["clicks"] > 0
    outcome = widerank.train(
        shop_spec(position="position"), store, data=tmp_path / "day.parquet", warm_start=True, promote=False
    )
    assert outcome.metrics["rows"] == 240


def test_about_five_percent_of_a_a_tests_look_significant():
    random = np.random.default_rng(0)

    def arm(users):
        impressions = random.geometric(0.05, users)
        return Users(impressions, random.binomial(impressions, random.beta(1, 9, users)))

    assert np.mean([lift(arm(4500), arm(500))["significant"] for _ in range(1500)]) == pytest.approx(
        0.05, abs=0.017
    )


def test_a_failing_disk_never_stops_scoring(shared_store, tmp_path):
    with Service(shared_store, "--log-dir", tmp_path / "logs") as service:
        for name in ("impressions", "feedback"):
            (tmp_path / "logs" / name).touch()  # A file where the folder should be: every write fails.
        answers = [service.score(shop_request(top_k=2)) for _ in range(5)]
        wait_for(lambda: service.metric("widerank_impressions_lost_total") == 5)
        event = {"request_id": answers[0]["request_id"], "id": "i1", "event": "click"}
        assert service.client.post("/feedback", json=event).status_code == 503
        (tmp_path / "logs/impressions").unlink()
        service.score(shop_request(top_k=2))
        wait_for(lambda: service.metric("widerank_impressions_written_total") == 1)


@pytest.mark.parametrize(("group", "groups"), [("visit", ["7", None]), ("request_id", None)])
def test_whatever_was_served_can_be_trained_on(tmp_path, group, groups):
    spec = quick({"label": "y", "group": group, "context": {"expires": "time"}}, model={"kind": "wide"})
    log = {"expires": 1.7e9 + 3600 * np.arange(500), group: np.arange(500), "y": np.arange(500) % 2}
    train(tmp_path / "m", spec, log)
    sent = {"9999-12-31T23:59:59.9999999Z": 7.0, "0001-01-01T00:00:00+01:00": "12345678901234567890.0"}
    with Service(tmp_path / "m", "--log-dir", tmp_path / "logs") as service:
        answers = []
        for expires, visit in sent.items():
            request = {"context": {"expires": expires}, "candidates": ["a"], "extra": {"visit": visit}}
            answers.append(service.score(request | {"top_k": 1}))
            time.sleep(0.002)  # Rows are in the order of their milliseconds.
    _, rows = dataset(tmp_path / "logs", window="0s")
    assert rows[group].to_pylist() == (groups or [answer["request_id"] for answer in answers])
    assert predictions(tmp_path / "m", tmp_path / "day.parquet").tolist() == same_scores(
        rows["logged_score"].to_pylist()
    )


def test_a_broken_weight_counts_as_one():
    assert as_weights([2, "0.5", None, -1, "1.2 kg"]).to_pylist() == [2, 0.5, 1, 1, 1]


def test_files_rotate(tmp_path):
    file = RotatingFile(tmp_path, most_bytes=10)
    for _ in range(6):
        file.append(b"12345\n")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"12345\n12345\n"] * 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["experiment", "start", 2, "--by", "userid"], 'Did you mean "user_id"'),
        (["experiment", "start", 2, "--by", "user_id", "--share", 10], "between 0 and 1"),
        (["experiment", "stop"], "no experiment"),
        (["dataset", ".", "-o", "a.parquet", "--window", "30"], "not a duration"),
        (["dataset", ".", "-o", "a.parquet", "--since", "yesterday"], "not a time"),
        (["dataset", "absent", "-o", "a.parquet"], "no folder absent"),
    ],
)
def test_mistakes(store, command, message):
    assert message in cli(*command, "--store", store, status=2).err
