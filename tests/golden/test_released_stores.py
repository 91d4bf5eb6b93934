"""What a released Widerank stored opens, whole, in this one. `make.py` made the archives."""

import json
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from testbed.processes import Service, by_id
from tests.golden.make import LIVE_SPEC, SPEC, live_log, live_requests, log
from tests.support import cli, predictions, run_dataset, same_scores, save, train
from widerank import Scorer
from widerank_core.errors import WiderankError

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.gz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def expected(request, tmp_path):
    """Unpacks `store` and `logs` into tmp_path."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads(request.param.with_suffix("").with_suffix(".json").read_text())


@pytest.fixture
def store(expected, tmp_path):
    return tmp_path / "store"


@pytest.mark.parametrize("version", [1, 2], ids=["float32", "int8"])
def test_it_scores_the_same(store, expected, version):
    scorer = Scorer.load(store, version)
    for request, scores in zip(expected["requests"], expected["scores"][str(version)], strict=True):
        assert by_id(scorer.score(**request)) == same_scores(by_id({"scores": scores}))


def test_it_evaluates_the_same(store, expected, tmp_path):
    rows = save(tmp_path / "log.parquet", log(2000, day=0, first_position=0))
    measured = cli("evaluate", rows, "--store", store, "--json").json
    for name in ("rows", "log_loss", "calibration"):  # The stored AUCs used the logged position.
        assert measured[name] == pytest.approx(expected["metrics"][name], abs=1e-5)


def test_its_logs_join_the_same(store, expected, tmp_path):
    cli("dataset", tmp_path / "logs", "-o", tmp_path / "rows.parquet", "--window", "1s")
    rows = pq.read_table(tmp_path / "rows.parquet")
    assert json.loads(json.dumps(rows.to_pylist(), default=str)) == expected["rows"]
    assert predictions(store, tmp_path / "rows.parquet").tolist() == same_scores(
        rows["logged_score"].to_pylist()
    )


def test_it_rolls_back(store):
    assert cli("rollback", "--store", store, "--json").json == {"live": 1}
    assert Scorer.load(store).catalog_items == 20


def test_it_warm_starts(store, expected):
    outcome = train(store, SPEC, log(4000, day=1, first_position=0), warm_start=True)
    assert outcome.promoted
    versions = cli("versions", "--store", store, "--json").json
    assert versions[-1]["training_rows"] == 3200 + 2000 - versions[1]["training_rows"]  # With those held out.
    assert outcome.gate["log_loss"] < 1.01 * outcome.gate["live_log_loss"]


@pytest.mark.parametrize(
    ("record", "keys"),
    [
        ("store.json", ()),
        ("2/manifest.json", ()),
        ("2/manifest.json", ("spec", "context", "age")),
        ("2/manifest.json", ("layout", "fields", 0)),
        ("catalogs/*/catalog.json", ()),
    ],
)
def test_an_unknown_key_is_from_a_newer_release(store, record, keys):
    (path,) = store.glob(record)
    section = content = json.loads(path.read_text())
    for key in keys:
        section = section[key]
    section["novelty"] = 1
    path.write_text(json.dumps(content))
    with pytest.raises(WiderankError, match=r'a newer release.*"novelty".*Upgrade'):
        Scorer.load(store)


def test_it_exports_again(store, expected):
    flags = ("--version", 2, "--set", "export.precision=float32", "--no-promote")
    assert cli("export", *flags, "--store", store, "--json").json["version"] == 3
    for request, scores in zip(expected["requests"], expected["scores"]["2"], strict=True):
        assert by_id(Scorer.load(store, 3).score(**request)) == pytest.approx(
            by_id({"scores": scores}), abs=0.02
        )


def test_its_positions_carry_over_to_a_log_that_counts_from_one(store):
    still = {"epochs": 1, "ftrl": {"learning_rate": 1e-5}, "adagrad": {"learning_rate": 1e-6}}
    before = Scorer.load(store).loaded.manifest.position_logits
    assert before[1] == 0 > before[2] > before[3]
    train(
        store, SPEC | {"training": SPEC["training"] | still}, log(4000, 1, first_position=1), warm_start=True
    )
    assert Scorer.load(store, 3).loaded.manifest.position_logits[:4] == pytest.approx(before[:4], abs=0.3)


def test_an_unknown_key_in_a_log_line_is_from_a_newer_release(expected, tmp_path):
    (path,) = (tmp_path / "logs/feedback").iterdir()
    path.write_text(path.read_text().replace("}", ',"novelty":1}'))
    assert "a newer release" in cli("dataset", tmp_path / "logs", "-o", tmp_path / "a.parquet", status=2).err


@pytest.mark.parametrize("expected", ARCHIVES[1:], ids=lambda path: path.name, indirect=True)
def test_its_live_state_and_its_changes_are_served_and_trained_on(expected, tmp_path):
    with Service(tmp_path / "live-store", "--log-dir", tmp_path / "live-logs") as service:
        for request, scores in zip(live_requests(), expected["live_scores"], strict=True):
            assert by_id(service.score(request)) == same_scores(by_id({"scores": scores}))
    summary, _ = run_dataset(tmp_path / "live-logs", "--event", "purchase", window="1s")
    assert (summary["rows"], summary["conversions"]) == (6, 3)
    spec = LIVE_SPEC | {"data": {}}
    assert train(tmp_path / "live-store", spec, live_log(2000, day=1), warm_start=True).version == 2
