"""`make bench`. Name parts, as in ARGS="latency threads", to run only those."""

import os
import sys

from benchmarks.common import print_machine
from benchmarks.serving import costly, interfaces, kinds, latency, live, options, release, scale
from benchmarks.serving.contenders import OTHER_CPUS
from benchmarks.serving.workload import Requests, trained_store

PARTS = {
    "latency": latency.default_size,
    "paper": latency.paper_size,
    "threads": options.threads,
    "logging": options.logging,
    "explain": options.explanations,
    "catalog": scale.catalog,
    "vocabulary": scale.vocabulary,
    "release": release.latency,
    "release-commands": release.commands,
    "python": interfaces.python_beside_http,
    "commands": interfaces.commands,
    "kinds": kinds.main,
    "live": live.main,
    "costly": costly.costly_requests,
}

print_machine()
asked = sys.argv[1:] or list(PARTS)
# Training comes first, while it has all the CPUs.
trained_store("default", "float32")
if "paper" in asked:
    trained_store("paper", "float32")
if {"release", "release-commands"} & set(asked):
    release.train_models()
os.sched_setaffinity(0, OTHER_CPUS)
requests = Requests()
for name in asked:
    PARTS[name](requests)
