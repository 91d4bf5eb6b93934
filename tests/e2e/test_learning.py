"""Planted signals, which the model must find."""

import json
import re

import numpy as np
import pytest
import yaml

from testbed.processes import by_id
from testbed.simulated import replaced
from tests.support import SHOP, cli, predictions, quick, save, shop_request, shop_spec, train
from widerank import Scorer, WiderankError
from widerank.shop import Shop
from widerank_core.logits import sigmoid
from widerank_core.store.store import Store

PAIRS = {"label": "y", "context": {"user": "category"}, "item": {"item": "category"}, "item_id": "item"}


def test_wide_memorises_an_exception_in_a_list_cross(tmp_path):
    random = np.random.default_rng(0)
    owned, item = random.integers(12, size=(20_000, 3)), random.integers(12, size=20_000)
    chance = np.where((owned == 3).any(axis=1) & (item == 7), 0.9, 0.1)
    spec = quick(
        PAIRS | {"context": {"owned": "categories"}},
        model={"kind": "wide"},
        training={"epochs": 10},
        crosses=[["owned", "item"]],
    )
    outcome = train(
        tmp_path / "m", spec, {"owned": owned.tolist(), "item": item, "y": random.random(20_000) < chance}
    )
    scorer = Scorer.load(tmp_path / "m")
    with_it, without = (by_id(scorer.score({"owned": owned}, [7, 8])) for owned in ([1, 3, 5], [1, 2, 5]))
    assert with_it[7] > 0.7 > 0.25 > max(with_it[8], without[7])
    with open(outcome.report) as report:  # noqa: PTH123
        assert re.search(r"<tr><td>item is 7, and owned includes 3</td><td>. [1-9]", report.read())


def test_deep_scores_pairs_that_it_never_saw(tmp_path):
    random = np.random.default_rng(0)
    user, item = random.integers(30, size=(2, 20_000))
    shown = (user > 1) | (item > 1)
    log = {"user": user, "item": item, "y": random.random(20_000) < np.where(user % 2 == item % 2, 0.8, 0.2)}
    train(
        tmp_path / "m",
        quick(PAIRS, model={"kind": "deep"}, training={"epochs": 8}),
        {k: v[shown] for k, v in log.items()},
    )
    even, odd = (by_id(Scorer.load(tmp_path / "m").score({"user": user}, [0, 1])) for user in (0, 1))
    assert min(even[0], odd[1]) > 0.65 > 0.35 > max(even[1], odd[0])


def test_the_search_finds_a_planted_cross_and_keeps_no_noise(tmp_path, capsys):
    random = np.random.default_rng(0)
    log = {f"f{number}": random.integers(4 + number, size=30_000) for number in range(22)}
    logits = random.normal(size=(7, 15))[log["f3"], log["f11"]] + random.normal(size=24)[log["f20"]]
    spec = quick({"label": "y", "context": dict.fromkeys(log, "category")}, model={"kind": "wide"})
    train(tmp_path / "m", spec, log | {"y": random.random(30_000) < sigmoid(logits)})
    printed = re.search(r"^crosses:\n(  - .*\n)+", capsys.readouterr().err, re.MULTILINE)[0]
    assert yaml.safe_load(printed) == {"crosses": [["f11", "f3"]]}
    assert [cross.name for cross in Store(tmp_path / "m").bundle(1).manifest.layout.crosses] == ["f11 x f3"]


def test_the_search_grows_a_triple(tmp_path):
    random = np.random.default_rng(0)
    log = {name: random.integers(5, size=30_000) for name in "abcde"}
    logits = (
        random.normal(size=(5, 5))[log["a"], log["b"]]
        + random.normal(size=(5, 5, 5))[log["a"], log["b"], log["c"]]
    )
    spec = quick({"label": "y", "item": dict.fromkeys(log, "category")}, model={"kind": "wide"})
    train(tmp_path / "m", spec, log | {"y": random.random(30_000) < sigmoid(logits)})
    found = [cross.features for cross in Store(tmp_path / "m").bundle(1).manifest.layout.crosses]
    assert ("a", "b", "c") in found
    assert not {"d", "e"} & {name for cross in found for name in cross}


def test_the_same_seed_gives_the_same_model_whatever_the_order_of_the_log(shared_store, tmp_path):
    log, rows = SHOP.log(20_000), save(tmp_path / "rows.parquet", SHOP.log(500, sample=1))
    train(tmp_path / "m", shop_spec(), log.sort_by([("clicked", "ascending"), ("user_id", "ascending")]))
    assert predictions(tmp_path / "m", rows).tolist() == predictions(shared_store, rows).tolist()
    assert (
        predictions(shared_store, rows, flags=["--version", 2]).tolist()
        != predictions(shared_store, rows).tolist()
    )


@pytest.mark.parametrize("case", ["plain", "negative_rate", "weights", "rare clicks"])
def test_scores_are_calibrated(tmp_path, case):
    shop, rows = (
        (Shop(users=300, items=60, click_rate=0.005), 1_000_000) if case == "rare clicks" else (SHOP, 100_000)
    )
    log, spec = (
        shop.log(rows),
        shop_spec(
            training={"epochs": 2, "negative_rate": 0.1 if case in ("negative_rate", "rare clicks") else 1}
        ),
    )
    if case == "weights":  # A quarter of the negatives stand for all of them.
        clicked = log["clicked"].to_numpy()
        log = replaced(log, w=np.where(clicked, 1, 4)).filter((np.arange(rows) % 4 == 0) | (clicked == 1))
        spec["weight"] = "w"
    train(tmp_path / "m", spec, log)
    fresh = shop.log(50_000, sample=1)
    scores = predictions(tmp_path / "m", save(tmp_path / "fresh.parquet", fresh))
    assert scores.mean() / fresh["true_probability"].to_numpy().mean() == pytest.approx(1, abs=0.03)


def test_unknown_and_missing_values_score_sensibly(shared_store):
    scorer, items = Scorer.load(shared_store), shop_request(items=range(60))["candidates"]
    strangers = [{}, {"user_id": "new", "country": "XX", "device": "fridge", "history": ["none"]}]
    for context in strangers:
        assert 0.08 < np.mean(list(by_id(scorer.score(context, items)).values())) < 0.25


def test_held_out_rows_are_the_latest_and_shape_no_vocabulary(tmp_path):
    time, random = np.arange(2000), np.random.default_rng(0)
    log = {
        "t": 1.7e9 + time,
        "item": np.where(time >= 1600, "late", "early"),
        "user": time,
        "y": random.random(2000) < 0.5,
    }
    spec = quick(PAIRS | {"context": {"user": "number"}}, time="t", crosses=[], model={"kind": "wide"})
    train(tmp_path / "m", spec, log)
    manifest = Store(tmp_path / "m").bundle(1).manifest
    assert (manifest.training_rows, manifest.rates["item"].unknown) == (1600, 1)
    assert max(edge for field in manifest.layout.dense for edge in field.edges) < 1600


def test_a_refit_learns_from_the_validation_rows_but_not_from_the_test_rows(tmp_path):
    time, random = np.arange(10_000), np.random.default_rng(0)
    item = np.select([time >= 9000, time >= 8000], ["test", "validation"], "early")
    item = np.where(time % 2, item, "usual")
    log = {
        "t": 1.7e9 + time,
        "item": item,
        "user": time * 0,
        "y": random.random(10_000) < np.where(item == "validation", 0.8, 0.1),
    }
    train(tmp_path / "m", quick(PAIRS, time="t", crosses=[], training={"refit": True}), log, promote=False)
    scorer = Scorer.load(tmp_path / "m", 1)
    scores = by_id(scorer.score({"user": 0}, ["validation", "test", "never seen"]))
    assert scores["validation"] > 0.6 > scores["test"] == scores["never seen"]
    assert scorer.loaded.manifest.training_rows + scorer.loaded.manifest.metrics["rows"] == 10_000


def test_defaults_search_over_hyperparameters_and_keep_the_best(tmp_path, capsys):
    train(tmp_path / "m", shop_spec() | {"training": {"epochs": 2}}, SHOP.log(4000))
    losses = list(map(float, re.findall(r"Hyperparameters \d+ .* loss (\S+)", capsys.readouterr().err)))
    assert len(set(losses)) > 1
    notes = json.loads((tmp_path / "m/1/training/notes.json").read_text())
    assert notes["progress"]["best"]["validation_loss"] == pytest.approx(min(losses), abs=1e-4)


def test_the_paper_s_recipe_stays_selectable(tmp_path):
    outcome = train(
        tmp_path / "m", shop_spec() | {"training": {"recipe": "paper", "epochs": 3}}, SHOP.log(20_000)
    )
    manifest = Store(tmp_path / "m").bundle(1).manifest
    assert outcome.metrics["auc"] > 0.68
    assert manifest.hyperparameters["dropout"] == manifest.hyperparameters["embedding_l2"] == 0
    assert not any(field.embedded for field in manifest.layout.fields if field.feature == "price")


def test_the_paper_s_recipe_keeps_a_number_s_wide_weights(tmp_path):
    random = np.random.default_rng(0)
    x = random.integers(10, size=10_000)
    spec = quick({"label": "y", "item": {"x": "number"}}, training={"recipe": "paper"})
    train(tmp_path / "m", spec, {"x": x, "y": random.random(10_000) < np.where(x % 2, 0.6, 0.1)})
    candidates = [{"id": value, "features": {"x": value}} for value in (4, 5)]
    entries = Scorer.load(tmp_path / "m").score({}, candidates, explain=True)["scores"]
    wide = {entry["id"]: entry["explanation"]["wide"]["x"] for entry in entries}
    assert wide[5] > wide[4] + 1


def test_position_is_learned_apart_from_relevance(tmp_path):
    random = np.random.default_rng(0)
    item = random.integers(2, size=40_000)
    position = np.where(random.random(40_000) < 0.8, item, 1 - item) + 1  # The worse item is mostly first.
    chance = sigmoid(np.array([-1.0, -0.5])[item] - 2.0 * (position - 1))
    log = {"user": item * 0, "item": item, "at": position, "y": random.random(40_000) < chance}
    train(tmp_path / "m", quick(PAIRS, position="at", crosses=[]), log)
    scores = by_id(Scorer.load(tmp_path / "m").score({"user": 0}, [0, 1]))
    assert [scores[0], scores[1]] == pytest.approx(sigmoid(np.array([-1.0, -0.5])), abs=0.04)
    measured = cli("evaluate", tmp_path / "m.parquet", "--store", tmp_path / "m", "--json").json
    assert measured["calibration"] == pytest.approx(1, abs=0.03)


def test_checks_before_training_give_a_count_and_an_example(tmp_path, capsys):
    log = SHOP.log(3000)
    clicked = log["clicked"].to_numpy()
    extra = {
        "row": np.arange(3000),
        "rare": np.where(np.arange(3000) % 100, None, "x"),
        "dwell": clicked * 9.5,
    }
    extra["bought"] = clicked * (np.arange(3000) % 4 == 0)
    kinds = {"row": "category", "rare": "category", "dwell": "number", "bought": "category"}
    train(tmp_path / "m", shop_spec(context=kinds, model={"kind": "wide"}), replaced(log, **extra))
    said = capsys.readouterr().err
    assert re.search(r'row has 2,400 distinct values in 2,400 rows \(such as "\d+"\)', said)
    assert re.search(r'rare is missing in 2,376 of 2,400 rows.*"x"', said)
    assert re.search(r"dwell looks like a leak.* 2,400 of 2,400 rows \(such as 9.5", said)
    assert re.search(r"bought looks like a leak from after the click: (\d+) of the \1 rows", said)


@pytest.mark.parametrize(
    ("labels", "changes", "message"),
    [
        (["0", "1", "maybe", "1"], {}, r'row 3, column clicked: "maybe" is neither.* 250 row'),
        (["0"] * 4, {}, "single class: all 800 training rows are negative"),
        (
            ["0", "1"] * 2,
            {
                "context": {"user_id": {"type": "category", "hash_buckets": 2**30}},
                "model": {"embedding_dim": 1024},
            },
            "GB of memory.*user_id; lower its hash_buckets",
        ),
        (["0", "1"] * 2, {"training": {"adagrad": {"learning_rate": 1e30}}}, "diverged"),
    ],
)
def test_a_failed_run_leaves_no_store(tmp_path, labels, changes, message):
    with pytest.raises(WiderankError, match=message):
        train(tmp_path / "m", shop_spec(**changes), replaced(SHOP.log(1000), clicked=labels * 250))
    assert not (tmp_path / "m").exists()


def test_a_first_log_that_counts_from_zero_shifts_no_score(tmp_path):
    def log(seed, first):
        random = np.random.default_rng(seed)
        item, place = random.integers(50, size=30_000), random.integers(3, size=30_000)
        return {
            "user": random.integers(999, size=30_000),
            "item": item,
            "at": place + first,
            "y": random.random(30_000) < 0.4 * 0.5**place,
        }

    spec = quick(PAIRS, position="at", crosses=[], model={"kind": "wide"})
    for store, first in ((tmp_path / "m", 0), (tmp_path / "from one", 1)):
        train(store, spec, log(0, first))
        assert train(store, spec, log(1, first=1), warm_start=True).promoted
    mixed, even = (by_id(Scorer.load(tmp_path / name).score({}, range(50))) for name in ("m", "from one"))
    assert mixed == even
    assert np.mean(list(mixed.values())) == pytest.approx(0.4, abs=0.03)
    files = [save(tmp_path / f"{first}.parquet", log(3, first)) for first in (0, 1)]
    losses = [
        cli("evaluate", *of, "--store", tmp_path / "m", "--json").json["log_loss"]
        for of in (files[:1], files[1:], files)
    ]
    assert losses == pytest.approx([losses[0]] * 3)
