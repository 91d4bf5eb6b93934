"""What threads gain, what logging and explanations cost, and MovieLens-1M over HTTP."""

import tempfile
from functools import partial

from benchmarks.common import print_table
from benchmarks.serving.contenders import ALL_CPUS, SERVER_CPU, Contender
from benchmarks.serving.latency import in_turns
from benchmarks.serving.workload import trained_store
from testbed.processes import Service


def _pair(title, stores_flags, body, requests, counts, cpus):
    (first_name, store, first_flags), (second_name, _, second_flags) = stores_flags
    with Service(store, *first_flags, cpus=cpus) as first, Service(store, *second_flags, cpus=cpus) as second:
        running = {
            first_name: Contender(first, "/score", body),
            second_name: Contender(second, "/score", body),
        }
        in_turns(running, requests, 1000)
        rows = []
        for count in counts:
            (before, _), (after, _) = in_turns(running, requests, count).values()
            rows.append([f"{count:,}", f"{before:.2f}", f"{after:.2f}", f"{after / before - 1:+.0%}"])
    print_table(f"{title}: p50 in ms", ["Candidates", first_name, second_name, "Change"], rows)


def threads(requests):
    store = trained_store("paper", "int8", distill=False)
    sides = [("1 thread", store, ["--threads", 1]), ("2 threads", store, ["--threads", 2])]
    _pair(
        "Paper size, int8, not distilled, by id, on two CPUs",
        sides,
        requests.by_id,
        requests,
        (200, 1000, 5000),
        ALL_CPUS[:2],
    )


def logging(requests):
    store = trained_store("default", "float32")
    for title, body in (
        ("top_k 20", partial(requests.by_id, top_k=20)),
        ("all returned, inline", requests.inline),
    ):
        with tempfile.TemporaryDirectory() as folder:
            sides = [("No log", store, []), ("--log-dir", store, ["--log-dir", folder])]
            _pair(f"Logging impressions, {title}", sides, body, requests, (200, 1000), SERVER_CPU)


def explanations(requests):
    with Service(trained_store("default", "float32"), cpus=SERVER_CPU) as service:
        running = {
            "Plain": Contender(service, "/score", requests.by_id),
            "Explained": Contender(service, "/score", partial(requests.by_id, explain=True)),
        }
        rows = [
            [count, *(f"{p50:.1f}" for p50, _ in in_turns(running, requests, count).values())]
            for count in (10, 100)
        ]
    print_table("Explanations: p50 in ms", ["Candidates", *running], rows)
