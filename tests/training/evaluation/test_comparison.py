import numpy as np
import pytest

from widerank_core.column import Column
from widerank_core.io.rows import GROUP, LABEL, WEIGHT
from widerank_core.logits import sigmoid
from widerank_training.evaluation.comparison import differences
from widerank_training.evaluation.evaluate import Logits
from widerank_training.metrics import measure


def twins(seed, users=60, each=30):
    """Two models that are equally good, each with its own error for each user."""
    random, groups = np.random.default_rng(seed), np.arange(1, users + 1).repeat(each)
    truth = random.normal(-1, 1, len(groups))
    rows = {
        LABEL: Column((random.random(len(groups)) < sigmoid(truth)).astype(np.float32)),
        GROUP: Column(groups.astype(np.uint64)),
        WEIGHT: Column(random.uniform(0.5, 2, len(groups))),
    }
    errors = random.normal(size=(2, users + 1))[:, groups] + random.normal(0, 0.3, (2, len(groups)))
    return rows, *(truth + errors).round(1)


def test_a_difference_is_that_of_the_metrics():
    rows, *logits = twins(0)
    first, second = (
        measure(rows[LABEL].values, of, rows[WEIGHT].values, rows[GROUP].values) for of in logits
    )
    assert {
        name: found.value for name, found in differences(rows, *map(Logits, logits)).items()
    } == pytest.approx(
        {name: first[name] - second[name] for name in ("auc", "log_loss", "group_auc", "ndcg")}
    )


def test_intervals_cover_the_truth_only_if_they_respect_the_groups():
    def false_alarms(columns):
        found = [
            differences({name: rows[name] for name in columns}, *map(Logits, logits))
            for rows, *logits in map(twins, range(200))
        ]
        return {
            name: np.mean([of[name].verdict(name) != "within noise" for of in found]) for name in found[0]
        }

    assert all(0.015 <= share <= 0.09 for share in false_alarms([LABEL, WEIGHT, GROUP]).values())
    assert false_alarms([LABEL, WEIGHT])["log_loss"] > 0.15
