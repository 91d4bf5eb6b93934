"""Two workers on loopback: the bytes that they exchange, by the system's own count."""

import json
import re
import tempfile
from pathlib import Path

import psutil
import yaml

from benchmarks.common import WORK, print_table, widerank
from benchmarks.training.speed import spec_for
from testbed.processes import WIDERANK, Process, free_port

_BATCH = 2048


def exchange():
    rows = []
    for table_rows in (100_000, 5_000_000):
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            spec = Path(folder) / "spec.yaml"
            spec.write_text(yaml.safe_dump(spec_for(folder, 600_000, table_rows)))
            cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
            configs = [
                {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}})}
                for n in range(2)
            ]
            command = [*WIDERANK, "train", spec, "--store", f"{folder}/two"]
            before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            with Process(command, configs[0]) as chief, Process(command, configs[1]) as other:
                assert chief.process.wait(900) == other.process.wait(900) == 0, chief.log
                sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
                weights = {re.search(r"weights (\w+)$", run.log, re.MULTILINE)[1] for run in (chief, other)}
            (together,), alone = (
                widerank("versions", "--store", f"{folder}/two"),
                widerank("train", spec, "--store", f"{folder}/one"),
            )
        per_step = sent / 2 / (together["training_rows"] / _BATCH)
        losses = (f"{outcome['metrics']['log_loss']:.4f}" for outcome in (together, alone))
        rows.append(
            [
                f"{table_rows:,}",
                f"{per_step / 1e6:.2f}",
                "equal" if len(weights) == 1 else "DIFFERENT",
                *losses,
            ]
        )
    header = [
        "Table rows",
        "MB that a worker sends per step",
        "Weights",
        "Log loss, two workers",
        "Log loss, one",
    ]
    print_table(f"Two workers, {_BATCH:,} rows per step", header, rows)
