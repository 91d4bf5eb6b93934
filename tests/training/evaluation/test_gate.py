import numpy as np
import pyarrow as pa
import pytest

from testbed.simulated import replaced
from tests.support import SHOP, cli, save, save_spec, shop_spec, train
from widerank_core.logits import sigmoid
from widerank_core.store.store import Store
from widerank_training.evaluation.gate import Evidence, compare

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


def test_validation_rows_that_repeat_are_all_used_with_a_warning(store, tmp_path, capsys):
    validation = save(tmp_path / "twice.parquet", pa.concat_tables([SHOP.log(1000, day=2)] * 2))
    outcome = train(store, shop_spec(data={"validation": str(validation)}), SHOP.log(2000, day=1))
    assert outcome.gate["rows"] == 2000
    assert "validation rows are identical" in capsys.readouterr().err


def test_a_first_version_without_signal_goes_live_with_a_warning(tmp_path, capsys):
    random = np.random.default_rng(0)
    log = replaced(SHOP.log(5000), clicked=random.integers(2, size=5000))
    assert train(tmp_path / "m", shop_spec(model={"kind": "wide"}), log).promoted
    assert "found no signal" in capsys.readouterr().err
