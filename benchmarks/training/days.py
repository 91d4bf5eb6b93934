"""A warm start on the seventh simulated day, beside a cold start on it and a retraining on all seven."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from benchmarks.common import WORK, print_table, train, widerank
from widerank.shop import SPEC, Shop

ROWS_PER_DAY = 100_000


def warm_start():
    shop, spec = Shop(), yaml.safe_load(SPEC)
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        folder = Path(name)
        for day in range(8):
            pq.write_table(shop.log(ROWS_PER_DAY, day), folder / f"day-{day}.parquet")
        for day in range(7):
            warm = train(folder / "warm", spec, folder / f"day-{day}.parquet", *["--warm-start"] * (day > 0))
        runs = {"warm": warm, "cold": train(folder / "cold", spec, folder / "day-6.parquet")}
        runs["all"] = train(folder / "all", spec, folder / "day-[0-6].parquet")
        losses = {
            run: widerank("evaluate", folder / "day-7.parquet", "--store", folder / run)["log_loss"]
            for run in runs
        }
    titles = {
        "warm": "Warm start on day 7",
        "cold": "Cold start on day 7",
        "all": "Retraining on days 1 to 7",
    }
    rows = [
        [
            titles[run],
            f"{losses[run]:.4f}",
            f"{losses[run] / losses['all'] - 1:+.2%}",
            f"{runs[run]['seconds']:.0f}",
        ]
        for run in runs
    ]
    print_table("Simulated days", ["", "Log loss on day 8", "Against retraining", "Whole command, s"], rows)
