"""The whole loop over real HTTP, and the paper's experiment."""

import shutil
import subprocess
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks.common import ROOT, print_table, train, widerank
from benchmarks.loop.shoppers import ATTENTION, CANDIDATES, SHOWN, Shoppers
from testbed.processes import Service, wait_for
from testbed.simulated import replaced
from widerank import Scorer
from widerank.shop import SPEC, Shop
from widerank_core.store.store import Store

_DAYS, _VISITS_PER_DAY, _VISITS_PER_EXPERIMENT = 4, 8_000, 12_000
_WINDOW_SECONDS = 2


def _stock(shop, day, folder, store):
    pq.write_table(shop.catalog(day), folder / "items.parquet")
    widerank("items", folder / "items.parquet", "--store", store)


def _swapped(service, change):
    before = service.log.count('"message":"serving"')
    change()
    wait_for(lambda: service.log.count('"message":"serving"') > before)


def daily_loop(folder):
    """A first model from a small log, then days of `make daily`. A second service keeps the first model."""
    shop, store, logs = Shop(), folder / "daily", folder / "daily-logs"
    pq.write_table(replaced(shop.log(5_000), position=[1] * 5_000), folder / "first.parquet")
    train(store, yaml.safe_load(SPEC) | {"position": "position"}, folder / "first.parquet")
    _stock(shop, _DAYS, folder, store)
    frozen = shutil.copytree(store, folder / "frozen")
    job = [
        "make",
        "--silent",
        "daily",
        f"SPEC={store}.yaml",
        f"STORE={store}",
        f"LOG_DIR={logs}",
        f"WINDOW={_WINDOW_SECONDS}s",
    ]
    rows = []
    with (
        Service(store, "--log-dir", logs, "--shuffle-share", 0.05) as service,
        Service(frozen, "--log-dir", folder / "unused") as control,
    ):
        shoppers, control_shoppers = Shoppers(shop, service), Shoppers(shop, control)
        for day in range(1, _DAYS + 1):
            (rate, versions), (control_rate, _) = (
                s.visit(_VISITS_PER_DAY, day, 0) for s in (shoppers, control_shoppers)
            )
            time.sleep(_WINDOW_SECONDS + 3)
            with subprocess.Popen(
                [*job, f"DAYS_DIR={folder}/days"], cwd=ROOT, stdout=subprocess.DEVNULL
            ) as run:
                while run.poll() is None:  # The service is in use while it is retrained and swapped.
                    response = service.client.post("/score", json={"candidates": ["i1"]})
                    shoppers.sent, shoppers.failed = (
                        shoppers.sent + 1,
                        shoppers.failed + (response.status_code != 200),
                    )
                    time.sleep(0.02)
            live = Store(store).state().live
            wait_for(lambda live=live: service.client.get("/readyz").json()["model_version"] == live)
            verdict = f"version {live} goes live" if run.returncode == 0 else "refused"
            rows.append([day, ", ".join(map(str, versions)), f"{rate:.2%}", f"{control_rate:.2%}", verdict])
    print_table(
        "Simulated days", ["Day", "Version", "Click rate", "With version 1 throughout", "That night"], rows
    )
    print(f"\n{shoppers.sent:,} requests, {shoppers.failed} failed.")
    if shoppers.failed or rate <= control_rate:
        raise SystemExit("A request failed, or the click rate did not rise.")


def paper_experiment(folder):
    shop, store, logs = Shop(), folder / "paper", folder / "paper-logs"
    for name, sample in (("log", 0), ("test", 1)):
        pq.write_table(shop.log(120_000, sample=sample), folder / f"{name}.parquet")
    kinds = ("wide", "deep", "wide_and_deep")
    for kind in kinds:
        train(
            store,
            yaml.safe_load(SPEC),
            folder / "log.parquet",
            "--set",
            f"model.kind={kind}",
            *["--no-promote"] * (kind != "wide"),
        )
    aucs = [
        widerank("evaluate", folder / "test.parquet", "--store", store, "--version", v)["auc"]
        for v in (1, 2, 3)
    ]
    _stock(shop, 0, folder, store)
    rows = [["wide", f"{aucs[0]:.4f}", "control", ""]]
    with Service(store, "--log-dir", logs) as service:
        for version in (2, 3):
            _swapped(
                service,
                lambda v=version: widerank(
                    "experiment", "start", v, "--share", 0.5, "--by", "user_id", "--store", store
                ),
            )
            Shoppers(shop, service).visit(_VISITS_PER_EXPERIMENT, 0, version)
            _swapped(service, lambda: widerank("experiment", "stop", "--store", store))
            report = widerank("experiment", "report", logs)
            interval = "{:+.1%} to {:+.1%}".format(*report["lift_interval"])
            rows.append(
                [
                    kinds[version - 1].replace("_", " "),
                    f"{aucs[version - 1]:.4f}",
                    f"{report['lift']:+.1%}",
                    interval,
                ]
            )
    true_rates = [_true_click_rate(shop, store, version) for version in (1, 2, 3)]
    rows = [[*row, f"{rate / true_rates[0] - 1:+.1%}"] for row, rate in zip(rows, true_rates, strict=True)]
    print_table(
        "The paper's experiment, simulated",
        ["Model", "Offline AUC", "Online lift", "95% interval", "True lift"],
        rows,
    )


def _true_click_rate(shop, store, version):
    """What only a simulator can tell: the expected click rate if this version served everyone."""
    scorer, random = Scorer.load(store, version), np.random.default_rng(0)
    contexts, total = pa.table(shop.contexts(np.arange(shop.users))).to_pylist(), 0
    for user in shop.visitors(5_000, random):
        ranked = scorer.score(
            contexts[user], shop.item_ids[shop.retrieved(CANDIDATES, 0, random, False)], SHOWN
        )["scores"]
        total += (
            shop.probabilities(np.full(SHOWN, user), np.array([int(entry["id"][1:]) for entry in ranked]))
            @ ATTENTION
        )
    return total
