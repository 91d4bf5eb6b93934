"""What every feature kind must do. A new one is tested here once it is in KINDS.

The live kinds need a log in the order of time, and have tests of their own.
"""

import json

import numpy as np
import pytest

from testbed.processes import Service, by_id
from tests.support import cli, predictions, quick, run_dataset, same_scores, save, train
from widerank_core.errors import BadValue
from widerank_core.features.kinds import KINDS, as_feature
from widerank_core.io.cells import ArrowCells
from widerank_training.feedback.columns import arrow_type, stored

FEATURES = {name: {"type": name} for name, kind in KINDS.items() if not kind.is_live}
FEATURES["vector"]["length"] = 3
FEATURES["weighted"] = {"type": "categories", "weight_separator": ":"}


@pytest.mark.parametrize("name", FEATURES)
def test_missing_and_canonical_values(name):
    feature = as_feature(FEATURES[name])
    values = [*feature.json_schema["examples"], None]
    column = feature.parse(values)
    assert feature.is_missing(column).tolist() == [value is None for value in values]
    assert feature.is_missing(feature.missing(2)).tolist() == [True, True]
    again = feature.parse_cells(ArrowCells(stored(values, arrow_type(feature), feature)))
    assert feature.value_keys(again).values.tolist() == feature.value_keys(column).values.tolist()
    with pytest.raises(BadValue) as refusal:
        feature.parse([values[0], {"not": {"a": "value"}}])
    assert refusal.value.index == 1


@pytest.mark.parametrize("name", FEATURES)
def test_a_signal_gets_from_a_log_to_requests_and_back(name, tmp_path):
    """On both sides, in a cross, through the catalog, in int8, and into `dataset`."""
    keys = FEATURES[name]
    feature, random, store = as_feature(keys), np.random.default_rng(0), tmp_path / "m"
    examples = feature.json_schema["examples"][:2]
    cells, (mine, its) = stored(examples, arrow_type(feature), feature), random.integers(2, size=(2, 6000))
    spec = {"label": "y", "item_id": "id", "context": {"mine": keys}, "item": {"id": "category", "its": keys}}
    log = {"id": np.zeros(6000, int), "mine": cells.take(mine), "its": cells.take(its)}
    log["y"] = random.random(6000) < np.where(mine == its, 0.7, 0.2)
    crosses = [["mine", "its"]] if feature.joins_crosses else []
    train(store, quick(spec, crosses=crosses, training={"epochs": 8}, export={"precision": "int8"}), log)
    cli("items", save(tmp_path / "items.parquet", {"id": ["a", "b"], "its": cells}), "--store", store)

    candidates = ["a", "b", {"id": "c", "features": {"its": examples[0]}}]
    with Service(store, "--log-dir", tmp_path / "logs") as service:
        scores = by_id(
            service.score({"context": {"mine": examples[0]}, "candidates": candidates, "top_k": 3})
        )
        assert service.score(service.client.get("/model").json()["example_request"])["scores"]
        documented = json.dumps(service.client.get("/openapi.json").json())
        assert json.dumps(feature.request_schema()["examples"][0]) in documented
    assert same_scores(scores["c"]) == scores["a"] > 0.55 > 0.35 > scores["b"]
    _, rows = run_dataset(tmp_path / "logs", window="0s")
    assert predictions(store, tmp_path / "day.parquet").tolist() == same_scores(
        rows["logged_score"].to_pylist()
    )
