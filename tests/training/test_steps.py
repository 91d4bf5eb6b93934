"""The optimisers and the metrics, against arithmetic that is worked out here or by scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics as reference

from widerank_core.column import Column
from widerank_core.layout import Field, Layout
from widerank_core.logits import sigmoid
from widerank_core.spec_file import spec_from_mapping
from widerank_training.fitting.arrays import fade_squares, first_arrays, matching_linear_slot, untrained
from widerank_training.fitting.model import Model
from widerank_training.fitting.network import to_inputs
from widerank_training.fitting.settings import Settings
from widerank_training.judging.metrics import auc, measure
from widerank_training.logs.rows import LABEL, POSITION, WEIGHT
from widerank_training.preparing.fields import bucket_edges
from widerank_training.preparing.spill import FINGERPRINT, Spill

SPEC = spec_from_mapping(
    {"label": "y", "item": {"x": "category"}, "model": {"embedding_dim": 2, "hidden": [3]}}
)
LAYOUT = Layout(fields=(Field(feature="x", side="item", kind="hashed", size=6),))
SETTINGS = Settings(batch_size=4, wide_rate=0.5, wide_l1=0.45, wide_l2=2, embedding_l2=3, dropout=0)
ROWS, LABELS, WEIGHTS = (
    np.array([2, 2, 3, 4]),
    np.array([1, 1, 0, 1], np.float32),
    np.array([1, 2, 1, 0.1], np.float32),
)


def after_one_step(arrays, weights=WEIGHTS):
    table = {"rows": ROWS[:, None].astype(np.int32), "quantiles": np.zeros((4, 0), np.float32)}
    table |= {LABEL: LABELS, WEIGHT: weights, POSITION: np.zeros(4, np.int32)}
    model = Model(LAYOUT, dict(arrays))
    model.train(
        to_inputs(LAYOUT, {n: Column(v) for n, v in table.items()}), 1, SETTINGS, np.random.default_rng(0)
    )
    return {name: variable.numpy() for name, variable in model.variables.items()}


def test_the_running_average_of_a_large_table():
    layout = Layout(fields=(Field(feature="x", side="item", kind="hashed", size=1_200_000),))
    random, arrays = np.random.default_rng(0), first_arrays(SPEC, layout, 0.0)
    arrays["wide"] += 1
    model = Model(layout, dict(arrays))
    moved = {name: random.integers(3, size=arrays[name].shape).astype(np.float32) for name in model.weights}
    model.assign(moved)
    model.update_average(0.75)
    for name, weights in moved.items():
        expected = (0.75 * arrays[name] + 0.25 * weights) * (weights != 0 if name == "wide" else 1)
        np.testing.assert_allclose(model.average[name].numpy(), expected, atol=1e-6)


def test_fading_spares_the_embeddings_and_the_record_of_what_was_trained():
    arrays = first_arrays(SPEC, LAYOUT, 0.0)
    arrays["wide.squares"][:2] = 8, 0.2
    arrays["embeddings.squares"][0] = arrays["kernel-0.squares"][0] = 8
    fade_squares(arrays, 0.25)
    firsts = [arrays[f"{name}.squares"].flat[0] for name in ("wide", "kernel-0", "embeddings")]
    assert firsts == [2, 2, 8]
    assert untrained(arrays["wide.squares"]).tolist() == [False, False, True, True, True, True]


def test_one_joint_step_with_repeated_ids():
    before = first_arrays(SPEC, LAYOUT, 0.0)
    before["bias-0"] += 0.1
    after = after_one_step(before)

    inputs = before["embeddings"][ROWS]
    hidden = np.maximum(inputs @ before["kernel-0"] + before["bias-0"], 0)
    slopes = WEIGHTS * (sigmoid((hidden @ before["kernel-1"])[:, 0]) - LABELS)
    by_hidden = slopes[:, None] * before["kernel-1"].T * (hidden > 0)

    def adagrad(name, gradient, rate):
        return pytest.approx(before[name] - rate * gradient / np.sqrt(0.1 + gradient**2), abs=1e-6)

    assert after["kernel-0"] == adagrad("kernel-0", inputs.T @ by_hidden, SETTINGS.layer_rate)
    by_row = np.zeros((6, 2))
    np.add.at(by_row, ROWS, by_hidden @ before["kernel-0"].T)
    by_row[2:5] += 3 * before["embeddings"][2:5]
    assert after["embeddings"] == adagrad("embeddings", by_row, SETTINGS.embedding_rate)

    z = np.bincount(ROWS, slopes, 6)
    ftrl = -np.sign(z) * np.maximum(np.abs(z) - 0.45, 0) / (np.sqrt(0.1 + z**2) / 0.5 + 2 * 2)
    assert after["wide"] == pytest.approx(ftrl, abs=1e-6)
    assert after["wide"][2] > 0 == after["wide"][4]


def test_carried_wide_weights_survive_a_step():
    arrays = first_arrays(SPEC, LAYOUT, 0.0)
    arrays["wide"][2:4] = 2.0, -1.0
    tiny = np.full(4, 1e-4, np.float32)
    assert abs(after_one_step(arrays, tiny)["wide"][2]) < 0.01
    arrays["wide.linear"] = matching_linear_slot(arrays, SETTINGS)
    assert after_one_step(arrays, tiny)["wide"][2:4] == pytest.approx([2, -1], abs=1e-3)


def test_bucket_edges():
    assert bucket_edges(np.arange(8.0), 4) == (1.5, 3.5, 5.5)
    mostly_zeros = np.concatenate([np.zeros(900), np.arange(1.0, 101), [np.nan]])
    assert len(bucket_edges(mostly_zeros, 11)) == 10


def test_identical_rows_are_counted_across_batches(tmp_path):
    values = np.arange(200_000) % 3 // 2
    spill = Spill.write(
        tmp_path / "rows", [{"x": Column(values * 1.0), LABEL: Column(np.zeros(200_000))}], ["x"]
    )
    (table,) = spill.tables()
    assert (spill.repeats, len(np.unique(table[FINGERPRINT].values))) == (199_998, 200_000)


def test_auc_on_paper():
    assert auc(np.array([1, 0, 1, 0]), np.array([0.9, 0.5, 0.5, 0.1])) == 3.5 / 4
    assert auc(np.ones(3), np.arange(3.0)) is None


@pytest.mark.parametrize("seed", range(5))
def test_metrics_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    logits = random.normal(size=400).round(1)
    labels, scores = (random.random(400) < sigmoid(logits - 1)).astype(float), sigmoid(logits)
    weights, groups = random.random(400), random.integers(30, size=400).astype(np.uint64)
    members = [groups == group for group in range(30)]
    mixed = [rows for rows in members if 0 < labels[rows].mean() < 1]
    rate, weighted = np.average(labels, weights=weights), {"sample_weight": weights}
    expected = {
        "auc": reference.roc_auc_score(labels, scores, **weighted),
        "log_loss": reference.log_loss(labels, scores, **weighted),
        "pr_auc": reference.average_precision_score(labels, scores, **weighted),
        "accuracy": reference.accuracy_score(labels, scores > 0.5, **weighted),
        "calibration": np.average(scores, weights=weights) / rate,
        "group_auc": np.average(
            [
                reference.roc_auc_score(labels[rows], scores[rows], sample_weight=weights[rows])
                for rows in mixed
            ],
            weights=[weights[rows].sum() for rows in mixed],
        ),
        "ndcg": np.mean([reference.ndcg_score([labels[r]], [scores[r]]) for r in members if labels[r].any()]),
    }
    expected["normalized_entropy"] = expected["log_loss"] / reference.log_loss(
        labels, np.full(400, rate), **weighted
    )
    measured = measure(labels, logits, weights, groups)
    assert {name: measured[name] for name in expected} == pytest.approx(expected)
