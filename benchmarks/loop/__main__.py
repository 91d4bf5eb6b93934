"""`make bench-loop`. Name parts, as in ARGS="daily aa", to run only those."""

import sys
import tempfile
from pathlib import Path

from benchmarks.common import WORK, print_machine
from benchmarks.loop import bias, closed, moods

PARTS = {
    "daily": closed.daily_loop,
    "paper": closed.paper_experiment,
    "live": moods.live_against_static,
    "position": bias.simulated_positions,
    "open-bandit": bias.open_bandit,
    "aa": bias.a_a_tests,
}

print_machine()
WORK.mkdir(parents=True, exist_ok=True)
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        PARTS[name](Path(folder))
