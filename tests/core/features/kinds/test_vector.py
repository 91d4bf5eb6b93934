import numpy as np
import pytest

from testbed.processes import by_id
from tests.support import quick, train
from widerank import BadRequest, Scorer, WiderankError
from widerank_core.errors import BadValue
from widerank_core.features.kinds.vector import Vector
from widerank_core.logits import sigmoid

SPEC = {"label": "y", "item": {"v": "vector"}}


def test_every_printed_form_is_one_vector():
    forms = [[0.5, -2, 1e-3], "[0.5, -2, 0.001]", "{0.5,-2,1e-3}", "[ 5.e-01 -2.e+00  1.e-03]", "0.5 -2 .001"]
    forms += ["0.5|-2|0.001", "array([0.5, -2. , 0.001], dtype=float32)", "[np.float32(0.5), -2, 0.001]"]
    assert (Vector(length=3).parse(forms).values == np.float32([0.5, -2, 1e-3])).all()


@pytest.mark.parametrize(
    "value", [[1, 2], [1, 2, 3, 4], [1, None, 3], [1, 2, 1e39], "[1, 2, ..., 3]", "a b c"]
)
def test_a_broken_vector_is_an_error(value):
    with pytest.raises(BadValue) as refusal:
        Vector(length=3).parse([[1, 2, 3], None, value])
    assert refusal.value.index == 2


@pytest.mark.parametrize("kind", ["wide", "deep"])
def test_a_vector_and_its_reverse_score_apart(tmp_path, kind):
    random = np.random.default_rng(0)
    vectors = 100 + 10 * random.normal(size=(10_000, 4))
    log = {"v": vectors.tolist(), "y": random.random(10_000) < sigmoid((vectors[:, 0] - vectors[:, 3]) / 10)}
    train(tmp_path / "m", quick(SPEC, model={"kind": kind}, training={"epochs": 10}), log)
    scorer, vector = Scorer.load(tmp_path / "m"), [110, 100, 100, 90]
    scores = by_id(scorer.score({}, [{"id": n, "features": {"v": vector[::n]}} for n in (1, -1)]))
    assert scores[1] > 0.7 > 0.3 > scores[-1]
    with pytest.raises(BadRequest, match="4 numbers, not of 3"):
        scorer.score({}, [{"id": 1, "features": {"v": [1, 2, 3]}}])


def test_a_wrong_length_in_a_log_names_its_row(tmp_path):
    log = {"v": [[0.5, 1.5]] * 99 + [[0.5]], "y": [0, 1] * 50}
    with pytest.raises(WiderankError, match="row 100, column v: expected a vector of 2 numbers"):
        train(tmp_path / "m", quick(SPEC), log)
