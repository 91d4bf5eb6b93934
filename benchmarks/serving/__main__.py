"""`make bench`. Name parts, as in ARGS="latency threads", to run only those."""

import os
import sys

from benchmarks.common import print_machine
from benchmarks.serving import costly, interfaces, kinds, latency, live, options, scale
from benchmarks.serving.contenders import OTHER_CPUS
from benchmarks.serving.workload import SIZES, Requests, trained_store

PARTS = {
    "latency": latency.default_size,
    "paper": latency.paper_size,
    "threads": options.threads,
    "logging": options.logging,
    "explain": options.explanations,
    "catalog": scale.catalog,
    "vocabulary": scale.vocabulary,
    "movielens": options.movielens,
    "python": interfaces.python_beside_http,
    "commands": interfaces.commands,
    "kinds": kinds.main,
    "live": live.main,
    "costly": costly.costly_requests,
}

print_machine()
for size in SIZES:
    trained_store(size, "float32")
os.sched_setaffinity(0, OTHER_CPUS)
requests = Requests()
for name in sys.argv[1:] or PARTS:
    PARTS[name](requests)
