"""This checkout beside an earlier commit, on the simulated model and on real ones.

The earlier code trains each model, and this code exports it again, so both serve the same weights.
"""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from functools import cache

import numpy as np

from benchmarks.common import ROOT, WORK, cpu_seconds, print_table, train, widerank
from benchmarks.serving.contenders import OTHER_CPUS, SERVER_CPU, Contender, mlserver_for
from benchmarks.serving.latency import in_turns
from benchmarks.serving.real_models import RealRequests, real_models
from benchmarks.serving.workload import SIZES, SPEC, trained_store
from testbed.processes import Redis, Service
from widerank_core.store.store import Store

COMMIT = os.environ.get("WIDERANK_BENCH_COMMIT", "64d3642")  # Release 0.2.0.
_SIMULATED = "simulated"
_WORK = [(10, "by_id"), (200, "by_id"), (1000, "by_id"), (1000, "never_seen")]
_TITLES = {"by_id": "by id", "never_seen": "inline, never seen"}


@cache
def _earlier_code():
    """The options of a process that runs it."""
    folder = WORK / f"code-{COMMIT}"
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    packages = [folder / name for name in ("", "core", "training", "export", "service")]
    return {"cwd": folder, "env": os.environ | {"PYTHONPATH": os.pathsep.join(map(str, packages))}}


def _stores(name):
    return WORK / f"{name}-{COMMIT}", WORK / f"{name}-{COMMIT}-exported"


def _train_both(name, make_spec, log):
    earlier, ours = _stores(name)
    if not ours.exists():
        spec = make_spec()
        label = spec["label"]
        shutil.rmtree(earlier, ignore_errors=True)
        plain = {"label": label["column"] if isinstance(label, dict) else label}  # 0.2.0 has no label.event.
        train(earlier, spec | plain, log, **_earlier_code())
        widerank("export", "--store", shutil.copytree(earlier, ours))


def train_models():
    trained_store("default", "float32")
    simulated = SPEC | {"model": SIZES["default"], "data": {"items": str(WORK / "catalog.parquet")}}
    _train_both(_SIMULATED, lambda: simulated, WORK / "recommender.parquet")
    for model in real_models():
        _train_both(model.name, model.spec, model.file(f"train{model.suffix}"))


def _latencies(name, requests, is_live=False, others=None):
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(cpus=OTHER_CPUS))

        def serve(store, **options):
            flags = ["--redis-url", redis.url]
            if is_live:
                flags += ["--log-dir", stack.enter_context(tempfile.TemporaryDirectory(dir=WORK))]
            return stack.enter_context(Service(store, *flags, cpus=SERVER_CPU, **options))

        earlier, ours = _stores(name)
        services = {"ours": serve(ours), COMMIT: serve(earlier, **_earlier_code())}
        for count, form in _WORK:
            running = {key: Contender(of, "/score", getattr(requests, form)) for key, of in services.items()}
            p50 = {key: of[0] for key, of in in_turns(running | (others or {}), requests, count).items()}
            ratios = [f"{p50[key] / p50['ours']:.2f}x" if key in p50 else "" for key in (COMMIT, "MLServer")]
            yield [f"{name}, {count:,} {_TITLES[form]}", f"{p50['ours']:.2f}", f"{p50[COMMIT]:.2f}", *ratios]


def latency(requests):
    with mlserver_for(trained_store("default", "float32", distill=False), requests) as mlserver:
        rows = list(_latencies(_SIMULATED, requests, others={"MLServer": mlserver}))
    for model in real_models():
        spec = Store(_stores(model.name)[1]).manifest(1).spec
        rows += _latencies(model.name, RealRequests(model, spec), model.is_live)
    print_table(
        "p50 in ms, and how many times faster", ["", "Now", COMMIT, f"Than {COMMIT}", "Than MLServer"], rows
    )


def commands(_):
    rows = []
    for model in real_models():
        earlier, ours = _stores(model.name)
        file = model.large_file(Store(ours).manifest(1).spec)
        for command in (["evaluate", file], ["predict", file, "-o", file.with_stem("scored")]):
            runs = [
                [
                    cpu_seconds(*command, "--store", ours),
                    cpu_seconds(*command, "--store", earlier, **_earlier_code()),
                ]
                for _ in range(2)
            ]
            now, before = np.min(runs, axis=0)
            rows.append(
                [f"{model.name}, {command[0]}", f"{now:.1f}", f"{before:.1f}", f"{before / now:.2f}x"]
            )
    print_table(
        "CPU seconds for a million rows, start-up included", ["", "Now", COMMIT, "Times faster"], rows
    )
