import json

import pytest

from tests.support import SHOP, shop_spec, train
from widerank_core.errors import WiderankError


@pytest.mark.parametrize(
    ("other", "task"), [("ps", "worker"), ("evaluator", "evaluator"), ("master", "master")]
)
def test_a_task_that_cannot_take_part_is_refused(tmp_path, monkeypatch, other, task):
    cluster = {"worker": ["127.0.0.1:1"], other: ["127.0.0.1:2"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": task, "index": 0}}))
    with pytest.raises(WiderankError, match=f'type "{other}"'):
        train(tmp_path / "m", shop_spec(), SHOP.log(500))
