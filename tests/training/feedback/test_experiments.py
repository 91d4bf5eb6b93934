import time
from datetime import UTC, datetime

import numpy as np
import pytest

import widerank
from testbed.processes import Service, wait_for
from tests.logs import LogWriter
from tests.support import SHOP, cli, run_dataset, send_feedback, shop_request, shop_spec, train
from widerank_training.feedback.experiments import Users, lift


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
                send_feedback(service, answer, click=[0])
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
    assert run_dataset(logs, "--until", until, window="0s")[0]["rows"] == 4 * 600
    time.sleep(1)
    assert run_dataset(logs, window="1s")[0]["clicks"] > 0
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


def test_conversion_and_value_per_user(shared_store, tmp_path):
    with LogWriter(tmp_path / "logs", shared_store) as log:
        for user in range(400):
            arm, value = ("control", 10) if user % 2 else ("treatment", 30)
            events = [(1, "purchase", {"value": value})] * (user % 8 < 2)
            assignment = {"experiment": 1, "arm": arm, "unit": str(user)}
            log.ranking(time.time() - 999, {"context": {}, "candidates": ["a", "b"]}, events, assignment)
    report = cli("experiment", "report", tmp_path / "logs", "--event", "purchase", "--json").json
    names = ("conversions", "conversion_rate", "value_per_user")
    assert [[arm[name] for name in names] for arm in report["arms"].values()] == [
        [50, 0.125, 2.5],
        [50, 0.125, 7.5],
    ]
    assert (report["lift"], report["significant"], report["value_lift"], report["value_significant"]) == (
        0,
        False,
        2,
        True,
    )
    assert (
        "Lift in value per user: +200.0%"
        in cli("experiment", "report", tmp_path / "logs", "--event", "purchase").out
    )


def test_the_report_is_of_its_own_rankings_and_of_the_model_s_own_event(tmp_path):
    spec = shop_spec(model={"kind": "wide"}) | {"label": {"column": "clicked", "event": "purchase"}}
    train(tmp_path / "m", spec, SHOP.log(1000))
    with LogWriter(tmp_path / "logs", tmp_path / "m") as log:
        for user, arm in enumerate(["control", "treatment"]):
            events = [(0, "click"), (1, "click"), (2, "click"), (0, "purchase")]
            assignment = {"experiment": 1, "arm": arm, "unit": str(user)}
            log.ranking(time.time() - 3600, shop_request(user, range(4)), events, assignment)
        log.ranking(time.time(), shop_request() | {"top_k": None})
    report = cli("experiment", "report", tmp_path / "logs", "--json").json
    assert (report["rankings"], report["open_rankings"], report["rankings_without_shown_items"]) == (2, 0, 0)
    assert report["arms"]["control"]["calibration"] == 4 * 0.5 / 1
