"""`make bench-train`. Name parts, as in ARGS="keras warm", to run only those."""

import sys

from benchmarks.common import WORK, print_machine
from benchmarks.training import days, large, replay, speed, workers

PARTS = {
    "growth": speed.growth,
    "warm": days.warm_start,
    "workers": workers.exchange,
    "large": large.large_tables,
    "replay": replay.main,
    "keras": speed.beside_keras,
}

print_machine()
WORK.mkdir(parents=True, exist_ok=True)
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
