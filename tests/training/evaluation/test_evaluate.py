"""Comparisons on a log whose position says much of the click."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from testbed.simulated import replaced
from tests.support import SHOP, cli, predictions, save, shop_spec, train
from widerank_core.column import Column
from widerank_core.io.rows import LABEL
from widerank_core.logits import sigmoid
from widerank_training.dataset.rows.spill import FINGERPRINT, SPLIT_KEY
from widerank_training.evaluation.evidence import Evidence


def log(sample):
    rows, random = SHOP.log(8000, sample=sample), np.random.default_rng(sample)
    position = random.integers(1, 6, 8000)
    return replaced(
        rows, position=position, clicked=rows["clicked"].to_numpy() * (random.random(8000) < 1 / position)
    )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Version 2 is of the same rows without the position, and version 3 of other rows."""
    store, wide = tmp_path_factory.mktemp("positions") / "m", {"kind": "wide"}
    train(store, shop_spec(model=wide, position="position"), log(0))
    train(store, shop_spec(model=wide), log(0), promote=False)
    train(store, shop_spec(model=wide), log(1), promote=False)
    save(store.parent / "later.parquet", log(2))
    return store


def test_a_model_does_not_beat_its_own_scores(store):
    scores = predictions(store, store.parent / "later.parquet")
    command = ["evaluate", store.parent / "predictions.parquet", "--store", store, "--against", "score"]
    measured = cli(*command, "--json").json
    assert measured["auc"] == pytest.approx(roc_auc_score(log(2)["clicked"], scores))
    assert measured["calibration"] == pytest.approx(1, abs=0.15)
    assert measured["against"]["metrics"] == pytest.approx(
        {n: measured[n] for n in measured["against"]["metrics"]}
    )
    text = cli(*command).out
    assert text.count("within noise") == 4 and "allow for the logged position" in text


def test_the_position_alone_wins_no_comparison(store):
    later = store.parent / "later.parquet"
    found = cli("evaluate", later, "--store", store, "--against", 2, "--json").json["against"]["differences"]
    assert abs(found["auc"]["value"]) < 0.01 and abs(found["log_loss"]["value"]) < 0.003


def test_versions_says_which_figures_compare(store):
    assert [entry["test_rows_of"] for entry in cli("versions", "--store", store, "--json").json] == [1, 1, 3]
    assert "different rows" in cli("versions", "--store", store).out


@pytest.mark.parametrize(("rows", "could_hide"), [(300, True), (100_000, False)])
def test_few_rows_cannot_rule_a_signal_out(rows, could_hide):
    random = np.random.default_rng(0)
    logits, keys = random.normal(-1, 0.3, rows), Column(np.arange(rows, dtype=np.uint64))
    labels = random.random(rows) < sigmoid(logits if could_hide else np.full(rows, -1))
    evidence = Evidence.of({LABEL: Column(labels.astype(float)), FINGERPRINT: keys, SPLIT_KEY: keys})
    assert (evidence.shows_signal(logits), evidence.could_hide_signal(logits)) == (False, could_hide)
