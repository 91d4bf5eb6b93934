"""`make bench-faults`. Name a part, as in ARGS=live, to run only that."""

import sys

from benchmarks.common import WORK, print_machine
from benchmarks.faults import live, serving

PARTS = {"serving": serving.main, "live": live.main}

print_machine()
WORK.mkdir(parents=True, exist_ok=True)
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
