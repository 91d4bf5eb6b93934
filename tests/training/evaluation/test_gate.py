import re

import numpy as np
import pyarrow as pa
import pytest

from testbed.simulated import replaced
from tests.support import SHOP, cli, predictions, quick, save, save_spec, shop_spec, train
from widerank_core.logits import sigmoid
from widerank_core.store.store import Store
from widerank_training.evaluation.evidence import Evidence
from widerank_training.evaluation.gate import compare

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.normal(-2, 1.5, 20_000)
EVIDENCE = Evidence(
    (RANDOM.random(20_000) < sigmoid(TRUTH)).astype(float), np.ones(20_000), np.arange(20_000)
)


@pytest.mark.parametrize(
    ("new", "live", "reason"),
    [
        (TRUTH, TRUTH + RANDOM.normal(0, 0.05, 20_000), None),
        (TRUTH + RANDOM.normal(0, 0.05, 20_000), TRUTH, None),
        (TRUTH + RANDOM.normal(0, 0.5, 20_000), TRUTH, "worse than the live version"),
        (np.full(20_000, -1.45), -TRUTH, "base rate"),
        (TRUTH + 0.7, TRUTH + 1, "calibration"),
        (TRUTH - 0.7, TRUTH - 1, "calibration"),
    ],
)
def test_each_rule_alone(new, live, reason):
    refusals = compare(EVIDENCE, new, live).refusals
    assert [reason in text for text in refusals] == [True] * bool(reason)


def test_noise_is_estimated_by_group():
    random = np.random.default_rng(0)
    by_user = random.normal(size=20).repeat(1000)
    grouped = Evidence(EVIDENCE.labels, EVIDENCE.weights, np.arange(20).repeat(1000))
    assert grouped.mean(by_user)[1] > 25 * EVIDENCE.mean(by_user)[1]


def test_shuffled_labels_are_kept_but_not_promoted(store, tmp_path):
    random = np.random.default_rng(0)
    log = SHOP.log(20_000)
    save(tmp_path / "clicks.parquet", replaced(log, clicked=random.permutation(log["clicked"].to_numpy())))
    spec = save_spec(tmp_path / "spec.yaml", shop_spec(data={"train": "clicks.parquet"}))
    result = cli("train", spec, "--store", store, status=3)
    assert "does not beat the constant base rate" in result.err
    assert "base_rate_log_loss" in result.out
    assert (Store(store).versions(), Store(store).state().live) == ([1, 2, 3], 1)
    cli("promote", 3, "--store", store)
    assert Store(store).state().live == 3


def test_a_column_gone_empty_is_refused(store):
    outcome = train(
        store, shop_spec(), replaced(SHOP.log(20_000, day=1), user_id=pa.nulls(20_000, pa.string()))
    )
    assert not outcome.promoted
    assert any("user_id is missing in 100%" in reason for reason in outcome.refusals)


def test_too_few_new_rows_cannot_be_judged(store):
    outcome = train(store, shop_spec(), SHOP.log(20_000).slice(0, 15_000))
    assert (outcome.promoted, outcome.gate) == (False, {"rows": 0})
    assert "too few rows" in outcome.refusals[0]


@pytest.mark.parametrize("time", ["timestamp", None])
def test_a_grown_log_passes(tmp_path, time):
    log = SHOP.log(24_000)
    train(tmp_path / "m", shop_spec(time=time), log.slice(0, 20_000))
    outcome = train(tmp_path / "m", shop_spec(time=time, training={"seed": 3}), log)
    assert outcome.promoted
    assert outcome.gate["rows"] == outcome.metrics["rows"]


def test_validation_rows_that_recur_by_chance_are_all_used_with_a_warning(tmp_path, capsys):
    def log(rows, seed):
        random = np.random.default_rng(seed)
        x = random.integers(1000, size=rows)
        return {"x": x, "y": random.random(rows) < np.where(x % 2, 0.5, 0.1)}

    spec = quick(
        {"label": "y", "item": {"x": "category"}},
        data={"validation": str(save(tmp_path / "v.parquet", log(3000, 1)))},
    )
    for _ in range(2):
        outcome = train(tmp_path / "m", spec, log(8000, 0))
    assert (outcome.promoted, outcome.gate["rows"]) == (True, outcome.metrics["rows"])
    assert "validation rows are identical" in capsys.readouterr().err


def test_a_first_version_without_signal_goes_live_with_a_warning(tmp_path, capsys):
    random = np.random.default_rng(0)
    log = replaced(SHOP.log(5000), clicked=random.integers(2, size=5000))
    assert train(tmp_path / "m", shop_spec(model={"kind": "wide"}), log).promoted
    assert "found no signal" in capsys.readouterr().err


@pytest.mark.parametrize("case", ["twice", "40 times", "among frequent rows", "across validation files"])
def test_repeated_noise_replaces_no_sound_model(tmp_path, case):
    random, spec = np.random.default_rng(0), quick({"label": "y", "item": {"a": "category", "b": "category"}})
    sound = {name: random.integers(300, size=20_000) for name in "ab"}
    train(tmp_path / "m", spec, sound | {"y": random.random(20_000) < np.where(sound["a"] % 2, 0.7, 0.3)})
    noise = {name: random.integers(2000, size=3000) for name in "ab"} | {"y": random.integers(2, size=3000)}
    log = pa.concat_tables([pa.table(noise)] * (40 if case in ("40 times", "among frequent rows") else 2))
    if case == "among frequent rows":
        log = replaced(
            log, y=np.where(log["a"].to_numpy() < 400, random.integers(2, size=len(log)), log["y"])
        )
    if case == "across validation files":
        is_apart = random.random(len(log)) < 0.3
        spec["data"], log = (
            {"validation": str(save(tmp_path / "v.parquet", log.filter(is_apart)))},
            log.filter(~is_apart),
        )
    outcome = train(tmp_path / "m", spec | {"crosses": [["a", "b"]]}, log)
    assert outcome.metrics["auc"] < 0.6 or case == "across validation files"
    assert any("base rate" in reason for reason in outcome.refusals)


@pytest.mark.parametrize(
    ("kept_clicks", "kept_others", "is_refused"), [(0.2, 1, True), (1, 0.2, True), (0.7, 1, False)]
)
def test_a_day_that_lost_its_clicks_or_impressions_is_refused(store, kept_clicks, kept_others, is_refused):
    log, draws = SHOP.log(30_000, day=1), np.random.default_rng(0).random(30_000)
    clicked = log["clicked"].to_numpy()
    log = replaced(log, clicked=clicked * (draws < kept_clicks)).filter(
        (clicked == 1) | (draws < kept_others)
    )
    outcome = train(store, shop_spec(), log, warm_start=True)
    assert outcome.promoted != is_refused
    assert not is_refused or re.search(
        r"click rate.*`widerank promote 3`.*daily --since T", outcome.refusals[0]
    )


@pytest.mark.parametrize("leak", ["dwell", "referrer"])
def test_a_first_version_with_a_leak_is_refused(tmp_path, leak):
    log, random = SHOP.log(5000), np.random.default_rng(0)
    clicked = log["clicked"].to_numpy()
    log = replaced(
        log, dwell=clicked * random.random(5000), referrer=np.where(clicked, np.arange(5000), None)
    )
    spec = shop_spec(context={leak: "number" if leak == "dwell" else "category"}, model={"kind": "wide"})
    (refusal,) = train(tmp_path / "m", spec, log).refusals
    assert refusal.startswith(f"{leak} alone gives the label away")
    assert Store(tmp_path / "m").state().live is None
    cli("promote", 1, "--store", tmp_path / "m")


def test_a_leak_that_begins_today_is_refused(store):
    log = SHOP.log(4000, day=1)  # No more rows than the warm start carries over, which have no leak.
    outcome = train(
        store, shop_spec(), replaced(log, age=30 + log["clicked"].to_numpy() / 2 * 80), warm_start=True
    )
    assert outcome.refusals[0].startswith("age alone gives the label away")


@pytest.mark.parametrize("rows", [1000, 10_000])
def test_a_miscalibrated_first_version_is_refused(tmp_path, rows):
    log = SHOP.log(rows)
    weights = np.where(np.arange(rows) == log["clicked"].to_numpy().argmin(), 1e9, 1)
    (refusal,) = train(tmp_path / "m", shop_spec(weight="w"), replaced(log, w=weights)).refusals
    assert "calibration" in refusal


def test_the_test_rows_choose_nothing(tmp_path):
    """With other labels in the latest tenth, the model is the same, and only its figures differ."""
    log, spec = SHOP.log(3000), shop_spec(crosses=None) | {"training": {"epochs": 2}}
    clicked = log["clicked"].to_numpy().copy()
    clicked[2701:] = clicked[2701:][::-1]
    first, second = (
        train(tmp_path / n, spec, rows) for n, rows in (("a", log), ("b", replaced(log, clicked=clicked)))
    )
    scores = [predictions(tmp_path / name, tmp_path / "a.parquet", flags=["--version", 1]) for name in "ab"]
    assert scores[0].tolist() == scores[1].tolist()
    assert first.metrics["auc"] > 0.6 > second.metrics["auc"]


@pytest.mark.parametrize(
    ("warm_start", "time"), [(True, "timestamp"), (False, "timestamp"), (True, None), (False, None)]
)
def test_old_validation_files_do_not_judge_new_days(tmp_path, warm_start, time):
    spec = shop_spec(
        time=time, data={"validation": str(save(tmp_path / "old.parquet", SHOP.log(6000, sample=1)))}
    )
    assert train(tmp_path / "m", spec, SHOP.log(20_000)).metrics["rows"] > 2800
    for day in (25, 50):  # Tastes have turned.
        outcome = train(tmp_path / "m", spec, SHOP.log(20_000, day), warm_start=warm_start)
        assert (outcome.promoted, outcome.metrics["rows"] < 2300) == (True, True)


def test_validation_files_still_judge_two_models_of_one_log(tmp_path):
    spec = shop_spec(data={"validation": str(save(tmp_path / "kept.parquet", SHOP.log(6000, sample=1)))})
    train(tmp_path / "m", spec | {"model": {"kind": "wide"}}, SHOP.log(10_000))
    assert train(tmp_path / "m", spec, SHOP.log(10_000)).gate["rows"] == 3000


def test_old_validation_files_that_are_added_later_judge_nothing(store, tmp_path):
    spec = shop_spec(data={"validation": str(save(tmp_path / "old.parquet", SHOP.log(6000, sample=1)))})
    assert train(store, spec, SHOP.log(20_000, day=25), warm_start=True).promoted
