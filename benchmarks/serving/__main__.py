"""`make bench`. Name parts, as in ARGS="latency threads", to run only those."""

import os
import sys

from benchmarks.common import print_machine
from benchmarks.serving import costly, kinds, latency, live, options, scale
from benchmarks.serving.contenders import OTHER_CPUS
from benchmarks.serving.workload import Requests, trained_store

PARTS = {
    "latency": latency.main,
    "threads": options.threads,
    "logging": options.logging,
    "catalog": scale.catalog,
    "vocabulary": scale.vocabulary,
    "movielens": options.movielens,
    "kinds": kinds.main,
    "live": live.main,
    "costly": costly.costly_requests,
}

print_machine()
for size, precision in (("default", "float32"), ("paper", "float32"), ("paper", "int8")):
    trained_store(size, precision)
os.sched_setaffinity(0, OTHER_CPUS)
requests = Requests()
for name in sys.argv[1:] or PARTS:
    PARTS[name](requests)
