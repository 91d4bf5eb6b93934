from itertools import permutations

import numpy as np
import pytest

from tests.support import quick, shop_request, train
from widerank import Scorer
from widerank_core.logits import log_odds, sigmoid
from widerank_core.model import shapley


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A deep-only model, of a log in which `colour` matters, and `mood` only together with `size`."""
    random, rows = np.random.default_rng(0), 20_000
    log = {name: random.integers(4, size=rows) for name in ("mood", "noise", "colour", "size")}
    logits = -1 + 2 * (log["colour"] == 3) + 2 * ((log["mood"] == 0) & (log["size"] == 0))
    spec = {
        "label": "click",
        "context": {"mood": "category", "noise": "category"},
        "item": {"colour": "category", "size": "category"},
    }
    store = tmp_path_factory.mktemp("planted") / "models"
    train(
        store,
        quick(spec, model={"kind": "deep", "hidden": [16]}),
        log | {"click": random.random(rows) < sigmoid(logits)},
    )
    return Scorer.load(store)


def explained(scorer, mood=1, noise=0, colour=0, size=1):
    candidate = {"id": "a", "features": {"colour": colour, "size": size}}
    return scorer.score({"mood": mood, "noise": noise}, [candidate], explain=True)["scores"][0]


def test_a_planted_effect_goes_to_its_feature_and_noise_gets_little(planted):
    plain, coloured = (explained(planted, colour=colour)["explanation"]["features"] for colour in (0, 3))
    assert coloured["colour"] - plain["colour"] == pytest.approx(2, abs=0.3)
    assert all(
        abs(explained(planted, noise=value)["explanation"]["features"]["noise"]) < 0.1 for value in range(4)
    )


def test_it_is_close_to_the_exact_shapley_values(planted):
    row = {"mood": 0, "noise": 2, "colour": 3, "size": 0}
    exact, orders = dict.fromkeys(row, 0), list(permutations(row))
    references = shapley._reference_rows(planted.loaded.manifest, 6)
    for order in orders:
        rows = dict(references)
        for name in order:
            before = planted.loaded.model.logits(rows).mean()
            rows[name] = planted.spec.features[name].parse([row[name]] * 6)
            exact[name] += (planted.loaded.model.logits(rows).mean() - before) / len(orders)
    assert explained(planted, **row)["explanation"]["features"] == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize("version", [1, 2], ids=["float32", "int8"])
def test_the_first_hundred_sum_to_the_logit_in_any_company(shared_store, version):
    scorer, request = Scorer.load(shared_store, version), shop_request(items=range(60), explain=True)
    entries = scorer.score(**request | {"candidates": request["candidates"] * 2})["scores"]
    assert ["features" in entry["explanation"] for entry in entries] == [True] * 100 + [False] * 20
    for entry in entries[:100]:
        parts = entry["explanation"]
        assert parts["base"] + sum(parts["features"].values()) == pytest.approx(
            log_odds(entry["score"]), abs=1e-4
        )
    (alone,) = Scorer.load(shared_store, version).score(**request | {"candidates": [entries[70]["id"]]})[
        "scores"
    ]
    assert alone["explanation"]["features"] == pytest.approx(entries[70]["explanation"]["features"], abs=1e-5)


def test_a_costly_request_gets_fewer_attributions(shared_store, monkeypatch):
    monkeypatch.setattr(shapley, "MAX_ATTRIBUTED_VALUES", 20_000)
    entries = Scorer.load(shared_store).score(**shop_request(explain=True))["scores"]
    assert ("features" in entries[0]["explanation"], "features" in entries[-1]["explanation"]) == (
        True,
        False,
    )
