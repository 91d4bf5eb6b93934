import numpy as np
import pyarrow.compute as pc
import pytest

from testbed.simulated import replaced
from tests.support import SHOP, cli, predictions, save

LOG = SHOP.log(3000, sample=9)


@pytest.fixture
def evaluated(shared_store, tmp_path):
    def run(log, *flags, as_json=True, status=0):
        result = cli(
            "evaluate",
            save(tmp_path / "log.parquet", log),
            "--store",
            shared_store,
            *flags,
            *["--json"] * as_json,
            status=status,
        )
        return result.json if as_json and not status else result.out + result.err

    return run


def test_a_slice_is_measured_like_a_file_of_its_rows(evaluated):
    slices = evaluated(LOG, "--by", "country", "--by", "tags", "--against", 2)["slices"]
    for column, is_in in (("country", str.__eq__), ("tags", lambda cell, value: value in cell)):
        part = next(part for part in slices if part["column"] == column)
        alone = evaluated(
            LOG.filter([is_in(cell, part["value"]) for cell in LOG[column].to_pylist()]), "--against", 2
        )
        assert (part["rows"], part["auc"]) == pytest.approx((alone["rows"], alone["auc"]))
        assert part["against"]["differences"]["auc"]["interval"] == pytest.approx(
            alone["against"]["differences"]["auc"]["interval"]
        )


@pytest.mark.parametrize(
    ("column", "name", "count"),
    [
        ("price", " to ", 5),
        ("timestamp", "20", None),
        ("user_id", "u", 21),
        ("page", "home", 2),
        ("true_probability", " to ", 5),
        ("seen", "2024-01-01", 3),
    ],
)
def test_slices_divide_the_rows(evaluated, column, name, count):
    slices = evaluated(
        replaced(LOG, page=["home", None] * 1500, seen=["2024-01-01T06:00", "2024-01-02T07:00", None] * 1000),
        "--by",
        column,
    )["slices"]
    assert (sum(part["rows"] for part in slices), len(slices)) == (3000, count or len(slices))
    assert name in slices[0]["value"]


def test_a_version_and_a_column_of_its_scores_compare_alike(evaluated, store, tmp_path):
    log = replaced(
        LOG, theirs=predictions(store, save(tmp_path / "rows.parquet", LOG), flags=["--version", 2])
    )
    version, column = (evaluated(log, "--against", other)["against"] for other in (2, "theirs"))
    assert version["metrics"]["auc"] == evaluated(log, "--version", 2)["auc"]
    for name, found in version["differences"].items():
        assert column["differences"][name]["interval"] == pytest.approx(found["interval"], abs=1e-6)


def test_other_scores_are_compared_by_their_ranking(evaluated):
    log = replaced(LOG, theirs=pc.multiply(LOG["true_probability"], 100))
    against = evaluated(log, "--against", "theirs")["against"]
    assert "log_loss" not in against["metrics"] | against["differences"]
    assert against["differences"]["auc"]["interval"][1] < 0
    assert "worse" in evaluated(log, "--against", "theirs", "--by", "device", as_json=False)


def test_mistakes_are_named(evaluated):
    assert 'Did you mean "country"' in evaluated(LOG, "--by", "contry", status=2)
    assert "has no version 9" in evaluated(LOG, "--against", 9, status=2)
    assert "score is missing" in evaluated(
        replaced(LOG, theirs=np.full(3000, np.nan)), "--against", "theirs", status=2
    )
