import numpy as np
import pytest
from sklearn import metrics as reference

from widerank_core.logits import sigmoid
from widerank_training.metrics import auc, measure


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
        "groups": len(mixed),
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
