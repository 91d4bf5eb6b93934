"""What all benchmarks use: a working folder, the command line, and tables."""

import json
import os
import platform
import resource
import subprocess
import time
from pathlib import Path

import psutil
import yaml

from testbed.processes import WIDERANK

ROOT = Path(__file__).parents[1]
WORK = Path(os.environ.get("WIDERANK_BENCH_DIR", ROOT / "build/benchmarks"))


def widerank(*arguments, statuses=(0,), **options):
    """A command's JSON result."""
    run = subprocess.run(
        [*WIDERANK, *map(str, arguments), "--json"], capture_output=True, text=True, **options
    )
    if run.returncode not in statuses:
        raise RuntimeError(run.stderr)
    return json.loads(run.stdout)


def cpu_seconds(*arguments, **options):
    """That a command takes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    widerank(*arguments, **options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def train(store, spec, data, *flags, **options):
    """The outcome, with the seconds that the whole command took."""
    path = store.with_suffix(".yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump({"name": "benchmark"} | spec))
    started = time.perf_counter()
    outcome = widerank("train", path, "--train", data, "--store", store, *flags, **options)
    return outcome | {"seconds": time.perf_counter() - started}


def megabytes(process):
    """Resident memory, less the mapped files that the system can drop at any time."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


def print_table(title, header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    print(f"\n### {title}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


def print_machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )
    vnni = "with" if any("vnni" in line for line in lines) else "without"
    gigabytes = psutil.virtual_memory().total / 1e9
    print(f"{len(os.sched_getaffinity(0))} CPUs ({cpu}, {vnni} VNNI), {gigabytes:.0f} GB")
