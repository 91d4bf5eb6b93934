import numpy as np
import pytest

from tests.support import cli, predictions, quick, train
from widerank import WiderankError
from widerank_core.io import rolled_up

RANDOM = np.random.default_rng(0)
SITES, ITEMS = np.divmod(np.arange(200), 20)
SHOWN = RANDOM.integers(0, 300, 200)
CLICKS = RANDOM.binomial(SHOWN, 0.02 + 0.015 * ITEMS)
ROLLED_UP = {"site": SITES, "item": ITEMS, "shown": SHOWN, "clicks": CLICKS}
SPEC = quick({"context": {"site": "category"}, "item": {"item": "category"}}, crosses=[])
LABEL = {"label": {"column": "clicks", "out_of": "shown"}}


@pytest.mark.parametrize(("most_rows", "tolerance"), [(10**6, 0), (5_000, 0.04)])
def test_rolled_up_rows_give_the_model_of_the_rows_that_they_stand_for(
    tmp_path, monkeypatch, most_rows, tolerance
):
    monkeypatch.setattr(rolled_up, "_MOST_ROWS", most_rows)
    labels = np.concatenate([np.arange(shown) < clicks for shown, clicks in zip(SHOWN, CLICKS, strict=True)])
    log = {"site": SITES.repeat(SHOWN), "item": ITEMS.repeat(SHOWN), "clicks": labels}
    train(tmp_path / "plain", SPEC | {"label": "clicks"}, log)
    train(tmp_path / "m", SPEC | LABEL, ROLLED_UP)
    scores, plain = (predictions(tmp_path / name, tmp_path / "m.parquet") for name in ("m", "plain"))
    assert np.abs(scores - plain).mean() <= tolerance + 1e-6
    measured = cli("evaluate", tmp_path / "m.parquet", "--store", tmp_path / "m", "--json").json
    assert measured["click_rate"] == pytest.approx(CLICKS.sum() / SHOWN.sum())
    assert measured["calibration"] == pytest.approx(1, abs=0.05)


def test_more_clicks_than_impressions_are_refused(tmp_path):
    with pytest.raises(WiderankError, match="row 1: 999 clicks out of"):
        train(tmp_path / "m", SPEC | LABEL, ROLLED_UP | {"clicks": np.append(999, CLICKS[1:])})
