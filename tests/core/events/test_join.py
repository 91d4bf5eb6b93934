import time

import pytest

from tests.logs import DAY, LogWriter
from tests.support import predictions, run_dataset

REQUEST = {"context": {}, "candidates": ["a", "b", "c"]}
YESTERDAY = round(time.time() - DAY)


def joined(store, tmp_path, events_by_ranking, *flags):
    with LogWriter(tmp_path / "logs", store) as log:
        for number, events in enumerate(events_by_ranking):
            log.ranking(YESTERDAY + number, REQUEST, events)
    return run_dataset(tmp_path / "logs", *flags)


def views(*positions):
    return [(place, "view", {"position": position}) for place, position in enumerate(positions)]


@pytest.mark.parametrize(
    ("events", "positions"),
    [
        (views(2, 3, 1), [2, 3, 1]),
        ([*views(None, None, 1), (0, "click")], [2, 3, 1]),
        ([*views(None, None), (1, "view", {"position": 5})], [1, 5]),
        ([(2, "click", {"position": 1})], [2, 3, 1]),
        ([], [1, 2, 3]),
    ],
)
def test_the_position_is_where_the_item_was_displayed(shared_store, tmp_path, events, positions):
    assert joined(shared_store, tmp_path, [events])[1]["position"].to_pylist() == positions


def test_positions_that_only_clicks_have_give_no_label_away(shared_store, tmp_path):
    _, rows = joined(shared_store, tmp_path, [views(2)] + [[(0, "click", {"position": 2})], []] * 20)
    assert rows["position"].to_pylist() == [2] + [1, 2, 3] * 40


@pytest.mark.parametrize(
    ("viewed", "unviewed", "flags", "rows"),
    [
        (3, 1, [], 3),
        (1, 3, [], 1 + 3 * 3 + 3),
        (3, 1, ["--views", "optional"], 3 + 3 + 3),
        (1, 3, ["--views", "required"], 1),
    ],
)
def test_a_ranking_without_views_was_not_shown_where_most_have_them(
    shared_store, tmp_path, viewed, unviewed, flags, rows
):
    rankings = [[(0, "view"), (0, "click")]] * viewed + [[(0, "click")]] * unviewed + [[]]
    assert joined(shared_store, tmp_path, rankings, *flags)[0]["rows"] == rows


def test_no_logged_line_stops_the_join(shared_store, tmp_path):
    many = {"context": {}, "candidates": list(map(str, range(2000)))}
    with LogWriter(tmp_path / "logs", shared_store) as log:
        for number, request in enumerate(
            [
                many | {"extra": {"page": "x" * 1_100_000}},
                many | {"context": {"history": ["x" * 1000] * 1000}},
                REQUEST | {"extra": {"\0": 1, "": 2, "x" * 9999: 3, "page": "home", "PAGE": 4}},
                REQUEST | {"top_k": 99},
                REQUEST | {"candidates": [{"id": "a", "features": 7}]},
                REQUEST | {"context": {"age": "old"}},
            ]
        ):
            log.ranking(YESTERDAY + number, request)
    summary, rows = run_dataset(tmp_path / "logs")
    assert (summary["rows"], summary["oversized_rankings"], summary["torn_lines"]) == (2006, 2, 2)
    assert set(rows["page"].to_pylist()) == {None, "home"}
    assert len(predictions(shared_store, tmp_path / "day.parquet")) == 2006
