import numpy as np
import pytest

from testbed.processes import by_id
from tests.support import quick, train
from widerank import Scorer
from widerank_core.features.kinds.text import words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Red, RED running-shoes (42)", ["red", "running", "shoes", "42"]),
        ("STRASSE Stra\u00dfe Cafe\u0301", ["strasse", "caf\u00e9"]),
        ("\uff34\uff36 \u6771\u4eac\u90fd", ["tv", "\u6771\u4eac", "\u4eac\u90fd"]),
        ("\u0939\u093f\u0928\u094d\u0926\u0940!", ["\u0939\u093f\u0928\u094d\u0926\u0940"]),
        ("\\N", []),
        (None, []),
    ],
)
def test_words(text, expected):
    assert words(text) == expected


def test_a_query_s_word_in_a_title_is_learned_though_no_text_comes_twice(tmp_path):
    random, things = np.random.default_rng(0), np.array(["kettle", "shoes", "lamp", "tent"])
    wanted, offered = random.integers(4, size=(2, 8000))
    log = {
        "query": [f"{thing} q{n}" for n, thing in enumerate(things[wanted])],
        "title": [f"T{n}: {thing.upper()}!" for n, thing in enumerate(things[offered])],
        "y": random.random(8000) < np.where(wanted == offered, 0.8, 0.1),
    }
    spec = quick(
        {"label": "y", "context": {"query": "text"}, "item": {"title": "text"}}, model={"kind": "wide"}
    )
    train(tmp_path / "m", spec, log)
    titles = [{"id": title, "features": {"title": title}} for title in ("Green Lamp", "Green Tent")]
    scores = by_id(Scorer.load(tmp_path / "m").score({"query": "cheap lamp"}, titles))
    assert scores["Green Lamp"] > 0.6 > 0.25 > scores["Green Tent"]
