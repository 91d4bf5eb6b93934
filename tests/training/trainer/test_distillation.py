import numpy as np
import pytest

from testbed.processes import by_id
from tests.support import SHOP, cli, predictions, quick, save, shop_request, shop_spec, train
from widerank import Scorer
from widerank_core.store.store import Store
from widerank_training.trainer import distillation


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    store = tmp_path_factory.mktemp("teacher") / "models"
    train(store, shop_spec(model={"hidden": [128, 64]}, export={"distill": False}), SHOP.log(8000))
    return store


def exported(store, *settings):
    flags = [part for setting in settings for part in ("--set", f"export.{setting}")]
    version = cli("export", "--store", store, "--version", 1, "--no-promote", "--json", *flags).json[
        "version"
    ]
    return version, Store(store).bundle(version).manifest.student


@pytest.mark.parametrize(
    ("settings", "layers"), [(["distill=auto"], (32, 16)), (["distill=[48, 24]", "precision=int8"], (48, 24))]
)
def test_a_student_is_served_and_scores_like_its_teacher(teacher, tmp_path, settings, layers):
    version, student = exported(teacher, *settings)
    rows = save(tmp_path / "rows.parquet", SHOP.log(2000, sample=5))
    trained, served = (predictions(teacher, rows, flags=["--version", number]) for number in (1, version))
    assert student == layers
    assert 0 < np.abs(served - trained).mean() < 0.05 * trained.std()


@pytest.mark.parametrize("limit", ["LOSS_TOLERANCE", "CLICKS_TOLERANCE", "NEWCOMER_TOLERANCE"])
def test_the_teacher_is_served_if_no_student_is_good_enough(teacher, monkeypatch, limit):
    monkeypatch.setattr(distillation, limit, 0)
    assert exported(teacher, "distill=auto")[1] == ()


def test_a_student_follows_its_teacher_on_values_that_training_never_saw(tmp_path):
    """Every stored training row has counts of its own address, where most later rows have none."""

    def log(rows, seed):
        random = np.random.default_rng(seed)
        is_new, site = random.random(rows) < 0.7, random.integers(20, size=rows)
        address = np.where(is_new, random.integers(10**9, size=rows), random.integers(200, size=rows))
        rate = np.where(is_new, 0.1, 0.1 + 0.6 * (address % 2)) + site / 100
        return {"address": address, "site": site, "click": random.random(rows) < rate}

    spec = {"label": "click", "context": {"address": "category"}, "item": {"site": "category"}, "crosses": []}
    settings = {"model": {"hidden": [128, 64]}, "training": {"refit": True}, "target_statistics": ["address"]}
    train(store := tmp_path / "models", quick(spec, **settings), log(10_000, 0))
    assert Store(store).bundle(1).manifest.student
    rows, (version, _) = save(tmp_path / "rows.parquet", log(3000, 1)), exported(store, "distill=false")
    served, trained = (predictions(store, rows, flags=["--version", number]) for number in (1, version))
    assert np.abs(served - trained).mean() < 0.005


def test_a_student_follows_its_teacher_for_newcomers(teacher):
    version, _ = exported(teacher, "distill=[32, 16]")
    known, new = shop_request(), shop_request(inline=True)
    for candidate in new["candidates"]:
        candidate["id"] += " new"
    for request in (
        new,
        new | {"context": {}},
        new | {"context": {"user_id": "new"}},
        known | {"candidates": ["in no catalog"]},
    ):
        trained, served = (by_id(Scorer.load(teacher, number).score(**request)) for number in (1, version))
        assert sum(served.values()) == pytest.approx(sum(trained.values()), rel=0.03)
