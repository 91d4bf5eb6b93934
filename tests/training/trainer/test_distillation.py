import numpy as np
import pytest

from tests.support import SHOP, cli, predictions, save, shop_spec, train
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
    ("settings", "layers"), [(["distill=auto"], (32, 16)), (["distill=[24, 8]", "precision=int8"], (24, 8))]
)
def test_a_student_is_served_and_scores_like_its_teacher(teacher, tmp_path, settings, layers):
    version, student = exported(teacher, *settings)
    rows = save(tmp_path / "rows.parquet", SHOP.log(2000, sample=5))
    trained, served = (predictions(teacher, rows, flags=["--version", number]) for number in (1, version))
    assert student == layers
    assert 0 < np.abs(served - trained).mean() < 0.05 * trained.std()


@pytest.mark.parametrize("limit", ["LOSS_TOLERANCE", "CLICKS_TOLERANCE"])
def test_the_teacher_is_served_if_no_student_is_good_enough(teacher, monkeypatch, limit):
    monkeypatch.setattr(distillation, limit, 0)
    assert exported(teacher, "distill=auto")[1] == ()
