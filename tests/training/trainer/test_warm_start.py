import numpy as np
import pyarrow.compute as pc
import pytest

from testbed.processes import by_id
from testbed.simulated import replaced
from tests.support import SHOP, cli, predictions, save, shop_request, shop_spec, train
from widerank import Scorer, WiderankError
from widerank_core.column import row_count
from widerank_core.features.kinds.category import category_keys
from widerank_core.spec.loading import spec_from_mapping
from widerank_core.store.store import Store
from widerank_training.dataset.lineage.previous import PreviousVersion
from widerank_training.dataset.lineage.state import TrainingState
from widerank_training.dataset.plan import PreparedData
from widerank_training.dataset.prepare import prepare
from widerank_training.dataset.run import Run

NEARLY_STILL = {
    "epochs": 1,
    "embedding_l2": 0,
    "ftrl": {"learning_rate": 1e-5},
    "adagrad": {"learning_rate": 1e-6, "embedding_learning_rate": 1e-6},
}


def test_what_was_learned_carries_over_by_value(tmp_path):
    store, plain = tmp_path / "m", {"target_statistics": []}  # Their counts would grow, and move the scores.
    train(store, shop_spec(**plain), SHOP.log(10_000))
    rows = save(tmp_path / "rows.parquet", SHOP.log(300, sample=1))
    before = predictions(store, rows)
    today = SHOP.log(3000, day=20)  # New items shift the rows of the others.
    train(
        store,
        shop_spec(training=NEARLY_STILL, **plain),
        today.filter(pc.field("user_id") != "u0"),
        warm_start=True,
        promote=False,
    )
    after = predictions(store, rows, flags=["--version", 2])
    scales = [Store(store).bundle(version).manifest.logit_scale for version in (1, 2)]
    shifts = np.log(after / (1 - after)) / scales[1] - np.log(before / (1 - before)) / scales[0]
    assert np.percentile(np.abs(shifts - np.median(shifts)), 95) < 0.01

    old, new = (Store(store).bundle(version).manifest for version in (1, 2))
    sizes = [{field.feature: field.size for field in manifest.layout.fields} for manifest in (old, new)]
    assert sizes[1]["item_id"] > sizes[0]["item_id"]
    edges = [[getattr(field, "edges", None) for field in manifest.layout.fields] for manifest in (old, new)]
    assert edges[0] == edges[1]


def test_counts_add_up_and_held_out_rows_are_trained_on_next(store):
    train(store, shop_spec(), SHOP.log(5000, day=1), warm_start=True, promote=False)
    manifest = Store(store).bundle(3).manifest
    assert (manifest.earlier_rows, manifest.training_rows) == (16_000, 4000 + 4000)
    counts = TrainingState(store / "3/training").counts(["device"])["device"]
    assert counts.counts.sum() == 20_000 + 4000
    assert set(counts.keys) == set(category_keys(["phone", "laptop", "tablet"]))


def test_a_warm_start_beats_a_cold_one(store, tmp_path):
    today, tomorrow = SHOP.log(4000, day=1), save(tmp_path / "next.parquet", SHOP.log(20_000, day=2))
    assert train(store, shop_spec(), today, warm_start=True).promoted
    train(tmp_path / "cold", shop_spec(), today)
    warm, cold = (
        cli("evaluate", tomorrow, "--store", s, "--json").json["log_loss"] for s in (store, tmp_path / "cold")
    )
    assert warm < 0.99 * cold


def test_features_can_be_added_and_dropped(store):
    spec = shop_spec(context={"weather": "category"})
    del spec["context"]["device"]
    today = replaced(SHOP.log(10_000, day=1), weather=["sun", "rain"] * 5000).drop_columns(["device"])
    outcome = train(store, spec, today, warm_start=True)
    assert (outcome.promoted, outcome.gate["rows"]) == (True, 1000)
    request = shop_request()
    request["context"]["weather"] = "sun"
    old, new = (by_id(Scorer.load(store, version).score(**request)) for version in (1, 3))
    assert np.corrcoef([old[item] for item in old], [new[item] for item in old])[0, 1] > 0.8


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"model": {"embedding_dim": 4}}, "model.embedding_dim"),
        ({"context": {"age": "category"}}, "age.type"),
        ({"label": "bought"}, "label"),
    ],
)
def test_a_change_that_cannot_carry_over_is_refused_by_name(store, change, name):
    with pytest.raises(WiderankError, match=f"{name} changed"):
        train(store, shop_spec(**change), SHOP.log(1000), warm_start=True)


def test_a_label_s_value_cannot_change_its_class(store):
    spec = shop_spec() | {"label": {"column": "clicked", "positive": [0], "negative": [1]}}
    with pytest.raises(WiderankError, match='"1" changed from positive to negative'):
        train(store, spec, SHOP.log(1000), warm_start=True)


def test_the_sample_s_bound_counts_the_carried_rows(store, tmp_path, monkeypatch):
    monkeypatch.setattr("widerank_training.dataset.rows.totals._SAMPLE_ROWS", 500)
    spec = spec_from_mapping(shop_spec(data={"train": save(tmp_path / "day.parquet", SHOP.log(500, day=1))}))
    prepare(Run(spec, PreparedData(tmp_path), PreviousVersion(Store(store).bundle(1), spec)), workers=1)
    assert 400 < row_count(PreparedData(tmp_path).sample) < 600


def test_the_vocabulary_keeps_to_its_cap(store):
    train(
        store,
        shop_spec(training={"max_vocabulary": 50}),
        SHOP.log(2000, day=1),
        warm_start=True,
        promote=False,
    )
    assert max(field.size for field in Store(store).bundle(3).manifest.layout.vocabularies) == 2 + 50
