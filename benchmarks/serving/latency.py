"""Widerank beside MLServer and the other baselines. docs/performance.md has the method."""

import time
from collections import defaultdict

import numpy as np
import psutil
from matplotlib.figure import Figure

from benchmarks.client import at_fixed_rate
from benchmarks.common import WORK, megabytes, print_table
from benchmarks.serving.contenders import contenders
from benchmarks.serving.in_process import boosted_trees
from benchmarks.serving.workload import trained_store
from widerank_core.store.store import Store

COUNTS = (10, 200, 1000, 5000)
BUDGET_MS = 10
STAGES = ("queue", "decode", "parse", "items", "lookup", "halves", "pairs", "rank", "respond")
_ROUNDS, _MOST_PER_ROUND, _SECONDS_PER_ROUND = 10, 50, 0.1
_RATE_CANDIDATES, _RATE_SECONDS = 200, 3
_OURS = ("By id", "By id, new prices", "Inline", "Inline, new prices", "Inline, never seen")
_SAME_SCORES = (
    ("By id", "Inline"),
    ("By id", "MLServer, distilled"),
    ("By id, not distilled", "MLServer"),
    ("Textbook", "MLServer"),
)
_CHARTED = {"By id": "#1746b0", "Inline, new prices": "#6aa5f0", "MLServer": "#d0543a", "Textbook": "#8a93a3"}


def check_scores(running, requests):
    drawn = [requests.draw(300) for _ in range(10)]
    for pair in _SAME_SCORES:
        first, second = (np.array([running[name].scores(*request) for request in drawn]) for name in pair)
        print(
            f"Largest difference in score, {' and '.join(pair)}: {(gap := np.abs(first - second).max()):.1e}"
        )
        if not gap <= 1e-5:
            raise SystemExit("The servers do not give the same scores.")


def in_turns(running, requests, count):
    """Each contender's p50 and p99. They take short turns, so that a noisy moment hits all alike."""
    times = defaultdict(list)
    for _ in range(_ROUNDS):
        drawn = [requests.draw(count) for _ in range(_MOST_PER_ROUND + 1)]
        for name, contender in running.items():
            turn, spent = contender.times(drawn), 0
            next(turn)
            for milliseconds in turn:
                times[name].append(milliseconds)
                if (spent := spent + milliseconds) > 1000 * _SECONDS_PER_ROUND:
                    break
    return {name: np.percentile(values, [50, 99]) for name, values in times.items()}


def rate_within_budget(contender, requests, p50):
    bodies = [contender.body(*requests.draw(_RATE_CANDIDATES)) for _ in range(300)]
    for load in (1.1, 0.95, 0.8, 0.65, 0.5, 0.35, 0.2):
        answers = at_fixed_rate(
            contender.server.port, contender.path, bodies, load * 1000 / p50, _RATE_SECONDS
        )
        if np.percentile([a.milliseconds if a.status == 200 else 1e9 for a in answers], 99) <= BUDGET_MS:
            return f"{load * 1000 / p50:,.0f}"
    return "0"


def stage_times(contender, requests, count):
    def totals():
        time.sleep(0.3)
        return np.array(
            [contender.server.metric("widerank_stage_seconds_sum", stage=stage) for stage in STAGES]
        )

    before, times = totals(), list(contender.times([requests.draw(count) for _ in range(200)]))
    return [f"{seconds * 1e6 / len(times):.0f}" for seconds in totals() - before]


def memory(server):
    root = psutil.Process(server.process.pid)
    return f"{max(map(megabytes, [root, *root.children()])):,.0f}"


def _print_latencies(title, measured):
    def cell(of, name):
        return "{:.2f} / {:.2f}, {:.1f}x".format(*of[name], of["MLServer"][0] / of[name][0])

    rows = [[name, *(cell(of, name) for of in measured.values())] for name in measured[1000]]
    header = ["Candidates", *(f"{count:,}" for count in measured)]
    print_table(f"{title}: p50 / p99 in ms, and times MLServer's speed", header, rows)


def default_size(requests):
    with contenders("default", requests) as running:
        check_scores(running, requests)
        in_turns(running, requests, 1000)  # Warms every cache.
        measured = {count: in_turns(running, requests, count) for count in COUNTS}
        _print_latencies("Default size", measured)
        rows = [
            [
                name,
                rate_within_budget(running[name], requests, measured[_RATE_CANDIDATES][name][0]),
                memory(running[name].server),
            ]
            for name in ("By id", "MLServer", "Textbook")
        ]
        print_table(
            "On one core", ["", f"Requests/s of {_RATE_CANDIDATES}, p99 within 10 ms", "Memory, MB"], rows
        )
        for count in (10, 1000):
            rows = [[name, *stage_times(running[name], requests, count)] for name in _OURS]
            print_table(f"Mean microseconds per stage, at {count:,} candidates", ["", *STAGES], rows)
        trees = boosted_trees(Store(trained_store("default", "float32")).bundle(1), requests)
        others = {name: running[name] for name in ("By id", "MLServer")} | trees
        _print_latencies("Boosted trees", {1000: in_turns(others, requests, 1000)})
    draw(measured)


def paper_size(requests):
    with contenders("paper", requests) as running:
        check_scores(running, requests)
        _print_latencies("Trained at the paper's size", {1000: in_turns(running, requests, 1000)})


def draw(measured):
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, colour in _CHARTED.items():
        label = f"Widerank, {name.lower()}" if name in _OURS else name
        axes.loglog(COUNTS, [measured[count][name][0] for count in COUNTS], "o-", color=colour, label=label)
    axes.axhline(BUDGET_MS, color="black", linestyle=":", linewidth=1)
    axes.set(xlabel="Candidates", ylabel="p50 over HTTP, ms")
    axes.set_xticks(COUNTS, [f"{count:,}" for count in COUNTS])
    axes.set_yticks([0.3, 1, 3, 10, 30], ["0.3", "1", "3", "10", "30"])
    axes.minorticks_off()
    axes.legend(frameon=False)
    figure.savefig(WORK / "latency.png", dpi=110)
    print(f"\nThe chart is {WORK / 'latency.png'}")
