"""The time and the memory that replaying a large simulated log takes, in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import ROOT, WORK, print_table
from testbed.simulated import long_tailed
from widerank_core.io.logs import open_logs
from widerank_core.io.rows import read_batches
from widerank_core.live.replay import Replay
from widerank_core.live.state import LiveState
from widerank_core.spec.loading import spec_from_mapping

_ROWS, _USERS, _ITEMS, _PART_ROWS = 20_000_000, 1_000_000, 100_000, 1_000_000
_SPEC = {
    "label": "click",
    "time": "t",
    "user_id": "user",
    "item_id": "item",
    "context": {
        "user": "category",
        "recent": {"type": "history"},
        "activity": {"type": "counter", "by": "user"},
    },
    "item": {
        "item": "category",
        "genre": "category",
        "popularity": {"type": "counter", "by": "item", "half_life": "7d"},
        "taste": {"type": "counter", "by": ["user", "genre"]},
    },
}


def main():
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        random = np.random.default_rng(0)
        for part in range(_ROWS // _PART_ROWS):  # The rows are in no order of time.
            items, users = (
                long_tailed(_ITEMS, _PART_ROWS, random),
                (_USERS * random.random(_PART_ROWS) ** 2).astype(int),
            )
            rows = {"t": 1.7e9 + random.integers(30 * 86_400, size=_PART_ROWS), "user": users, "item": items}
            pq.write_table(
                pa.table(rows | {"genre": items % 20, "click": random.random(_PART_ROWS) < 0.15}),
                f"{folder}/{part}.parquet",
            )
        started = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", __name__, folder], stdout=subprocess.PIPE, cwd=ROOT
        ) as run:
            state_bytes, peak = int(run.stdout.read()), os.wait4(run.pid, 0)[2].ru_maxrss
        row = [
            f"{_ROWS:,}",
            f"{time.perf_counter() - started:.0f}",
            f"{peak * 1024 / 1e9:.2f}",
            f"{state_bytes / 1e6:,.0f}",
        ]
    print_table(
        "Replaying a history and three counters, of a million users",
        ["Rows", "Seconds", "Peak memory, GB", "State, MB"],
        [row],
    )


def _replay(folder):
    spec, paths = spec_from_mapping(_SPEC), sorted(folder.glob("*.parquet"))
    replay = Replay(spec, paths, LiveState(), folder / "replay")
    sources = replay.sources()
    rows = sum(
        len(batch.table["recent"])
        for file in open_logs(paths, spec, sources)
        for batch in read_batches(file, sources)
    )
    assert rows == _ROWS
    print(sum(entries.nbytes for entries in replay.end.entries.values()))


if __name__ == "__main__":
    _replay(Path(sys.argv[1]))
