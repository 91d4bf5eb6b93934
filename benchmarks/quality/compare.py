"""Wide, deep and both, beside the peers. Each job has one CPU."""

import multiprocessing
import os
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.common import WORK, print_machine, print_table, train, widerank
from benchmarks.quality.sets import data_sets
from widerank_core.store.store import Store

SEEDS = (0, 1, 2)
PEERS = {
    "CatBoost": "cat_boost",
    "LightGBM": "light_gbm",
    "Logistic regression": "logistic_regression",
    "Vowpal Wabbit": "vowpal_wabbit",
}


def take_a_cpu(cpus):
    os.sched_setaffinity(0, [cpus.get()])
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def trained(data_set, kind="wide_and_deep", seed=0):
    """The store, and the seconds that training took."""
    shutil.rmtree(store := store_of(data_set, kind, seed), ignore_errors=True)
    settings = ["--set", f"model.kind={kind}", "--set", f"training.seed={seed}"]
    return store, train(store, data_set.spec, data_set.train, *settings)["seconds"]


def store_of(data_set, kind="wide_and_deep", seed=0):
    return WORK / "quality" / f"{data_set.name}-{kind}-{seed}"


def ours(data_set, kind, seed):
    store, seconds = trained(data_set, kind, seed)
    measured = widerank("evaluate", data_set.test, "--store", store)
    result = measured["auc"], measured["log_loss"], seconds, measured["calibration_slope"], measured["ece"]
    print(
        data_set.name,
        kind,
        seed,
        "{:.4f} / {:.4f} in {:.0f} s, slope {:.2f}".format(*result),
        file=sys.stderr,
        flush=True,
    )
    return result


def student_beside_teacher(data_set):
    """Of the first seed."""
    store = store_of(data_set)
    widerank("export", "--store", store, "--set", "export.distill=false", "--no-promote")
    measured = (
        widerank("evaluate", data_set.test, "--store", store, "--version", version) for version in (1, 2)
    )
    layers = "-".join(map(str, Store(store).bundle(1).manifest.student)) or "none"
    return [data_set.name, layers, *(cell(of["auc"], of["log_loss"]) for of in measured)]


def peer(data_set, name):
    from benchmarks.quality import peers  # Once this process has been given its one thread.

    rows, started = peers.Rows(data_set), time.perf_counter()
    result = *getattr(peers, PEERS[name])(rows), time.perf_counter() - started
    print(data_set.name, name, cell(*result), file=sys.stderr, flush=True)
    return result


def cell(auc, loss, *_):
    return f"{auc:.4f} / {loss:.4f}"


def truth(data_set):
    if data_set.name != "shop":
        return ""
    labels, scores = pq.read_table(data_set.test, columns=["clicked", "true_probability"]).columns
    return cell(roc_auc_score(labels, scores), log_loss(labels, scores))


def main(names):
    """With "ours" among the names, only the default settings run."""
    is_whole, names = "ours" not in names, [name for name in names if name != "ours"]
    print_machine()
    sets, context = list(data_sets(names)), multiprocessing.get_context("spawn")
    cpus, count = context.Queue(), len(os.sched_getaffinity(0))
    for cpu in os.sched_getaffinity(0):
        cpus.put(cpu)
    with ProcessPoolExecutor(count, context, take_a_cpu, (cpus,)) as pool:
        # First, as the trees on the largest set are by far the longest jobs.
        others = {name: [pool.submit(peer, s, name) for s in sets] for name in PEERS if is_whole}
        both = [
            [pool.submit(ours, s, "wide_and_deep", seed) for seed in SEEDS[: 3 if s.is_real else 1]]
            for s in sets
        ]
        parts = {
            kind.capitalize(): [pool.submit(ours, s, kind, 0) for s in sets]
            for kind in ("wide", "deep")
            if is_whole
        }
    both = [np.array([job.result() for job in jobs]) for jobs in both]

    def spread(values, digits=4):
        return f"{values.mean():.{digits}f} ({values.min():.{digits}f} to {values.max():.{digits}f})"

    rows = [
        [
            s.name,
            spread(r[:, 0]),
            spread(r[:, 1]),
            spread(r[:, 3], 2),
            f"{r[:, 4].mean():.4f}",
            f"{r[:, 2].max():.0f}",
        ]
        for s, r in zip(sets, both, strict=True)
        if s.is_real
    ]
    print_table(
        "Default settings: mean and range of three seeds",
        ["Set", "AUC", "Log loss", "Calibration slope", "ECE", "Longest run, s"],
        rows,
    )
    header = ["Set", "Student", "As served", "Teacher"]
    print_table(
        "Distillation: AUC / log loss", header, [student_beside_teacher(s) for s in sets if s.is_real]
    )
    results = {"Wide & Deep": [of_set.mean(axis=0) for of_set in both]}
    results |= {name: [job.result() for job in jobs] for name, jobs in (parts | others).items()}
    header = ["", *(s.name + " (simulated)" * (not s.is_real) for s in sets)]
    rows = [[name, *(cell(*result) for result in of)] for name, of in results.items()]
    print_table(
        "AUC / log loss on the test files", header, [*rows, ["True probabilities", *map(truth, sets)]]
    )
    rows = [[name, *(f"{result[2]:.0f}" for result in of)] for name, of in results.items()]
    print_table("Seconds to train on one CPU, tuning included", header, rows)
