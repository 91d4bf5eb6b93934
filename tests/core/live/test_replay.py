"""The replay against the definition, worked out row by row."""

import numpy as np
import pyarrow as pa
import pytest

from tests.support import save
from widerank import WiderankError
from widerank_core.column import concat_rows
from widerank_core.features.kinds.category import category_keys
from widerank_core.io.logs import open_logs
from widerank_core.io.rows import read_batches
from widerank_core.live import replay, timeline
from widerank_core.live.entries import times_of
from widerank_core.live.replay import Replay
from widerank_core.live.state import LiveState
from widerank_core.spec.loading import spec_from_mapping

SPEC = {
    "label": "y",
    "time": "t",
    "user_id": "user",
    "item_id": "item",
    "events": ["buy"],
    "context": {
        "user": "category",
        "recent": {"type": "history", "last": 3},
        "bought_tags": {"type": "history", "of": "tags", "last": 4, "event": "buy"},
        "activity": {"type": "counter", "by": "user"},
    },
    "item": {
        "item": "category",
        "tags": "categories",
        "popularity": {"type": "counter", "by": "item", "half_life": "20s"},
        "taste": {"type": "counter", "by": ["user", "tags"]},
    },
}


def random_rows(seed, count=150):
    random = np.random.default_rng(seed)
    return [
        {
            "t": 1.7e9 + int(random.integers(60)),
            "user": [None, *"abcd"][random.integers(5)],
            "item": str(random.integers(8)),
            "tags": list(random.choice(list("xyz"), random.integers(1, 3), replace=False)),
            "y": int(random.integers(2)),
            "buy": int(random.integers(2)),
        }
        for _ in range(count)
    ]


def by_definition(row, rows, delay):
    known = sorted((r for r in rows if r["t"] + delay < row["t"]), key=lambda r: r["t"])
    own = [r for r in known if row["user"] and r["user"] == row["user"]]

    def counts(among, weight=lambda r: 1):
        return [sum(map(weight, among)), sum(weight(r) * r["y"] for r in among)]

    return {
        "recent": category_keys([r["item"] for r in own if r["y"]][-3:] or [None]).tolist(),
        "bought_tags": category_keys(
            [tag for r in own if r["buy"] for tag in r["tags"]][-4:] or [None]
        ).tolist(),
        "activity": counts(own),
        "popularity": counts(
            [r for r in known if r["item"] == row["item"]], lambda r: 2 ** ((r["t"] - row["t"]) / 20)
        ),
        "taste": counts(own, lambda r: len(set(r["tags"]) & set(row["tags"]))),
    }


def replayed(folder, rows, start=None, served_until=None, **live):
    folder.mkdir()
    spec, path = (
        spec_from_mapping(SPEC | {"live": live}),
        save(folder / "log.parquet", pa.Table.from_pylist(rows)),
    )
    run = Replay(spec, [path], start or LiveState(), folder / "replay", served_until)
    sources = run.sources()
    table = concat_rows([batch.table for batch in read_batches(*open_logs([path], spec, sources), sources)])
    values = [
        {name: column.slice(n, n + 1).values.ravel().tolist() for name, column in table.items()}
        for n in range(len(rows))
    ]
    run.end.save(folder)
    return values, LiveState.load(folder)


def check(values, rows, among, delay):
    for found, row in zip(values, rows, strict=True):
        for name, expected in by_definition(row, among, delay).items():
            assert found[name] == (
                expected if name in ("recent", "bought_tags") else pytest.approx(expected, rel=1e-5)
            )


@pytest.mark.parametrize("seed", range(6))
def test_a_row_sees_what_was_known_before_it(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(replay, "_ROWS_AT_ONCE", [10, 1000][seed % 2])
    monkeypatch.setattr(replay, "_ROWS_PER_SAMPLED_TIME", 2)
    rows, delay = random_rows(seed), [0, 1, 15][seed % 3]
    check(replayed(tmp_path / "a", rows, delay=delay)[0], rows, rows, delay)


def test_later_rows_start_from_the_state_and_earlier_ones_from_the_file_alone(tmp_path):
    rows = random_rows(0)
    early, late = [r for r in rows if r["t"] < 1.7e9 + 30], [r for r in rows if r["t"] >= 1.7e9 + 30]
    state = replayed(tmp_path / "first", early, delay=0)[1]
    check(replayed(tmp_path / "later", late, state, delay=0)[0], late, rows, 0)
    again, end = replayed(tmp_path / "all", rows, state, delay=0)
    check(again, rows, rows, 0)
    whole = replayed(tmp_path / "whole", rows, delay=0)[1]
    assert np.array_equal(end.of("taste"), whole.of("taste"))
    last = [row for row in early if row["t"] == state.end]
    check(replayed(tmp_path / "last", last, state, delay=0)[0], last, last, 0)


def test_an_old_state_is_current_when_first_served_and_otherwise_expires(tmp_path):
    row = {"t": 1.7e9, "user": "a", "item": "1", "tags": ["x"], "y": 1, "buy": 0}
    state, later = replayed(tmp_path / "first", [row])[1], [row | {"t": 1.8e9}]
    (served,), _ = replayed(tmp_path / "served", later, state, served_until=1.8e9 + 1)
    (plain,), _ = replayed(tmp_path / "plain", later, state)
    assert (served["popularity"], served["recent"]) == ([1, 1], category_keys(["1"]).tolist())
    assert (plain["activity"], plain["recent"]) == ([0, 0], category_keys([None]).tolist())


def test_a_file_s_own_values_win(tmp_path):
    row = {"user": "a", "item": "1", "tags": ["x"], "y": 1, "buy": 0}
    rows = [
        row | {"t": 1.7e9 + n, "recent": own, "activity": None}
        for n, own in enumerate([["5", "#00000000000000ff"], [], None])
    ]
    values = replayed(tmp_path / "a", rows, delay=0)[0]
    five, nothing, one = category_keys(["5", None, "1"]).tolist()
    assert [found["recent"] for found in values] == [[five, 255], [nothing], [one, one]]
    assert values[2]["activity"] == [2, 2]


def test_a_user_s_oldest_keys_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_KEYS_PER_USER", 4)
    rows = [{"t": 1.7e9 + n, "user": "a", "item": "1", "tags": [str(n)], "y": 1, "buy": 0} for n in range(9)]
    assert sorted(times_of(replayed(tmp_path / "a", rows)[1].of("taste")) - 1.7e9) == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": None}, "needs the spec's `time`"),
        ({"user_id": None}, "needs `user_id`"),
        ({"events": []}, "bought_tags.event: must be click"),
        ({"context": SPEC["context"] | {"x": {"type": "counter", "by": "item"}}}, "belongs under `item`"),
        ({"item": SPEC["item"] | {"x": {"type": "counter", "by": "tag"}}}, 'Did you mean "tags"'),
        ({"live": {"delay": "soon"}}, "not a duration"),
    ],
)
def test_a_mistake_in_the_spec_is_named(changes, message):
    with pytest.raises(WiderankError, match=message):
        spec_from_mapping(SPEC | changes)
