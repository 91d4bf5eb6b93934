import numpy as np
import pytest

from testbed.processes import by_id
from tests.support import quick, train
from widerank import Scorer
from widerank_core.features.kinds import as_feature

KEYS = {"type": "categories", "weight_separator": ":"}


def test_every_form_is_one_list():
    forms = [
        {"a:b": 0.5, "c": 1},
        "a:b:0.5|c",
        '{"a:b": 0.5, "c": 1, "d": 0}',
        ["a:b:0.25", "a:b:0.25", "c:1"],
    ]
    forms += [[["a:b", 0.5], ["c", 1]], "{'a:b': 0.5, 'c': 1.0}"]
    assert set(as_feature(KEYS).canonical(forms)) == {'{"a:b": 0.5, "c": 1.0}'}


@pytest.mark.parametrize("kind", ["wide", "deep"])
def test_the_weights_alone_carry_a_signal(tmp_path, kind):
    random = np.random.default_rng(0)
    share = random.uniform(0.01, 0.99, 10_000)
    log = {"likes": [f"sport:{s:.6f}|news:{1 - s:.6f}" for s in share], "y": random.random(10_000) < share}
    spec = quick({"label": "y", "item": {"likes": KEYS}}, model={"kind": kind}, training={"epochs": 10})
    train(tmp_path / "m", spec, log)
    candidates = [{"id": n, "features": {"likes": {"sport": n / 10, "news": 1 - n / 10}}} for n in (1, 9)]
    scores = by_id(Scorer.load(tmp_path / "m").score({}, candidates))
    assert scores[9] > 0.7 > 0.3 > scores[1]
