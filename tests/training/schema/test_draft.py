import re

import numpy as np
import pyarrow as pa
import pytest

from testbed.simulated import counts_log, replaced
from tests.support import SHOP, cli
from widerank.shop import save_csv
from widerank_core.logits import sigmoid
from widerank_core.spec.loading import load_spec
from widerank_core.store.store import Store


def drafted(tmp_path, columns, label="y", *flags, status=0):
    save_csv(tmp_path / "log.csv", pa.table(columns))
    result = cli(
        "init",
        tmp_path / "log.csv",
        "--label",
        label,
        "-o",
        tmp_path / "spec.yaml",
        "--json",
        *flags,
        status=status,
    )
    return result if status else (load_spec(tmp_path / "spec.yaml"), result.json["left_out"])


def types(features):
    return {name: feature.type for name, feature in features.items()}


def test_a_draft_of_the_shop_s_log_trains_as_it_stands(tmp_path):
    random = np.random.default_rng(0)
    log = SHOP.log(5000)
    clicked = log["clicked"].to_numpy()
    extra = {"n": np.arange(5000), "event": [f"e{n}" for n in range(5000)], "shop": ["x"] * 5000}
    extra |= {"dwell": clicked * random.integers(1, 99, 5000), "position": random.integers(1, 4, 5000)}
    spec, left_out = drafted(tmp_path, replaced(log, **extra), "Clicked")
    assert types(spec.context) == {
        "timestamp": "time",
        "age": "number",
        "history": "categories",
    } | dict.fromkeys(["user_id", "country", "device"], "category")
    assert types(spec.item) == {"price": "number", "tags": "categories"} | dict.fromkeys(
        ["item_id", "category", "brand"], "category"
    )
    assert (spec.time.column, spec.group, spec.item_id, spec.position) == (
        "timestamp",
        "user_id",
        "item_id",
        "position",
    )
    reasons = {"n": "numbers the rows", "event": "row id", "shop": "same value", "dwell": "leak"}
    assert all(reason in left_out[name] for name, reason in reasons.items())
    assert cli(
        "train", tmp_path / "spec.yaml", "--store", tmp_path / "m", "--set", "model.kind=wide", "--json"
    ).json["promoted"]


def test_counts_are_numbers_whatever_their_names(tmp_path):
    spec, _ = drafted(tmp_path, counts_log(10_000), "click")
    assert {name for name, kind in types(spec.features).items() if kind == "number"} == {
        f"I{n}" for n in range(1, 14)
    }


def test_codes_are_categories_whatever_their_names(tmp_path):
    random = np.random.default_rng(0)
    scattered, dense = (
        random.choice(random.integers(15_000, 24_000, 200), 20_000),
        random.integers(100, size=20_000),
    )
    smooth = random.integers(100, size=20_000)
    clicked = random.random(20_000) < sigmoid(random.normal(size=100)[dense] + smooth / 50 - 2)
    columns = {
        "a": scattered,
        "b": dense,
        "c": np.char.zfill(smooth.astype(str), 3),
        "d": smooth,
        "y": clicked,
    }
    assert types(drafted(tmp_path, columns)[0].features) == {
        "a": "category",
        "b": "category",
        "c": "category",
        "d": "number",
    }


def test_times_get_their_format(tmp_path):
    random = np.random.default_rng(0)
    days = random.integers(1, 29, 300)
    columns = {
        "hour": 14100000 + days * 100,
        "when": [f"{day:02}/03/2024" for day in days],
        "y": random.integers(2, size=300),
    }
    spec, _ = drafted(tmp_path, columns)
    assert [feature.format for feature in spec.context.values()] == ["%y%m%d%H", "%d/%m/%Y"]


@pytest.mark.parametrize("words", [("clicked", "not clicked"), ("Like", "Dislike"), ("positive", "negative")])
def test_two_other_words_make_a_label(tmp_path, words):
    random = np.random.default_rng(0)
    spec, _ = drafted(tmp_path, {"x": random.random(300), "y": random.choice(words, 300, p=[0.7, 0.3])})
    assert spec.label.positive + spec.label.negative == words
    again = cli("init", tmp_path / "log.csv", "--label", "y", "-o", tmp_path / "again.yaml")
    assert f'guessed that "{words[0]}" is the click' in again.err


@pytest.mark.parametrize(
    ("values", "message", "setting", "kind"),
    [
        (
            ["01/02/2024", "03/04/2024"],
            "day or the month",
            'context.x={type: time, format: "%d/%m/%Y"}',
            "time",
        ),
        (["1,5", "2,25"], "decimal comma", "data.decimal=,", "number"),
        (
            [f"{n % 40}.5" for n in range(99)] + ["4O"],
            '"4O" is not a number',
            "context.x=category",
            "category",
        ),
    ],
)
def test_an_unclear_column_asks_for_a_setting(tmp_path, values, message, setting, kind):
    random = np.random.default_rng(0)
    columns = {"x": np.resize(values, 300), "y": random.integers(2, size=300)}
    assert re.search(
        rf"log.csv line \d+, column x: .*{message}.*--set", drafted(tmp_path, columns, status=2).err
    )
    assert drafted(tmp_path, columns, "y", "--set", setting)[0].features["x"].type == kind


def test_what_is_stated_is_kept_and_checked(tmp_path):
    random = np.random.default_rng(0)
    columns = {
        "thing": random.integers(50, size=500),
        "x": random.random(500),
        "y": random.integers(2, size=500),
    }
    assert (
        'Did you mean "thing"'
        in drafted(tmp_path, columns, "y", "--set", "item.thingg=category", status=2).err
    )
    spec, _ = drafted(tmp_path, columns, "y", "--set", "item_id=thing", "--set", "crosses=[[x, thing]]")
    assert (spec.item_id, types(spec.item), len(spec.crosses)) == ("thing", {"thing": "category"}, 1)


def test_an_existing_spec_is_not_overwritten(tmp_path):
    (tmp_path / "spec.yaml").write_text("mine")
    assert "--force" in drafted(tmp_path, SHOP.log(200), "clicked", status=2).err
    assert (tmp_path / "spec.yaml").read_text() == "mine"


def test_each_kind_is_drafted_from_its_values(tmp_path):
    random, count = np.random.default_rng(0), 2000

    def joined(form, separator):
        return [separator.join(form() for _ in range(random.integers(1, 5))) for _ in range(count)]

    nouns = [f"{a}{b}" for a in "bcdfghklm" for b in ("all", "ook", "ent", "ine")]
    columns = {
        "a": random.choice(["t", "f"], count),
        "b": joined(lambda: str(random.integers(500)), "^"),
        "c": joined(lambda: f"{random.choice(nouns)}:{random.random():.2f}", "|"),
        "d": [str(vector.round(3).tolist()) for vector in random.normal(size=(count, 5))],
        "e": [" ".join(random.choice(nouns, 4)).title() for _ in range(count)],
        "f": 1_710_000_000_000_000 + random.integers(10**12, size=count),
    }
    spec, left_out = drafted(tmp_path, columns | {"y": random.integers(2, size=count)})
    assert not left_out
    assert {name: feature.spec_keys() for name, feature in spec.features.items()} == {
        "a": {"type": "boolean"},
        "b": {"type": "categories", "separator": "^"},
        "c": {"type": "categories", "weight_separator": ":"},
        "d": {"type": "vector", "length": 5},
        "e": {"type": "text"},
        "f": {"type": "time"},
    }


def test_ids_positions_and_later_outcomes_get_their_roles(tmp_path):
    random = np.random.default_rng(0)
    click = random.random(300) < 0.3
    columns = {"itemId": random.permutation(10**6)[:300], "showPos": random.integers(10, size=300)}
    columns |= {"purchase": (click & (random.random(300) < 0.1)).astype(int), "click": click.astype(int)}
    spec, left_out = drafted(tmp_path, columns, "click")
    assert (spec.item_id, spec.position, list(left_out)) == ("itemId", "showPos", ["purchase"])


def test_rolled_up_rows_are_told_from_their_counts(tmp_path):
    random = np.random.default_rng(0)
    shown, site = random.integers(200, 300, 100), random.integers(7, size=100)
    clicks = random.binomial(shown, 0.1)
    spec, _ = drafted(tmp_path, {"site": site, "impressions": shown, "clicks": clicks}, "clicks")
    assert (spec.label.out_of, list(spec.features)) == ("impressions", ["site"])
    columns = {
        "site": np.tile(site, 2),
        "weight": np.append(shown - clicks, clicks),
        "y": np.repeat([0, 1], 100),
    }
    spec, _ = drafted(tmp_path, columns, "y", "--force")
    assert (spec.weight, list(spec.features)) == ("weight", ["site"])


def test_live_features_are_drafted_for_a_thin_log_and_its_tables(tmp_path):
    save_csv(tmp_path / "people.csv", SHOP.profiles())
    save_csv(tmp_path / "things.csv", SHOP.catalog())
    tables = ["--set", f"data.users={tmp_path}/people.csv", "--set", f"data.items={tmp_path}/things.csv"]
    spec, _ = drafted(
        tmp_path,
        SHOP.log(3000).select(["timestamp", "user_id", "item_id", "clicked"]),
        "clicked",
        "--live",
        *tables,
    )
    assert set(spec.live_features) == {"recent", "activity", "popularity", "taste_brand", "taste_tags"}
    assert {"age", "country"} < spec.context.keys()
    cli(
        "train",
        tmp_path / "spec.yaml",
        "--store",
        tmp_path / "m",
        "--set",
        "model.kind=wide",
        "--set",
        "training.epochs=2",
    )
    assert Store(tmp_path / "m").state().users
    assert (
        "--live" in cli("init", tmp_path / "log.csv", "--label", "clicked", "-o", tmp_path / "plain.yaml").out
    )
