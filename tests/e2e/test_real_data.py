"""The examples on public data, which WIDERANK_DATA names."""

import csv
import gzip
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from testbed.processes import Service
from tests.support import cli, predictions, real_data, same_scores
from widerank_core.spec.loading import load_spec
from widerank_training.metrics import auc

EXAMPLES = Path(__file__).parents[2] / "examples"
NO_SEARCH = [
    "embedding_l2=1",
    "dropout=0",
    "ftrl={learning_rate: 0.02, l1: 0.1}",
    "adagrad={learning_rate: 0.02, embedding_learning_rate: 0.05}",
]


def trained(example, file, store, *flags):
    settings = [word for setting in NO_SEARCH for word in ("--set", f"training.{setting}")]
    return cli(
        "train", EXAMPLES / example, "--train", real_data(file), "--store", store, "--json", *settings, *flags
    ).json


def rows_of(file):
    with gzip.open(real_data(file), "rt") as text:
        return list(csv.DictReader(text))


def test_avazu_over_http_with_redis(tmp_path, redis):
    store, spec, rows = tmp_path / "m", load_spec(EXAMPLES / "avazu.yaml"), rows_of("avazu/test.csv.gz")
    trained("avazu.yaml", "avazu/train.csv.gz", store)
    expected = predictions(store, real_data("avazu/test.csv.gz"))
    assert auc(np.array([int(row["click"]) for row in rows]), expected) >= 0.72
    with Service(store, "--redis-url", redis.url, "--vocabulary-cache-entries", 1024) as service:
        for row, score in list(zip(rows, expected, strict=True))[::5]:
            candidate = {"id": row["id"], "features": {name: row[name] for name in spec.item}}
            answer = service.score(
                {"context": {name: row[name] for name in spec.context}, "candidates": [candidate]}
            )
            assert answer["scores"][0]["score"] == same_scores(score)


def test_adult_s_unmodified_files(tmp_path):
    trained("census.yaml", "adult/adult.data", tmp_path / "m", "--set", "training.epochs=4")
    measured = cli("evaluate", real_data("adult/adult.test"), "--store", tmp_path / "m", "--json").json
    assert measured["rows"] == 16_281
    assert measured["accuracy"] >= 0.85


def test_movielens_with_its_catalog(tmp_path):
    outcome = trained(
        "movielens.yaml", "movielens-100k/train.csv.gz", tmp_path / "m", "--set", "training.epochs=1"
    )
    assert outcome["metrics"]["auc"] > 0.66
    assert (
        cli("items", real_data("movielens-100k/movies.csv"), "--store", tmp_path / "m", "--json").json[
            "items"
        ]
        > 1600
    )


def test_open_bandit_with_positions(tmp_path):
    trained("open-bandit.yaml", "open-bandit/bts.csv.gz", tmp_path / "m", "--set", "training.epochs=2")
    measured = cli(
        "evaluate", real_data("open-bandit/random.csv.gz"), "--store", tmp_path / "m", "--json"
    ).json
    assert 0.6 < measured["calibration"] < 1.6


def test_init_reads_avazu(tmp_path):
    result = cli(
        "init", real_data("avazu/train.csv.gz"), "--label", "click", "-o", tmp_path / "spec.yaml", "--json"
    ).json
    assert load_spec(tmp_path / "spec.yaml").features == load_spec(EXAMPLES / "avazu.yaml").features
    assert "row id" in result["left_out"]["id"]


@pytest.mark.parametrize(
    ("name", "tables", "keys", "left_out", "numbers"),
    [
        ("ebnerd", {}, ("request", "article_id"), set(), set()),
        (
            "kuairand",
            {"users": "users", "items": "videos"},
            (None, "video_id"),
            {"long_view", "like", "play_seconds"},
            {"follow_user_num", "fans_user_num", "friend_user_num", "register_days", "seconds"},
        ),
        (
            "ranklens",
            {"items": "movies"},
            ("request", "movie_id"),
            set(),
            {"popularity", "vote_avg", "vote_cnt", "budget", "runtime"},
        ),
    ],
)
def test_init_reads_impression_logs(tmp_path, name, tables, keys, left_out, numbers):
    flags = [f"--set=data.{kind}={real_data(name)}/{file}.parquet" for kind, file in tables.items()]
    log, output = real_data(f"{name}/train.parquet"), tmp_path / "spec.yaml"
    result = cli("init", log, "--label", "click", "--live", "-o", output, "--json", *flags)
    spec = load_spec(output)
    assert ((spec.request, spec.item_id), set(result.json["left_out"])) == (keys, left_out)
    assert {name for name, feature in spec.features.items() if feature.type == "number"} == numbers
    assert not spec.anonymous and "Warning" not in result.err


def test_avazu_s_codes_are_categories_in_a_small_sample(tmp_path):
    with gzip.open(real_data("avazu/train.csv.gz"), "rt") as text:
        (tmp_path / "few.csv").write_text("".join(islice(text, 500)))
    cli("init", tmp_path / "few.csv", "--label", "click", "-o", tmp_path / "spec.yaml")
    assert "number" not in {feature.type for feature in load_spec(tmp_path / "spec.yaml").features.values()}
