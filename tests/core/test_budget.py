from functools import partial

import pytest

from widerank_core.budget import within_parsing_budget
from widerank_core.errors import BadRequest
from widerank_core.features.kinds.time import Time


def test_parsing_stops_when_its_budget_is_spent(monkeypatch):
    monkeypatch.setattr("widerank_core.budget.MAX_PARSING_MS", 1)
    parse = partial(Time().parse, ["Jan 31, 2024 5:00 PM"] * 500)
    with pytest.raises(BadRequest, match="to parse"):
        within_parsing_budget(parse)
    assert len(parse()) == 500
