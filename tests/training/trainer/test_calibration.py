import numpy as np
import pytest

from tests.support import cli, quick, save, train
from widerank_core.column import Column
from widerank_core.io.rows import LABEL
from widerank_core.logits import sigmoid
from widerank_core.store.store import Store
from widerank_training.metrics import measure
from widerank_training.trainer.calibration import fit_calibration


def outcomes(rows):
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1.5, rows)
    return logits, (random.random(rows) < sigmoid(logits)).astype(np.float32)


def test_the_slope_and_the_error_show_overconfidence():
    logits, labels = outcomes(100_000)
    right, wrong = (measure(labels, scale * logits, np.ones(len(labels))) for scale in (1, 2))
    assert [right["calibration_slope"], wrong["calibration_slope"]] == pytest.approx([1, 0.5], abs=0.02)
    assert right["ece"] < 0.005
    assert wrong["ece"] == pytest.approx(np.abs(sigmoid(2 * logits) - sigmoid(logits)).mean(), abs=0.005)


def test_many_rows_set_the_scale_and_few_hardly_move_it():
    logits, labels = outcomes(200_000)
    assert fit_calibration(2 * logits + 0.4, {LABEL: Column(labels)}) == pytest.approx((0.5, -0.2), abs=0.03)
    assert fit_calibration(2 * logits[:10], {LABEL: Column(labels[:10])}) == pytest.approx((1, 0), abs=0.05)


def test_an_overfitted_model_is_served_with_a_slope_near_one(tmp_path):
    def log(seed, rows):
        random = np.random.default_rng(seed)
        ids = random.integers(20_000, size=rows)
        return {"id": ids, "n": np.arange(rows), "y": random.random(rows) < np.where(ids % 2, 0.75, 0.25)}

    spec = {"label": "y", "context": {"id": "category", "n": "number"}, "crosses": []}
    training = {"epochs": 1, "ftrl": {"learning_rate": 3, "l1": 0, "l2": 0}}
    train(tmp_path / "m", quick(spec, model={"kind": "wide"}, training=training), log(0, 100_000))
    fresh = save(tmp_path / "fresh.parquet", log(1, 50_000))
    assert cli("evaluate", fresh, "--store", tmp_path / "m", "--json").json[
        "calibration_slope"
    ] == pytest.approx(1, abs=0.1)
    assert Store(tmp_path / "m").bundle(1).manifest.logit_scale < 0.7
