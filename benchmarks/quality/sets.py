"""The data sets. Their specs hold only data, label, time and features."""

import os
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from benchmarks.common import ROOT, WORK
from testbed import simulated
from widerank.shop import SPEC, Shop

_SPECS = Path(__file__).with_name("specs")
_REAL = {
    "adult": (_SPECS / "adult.yaml", "adult.data", "adult.test"),
    "avazu": (ROOT / "examples/avazu.yaml", "train.csv.gz", "test.csv.gz"),
    "frappe": (_SPECS / "frappe.yaml", "train.csv.gz", "test.csv.gz"),
    "movielens-100k": (_SPECS / "movielens-100k.yaml", "train.csv.gz", "test.csv.gz"),
    "movielens-1m": (_SPECS / "movielens-1m.yaml", "train.parquet", "test.parquet"),
}
_SHOP = {
    key: value for key, value in yaml.safe_load(SPEC).items() if key in ("label", "time", "context", "item")
}
_SIMULATED = {
    "shop": (_SHOP, lambda rows, seed: Shop().log(rows, sample=seed), 120_000),
    "counts": (simulated.COUNTS_SPEC, simulated.counts_log, 80_000),
    "numbers": (simulated.NUMBERS_SPEC, simulated.numbers_log, 20_000),
    "apps": (simulated.APPS_SPEC, simulated.apps_log, 200_000),
}


@dataclass(frozen=True)
class DataSet:
    name: str
    spec: dict
    train: Path
    test: Path
    is_real: bool


def data_sets(names):
    if data := os.environ.get("WIDERANK_DATA"):
        for name, (spec, *files) in _REAL.items():
            if not names or name in names:
                yield DataSet(
                    name,
                    yaml.safe_load(spec.read_text()),
                    *(Path(data) / name / file for file in files),
                    True,
                )
    else:
        print("Skipped the real data sets: WIDERANK_DATA is not set.")
    for name, (spec, make, rows) in _SIMULATED.items():
        if name in (names or ["shop"]):
            files = [WORK / f"{name}-{part}.parquet" for part in ("train", "test")]
            for seed, (file, count) in enumerate(zip(files, (rows, 50_000), strict=True)):
                pq.write_table(make(count, seed), file)
            yield DataSet(name, spec, *files, False)
