import json
import re

import numpy as np
import pytest
import yaml

from testbed.simulated import APPS_SPEC, apps_log
from tests.support import cli, predictions, quick, save, train
from widerank import WiderankError
from widerank_core.column import Column
from widerank_core.features.crosses import keys_for_crosses
from widerank_core.features.kinds.category import HashedField
from widerank_core.features.layout import Layout, Statistic
from widerank_core.features.target_statistics import CountTable, statistic_inputs, statistic_keys
from widerank_core.io.rows import LABEL
from widerank_core.store.store import Store
from widerank_training.dataset.encoding import count_tables, tally
from widerank_training.dataset.encoding.ordered_statistics import ordered_inputs

IDS = {"label": "y", "context": {"user": "category"}, "item": {"item": "category"}}
COUNTED = {"target_statistics": ["user", "item", ["user", "item"]]}


def noise(seed, rows=6000):
    random = np.random.default_rng(seed)
    return {
        "user": random.integers(2000, size=rows),
        "item": random.integers(900, size=rows),
        "y": random.random(rows) < 0.3,
    }


def kept(store, version=1):
    return [statistic.features for statistic in Store(store).bundle(version).manifest.layout.statistics]


def totals(store, version):
    """Rows and clicks, over all the values of each statistic."""
    table = CountTable.load(store / str(version))
    return [table.counts[:-1][table.keys >> 56 == number].sum(axis=0).tolist() for number in range(3)]


def test_the_inputs_by_hand():
    rows, clicks = np.float32([[8, 0]]), np.float32([[6, 0]])
    expected = [np.log(6.5 / 3.5 * 3) / 4, np.log(11 / 17 * 3) / 4, np.log(9) / 10, 0, 0, 0, 0, 1]
    assert statistic_inputs(rows, clicks, rows, 0.25)[0] == pytest.approx(expected, abs=1e-6)


def test_a_row_sees_a_random_part_of_the_other_rows():
    others = np.tile(np.float32([[1, 1], [400, 100]]), (20_000, 1, 1))
    inputs = ordered_inputs(others, 2, 0.25, np.random.default_rng(0))
    assert (inputs[:, 0] > 1e-3).mean() == pytest.approx(0.75, abs=0.01)
    assert inputs[:, 4].mean() == pytest.approx(0, abs=1e-3)
    assert 4 * inputs[:, 4].std() > 4 * (1 / 100 + 1 / 300)  # Far more than one label moves the log odds.


@pytest.mark.parametrize("copies", [1, 20])
def test_noise_ends_at_the_base_rate(tmp_path, copies):
    """Also with each row copied, and after a warm start on the same rows."""
    log, store = {name: values.repeat(copies) for name, values in noise(0).items()}, tmp_path / "m"
    # Without a vocabulary, only the statistics could give a label away.
    features = {
        side: {name: {"type": "category", "hash_buckets": 1} for name in IDS[side]}
        for side in ("context", "item")
    }
    spec = quick(
        IDS | features | COUNTED, crosses=[], data={"validation": str(save(tmp_path / "v.parquet", noise(2)))}
    )
    fresh = save(tmp_path / "fresh.parquet", noise(1))
    for version in (1, 2):
        train(store, spec, log, warm_start=version == 2, promote=False)
        cli("promote", version, "--store", store)
        scores = predictions(store, fresh)
        assert scores.mean() == pytest.approx(0.3, abs=0.02)
        assert scores.std() < 0.05
        curve = json.loads((store / f"{version}/training/notes.json").read_text())["progress"]["curve"]
        assert min(check["training_loss"] for check in curve) > 0.58  # The base rate's is 0.61.
    assert totals(store, 1) == [[6000 * copies, log["y"].sum()]] * 3
    # A few pairs occur with both labels. With so many copies they are frequent events, which count as new.
    assert np.array(totals(store, 2)) == pytest.approx(np.array(totals(store, 1)), rel=0.01 * (copies > 1))


def test_counts_add_up_across_warm_starts_and_stay_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "_ROWS_PER_PART", 1000)
    store, days = (
        tmp_path / "m",
        [noise(day) | {"t": 1.7e9 + 6000 * day + np.arange(6000)} for day in range(3)],
    )
    for day, log in enumerate(days):
        if day == 2:
            monkeypatch.setattr(count_tables, "MOST_KEYS", 3000)
        train(
            store,
            quick(IDS | COUNTED, time="t", crosses=[], training={"refit": True}),
            log,
            warm_start=day > 0,
        )
        cli("promote", day + 1, "--store", store)
    manifest = Store(store).bundle(2).manifest
    rows = manifest.earlier_rows + manifest.training_rows
    assert rows == 11_400  # All but the last day's test rows.
    assert totals(store, 2) == [[rows, np.append(days[0]["y"], days[1]["y"])[:rows].sum()]] * 3
    assert 2000 < len(CountTable.load(store / "3").keys) <= 3000


def test_the_search_finds_a_pair_of_ids_and_the_report_gives_its_worth(tmp_path, capsys):
    spec = quick(APPS_SPEC, target_statistics=None, crosses=[])
    outcome = train(tmp_path / "m", spec, apps_log(30_000))
    printed = yaml.safe_load(re.search(r"^target_statistics: .*", capsys.readouterr().err, re.MULTILINE)[0])
    assert ["app", "user"] in printed["target_statistics"]
    assert not {"daytime", "weather"} & {name for names in kept(tmp_path / "m") for name in names}
    plain = train(tmp_path / "plain", spec | {"target_statistics": []}, apps_log(30_000))
    assert outcome.metrics["log_loss"] < 0.85 * plain.metrics["log_loss"]
    assert re.search(r"<td>app x user</td><td>\+[1-9]\d", (tmp_path / "m/1/report.html").read_text())


def test_the_latest_rows_drop_a_short_lived_id(tmp_path):
    """A visit's rows are alike, and no visit comes again. A user does."""
    random, rows = np.random.default_rng(0), 30_000
    visit, user = np.arange(rows) // 10, random.integers(3000, size=rows)
    logits = 1.5 * random.normal(size=rows)[visit] + random.normal(size=3000)[user] - 1
    log = {
        "t": 1.7e9 + np.arange(rows),
        "visit": visit,
        "user": user,
        "y": random.random(rows) < 1 / (1 + np.exp(-logits)),
    }
    spec = quick(
        {"label": "y", "context": {"visit": "category", "user": "category"}},
        target_statistics=None,
        crosses=[],
    )
    train(tmp_path / "by time", spec | {"time": "t"}, log)
    train(tmp_path / "at random", spec | {"context": spec["context"] | {"t": "number"}}, log)
    assert kept(tmp_path / "by time") == [("user",)]
    assert ("visit",) in kept(tmp_path / "at random")


def test_the_paper_s_recipe_has_none(tmp_path):
    train(
        tmp_path / "m",
        APPS_SPEC | {"crosses": [], "training": {"recipe": "paper", "epochs": 1}},
        apps_log(3000),
    )
    assert kept(tmp_path / "m") == []


def test_a_list_cannot_be_counted(tmp_path):
    with pytest.raises(WiderankError, match=r'target_statistics\.0: "user" holds several values'):
        train(tmp_path / "m", IDS | {"context": {"user": "categories"}} | COUNTED, noise(0))


def test_counted_rows_can_be_taken_out_again():
    field = HashedField(feature="item", side="item", size=10)
    layout = Layout.arrange([field], []).with_statistics([Statistic(features=("item",), side="item")], 0.5)

    def rows(items, labels):
        return {"item": Column(np.array(items, np.uint64)), LABEL: Column(np.array(labels, np.float32))}

    def keys(table):
        return statistic_keys(layout.target_statistics, keys_for_crosses([field], table))

    known = keys(rows([7], [0]))
    counts = CountTable(known[:, 0], np.array([[5, 3], [0, 0]], np.float32))
    left = count_tables.counts_without(counts, layout, rows([7, 7, 8], [1, 0, 1]))
    assert left.lookup(keys(rows([7, 8], [0, 0]))).tolist() == [[[3, 2]], [[0, 0]]]
