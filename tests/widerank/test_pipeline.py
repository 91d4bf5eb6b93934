"""`widerank export`."""

import numpy as np
import pytest

from testbed.processes import by_id
from testbed.simulated import replaced
from tests.support import SHOP, cli, shop_request, shop_spec, train
from widerank_core.errors import WiderankError
from widerank_core.ranking.scorer import Scorer
from widerank_core.store.store import Store


def test_a_version_is_exported_again_and_gated(store):
    before = by_id(Scorer.load(store).score(**shop_request()))
    outcome = cli("export", "--set", "export.precision=int8", "--store", store, "--json").json
    assert (outcome["version"], outcome["promoted"], outcome["gate"]["rows"]) == (3, True, 2000)
    assert before != by_id(Scorer.load(store).score(**shop_request())) == pytest.approx(before, abs=0.02)
    cli("export", "--set", "export.precision=float32", "--store", store)
    assert by_id(Scorer.load(store, 4).score(**shop_request())) == before
    assert "history includes" in (store / "4/report.html").read_text()
    assert train(store, shop_spec(), SHOP.log(5000, day=1), warm_start=True).promoted
    assert (
        "only keys under `export`"
        in cli("export", "--set", "model.kind=wide", "--store", store, status=2).err
    )


def test_a_refused_version_is_refused_again(store):
    log = SHOP.log(20_000, day=1)
    train(store, shop_spec(), replaced(log, clicked=np.roll(log["clicked"].to_numpy(), 1)))
    assert "base rate" in cli("export", "--version", 3, "--store", store, status=3).err


@pytest.mark.parametrize("check", ["INT8_TOLERANCE", "PARITY_TOLERANCE"])
def test_a_run_whose_export_fails_is_kept(tmp_path, monkeypatch, capsys, check):
    store = tmp_path / "m"
    with monkeypatch.context() as patch:
        patch.setattr(f"widerank_export.export.{check}", -1)
        with pytest.raises(WiderankError, match="past the limit"):
            train(store, shop_spec(export={"precision": "int8"}), SHOP.log(5000))
        assert "`widerank export`" in capsys.readouterr().err
        cli("export", "--store", store, status=2)
    (tmp_path / "m.parquet").unlink()
    cli("export", "--set", "export.precision=float32", "--store", store)
    assert (Store(store).state().live, (store / ".checkpoints").exists()) == (1, False)
