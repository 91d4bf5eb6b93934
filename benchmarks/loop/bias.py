"""Position bias on the simulator and on Open Bandit, and the false alarms of A/A tests."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from scipy.stats import spearmanr

from benchmarks.common import ROOT, print_table, train, widerank
from testbed.simulated import effect
from widerank.shop import SPEC, Shop
from widerank_core.store.state import Experiment
from widerank_core.store.store import Store
from widerank_service.runtime.deployment import in_treatment
from widerank_training.feedback.experiments import Users, lift

_PLACES, _RANKINGS, _SHUFFLED = 10, 15_000, 0.05


def _table(shop, users, items, **columns):
    return pa.table(shop.contexts(users) | shop.item_features(items) | columns)


def simulated_positions(folder):
    """The logging policy has favourites that have nothing to do with what shoppers like."""
    shop, random = Shop(), np.random.default_rng(0)
    users, items = (
        shop.visitors(_RANKINGS, random).repeat(_PLACES),
        shop.retrieved(_RANKINGS * _PLACES, 0, random),
    )
    favour = effect(items, "favourites").reshape(-1, _PLACES)
    favour = np.where(random.random((_RANKINGS, 1)) < _SHUFFLED, random.random(favour.shape), favour)
    positions = (-favour).argsort().argsort().ravel() + 1
    clicked = random.random(len(items)) < shop.probabilities(users, items) / positions**0.7
    pq.write_table(_table(shop, users, items, position=positions, clicked=clicked), folder / "biased.parquet")
    users, items = shop.visitors(500, random).repeat(100), shop.retrieved(50_000, 0, random)
    pq.write_table(_table(shop, users, items), folder / "pairs.parquet")
    truth, rows = shop.probabilities(users, items).reshape(500, 100), []
    for name, change in (("Without", {}), ("With", {"position": "position"})):
        train(folder / name, yaml.safe_load(SPEC) | {"time": None} | change, folder / "biased.parquet")
        widerank(
            "predict", folder / "pairs.parquet", "-o", folder / "scores.parquet", "--store", folder / name
        )
        scores = pq.read_table(folder / "scores.parquet")["score"].to_numpy().reshape(500, 100)
        agreement = np.mean([spearmanr(*pair).statistic for pair in zip(scores, truth, strict=True)])
        best = np.take_along_axis(truth, scores.argsort()[:, -5:], 1).mean()
        rows.append(
            [f"{name} `position`", f"{agreement:.3f}", f"{best:.3f}", f"{scores.mean() / truth.mean():.2f}"]
        )
    header = [
        "",
        "Rank correlation with the truth",
        "True click rate of the top 5",
        "Mean score / truth in first place",
    ]
    print_table("A biased log, simulated", header, rows)


def open_bandit(folder):
    if not (data := os.environ.get("WIDERANK_DATA")):
        print("\nSkipped Open Bandit: WIDERANK_DATA is not set.")
        return
    files, spec, rows = (
        Path(data) / "open-bandit",
        yaml.safe_load((ROOT / "examples/open-bandit.yaml").read_text()),
        [],
    )
    for name, change in (("Without", {"position": None}), ("With", {})):
        train(store := folder / f"bandit-{name}", spec | change, files / "bts.csv.gz")
        measured = widerank("evaluate", files / "random.csv.gz", "--store", store)
        odds = ", ".join(
            f"{value:.2f}" for value in np.exp(Store(store).bundle(1).manifest.position_logits[1:4])
        )
        rows.append(
            [
                f"{name} `position`",
                f"{measured['auc']:.3f}",
                f"{measured['log_loss']:.5f}",
                f"{measured['calibration']:.2f}",
                odds,
            ]
        )
    clicks = round(measured["rows"] * measured["click_rate"])
    print_table(
        f"Open Bandit: trained on bts, tested on random ({clicks} clicks)",
        ["", "AUC", "Log loss", "Calibration", "Odds by place"],
        rows,
    )


def a_a_tests(_):
    """Both arms get the same. Users are divided as the service divides them, anew in each test."""
    shop, random, tests, alarms = Shop(), np.random.default_rng(0), 2000, np.zeros(2)
    for number in range(tests):
        users = shop.visitors(4000, random).repeat(5)
        clicked = random.random(len(users)) < shop.probabilities(users, shop.retrieved(len(users), 0, random))
        experiment = Experiment(number=number, version=1, share=0.1, by="user_id")
        treated = np.array([in_treatment(experiment, user) for user in shop.user_ids])
        shown, clicks = np.bincount(users, minlength=shop.users), np.bincount(users, clicked, shop.users)
        by_user = lift(
            *(Users(shown[arm & (shown > 0)], clicks[arm & (shown > 0)]) for arm in (~treated, treated))
        )
        by_row = lift(
            *(Users(np.ones(arm.sum()), clicked[arm] * 1.0) for arm in (~treated[users], treated[users]))
        )
        alarms += [by_user["significant"], by_row["significant"]]
    print(
        f"\nOf {tests:,} simulated A/A tests, {alarms[0] / tests:.1%} look significant "
        f"({alarms[1] / tests:.1%} if repeat users are ignored)."
    )
