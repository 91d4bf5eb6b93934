"""Widerank beside the textbook service and MLServer. docs/performance.md has the method."""

import time
from collections import defaultdict
from contextlib import ExitStack

import numpy as np
import psutil
from matplotlib.figure import Figure

from benchmarks.client import Connection, at_fixed_rate
from benchmarks.common import WORK, megabytes, print_table
from benchmarks.serving.contenders import contenders

COUNTS = (100, 200, 500, 1000, 2000, 3000, 5000)
BUDGET_MS = 10
STAGES = ("queue", "decode", "parse", "items", "lookup", "halves", "pairs", "rank", "respond")
_ROUNDS, _MOST_PER_ROUND, _SECONDS_PER_ROUND = 10, 50, 0.25
_RATE_CANDIDATES, _RATE_SECONDS = 200, 3
# The baselines are float32, so int8 can only come close to them.
_TOLERANCES = {"float32": 1e-5, "int8": 0.02}


def check_scores(running, requests, precision):
    gaps = defaultdict(float)
    for _ in range(10):
        context, items = requests.draw(300)
        scores = {}
        for name, contender in running.items():
            with Connection(contender.server.port, contender.path) as connection:
                scores[name] = contender.scores(connection.post(contender.body(context, items)), items)
        for pair in (
            ("Widerank, by id", "Widerank, inline"),
            ("Textbook", "MLServer"),
            ("Widerank, by id", "Textbook"),
        ):
            gaps[pair] = max(gaps[pair], np.abs(scores[pair[0]] - scores[pair[1]]).max())
    for (pair, gap), limit in zip(gaps.items(), (1e-5, 1e-5, _TOLERANCES[precision]), strict=True):
        print(f"Largest difference in score, {' and '.join(pair)}: {gap:.1e}")
        if not gap <= limit:
            raise SystemExit("The servers do not give the same scores.")


def in_turns(running, requests, count):
    """Each server's latencies. They take short turns, so that a noisy moment hits all alike."""
    times = defaultdict(list)
    for _ in range(_ROUNDS):
        drawn = [requests.draw(count) for _ in range(_MOST_PER_ROUND + 1)]
        for name, contender in running.items():
            with Connection(contender.server.port, contender.path) as connection:
                connection.post(contender.body(*drawn[0]))
                spent = 0
                for request in drawn[1:]:
                    answer = connection.post(contender.body(*request))
                    assert answer.status == 200, answer.body
                    times[name].append(answer.milliseconds)
                    if (spent := spent + answer.milliseconds) > 1000 * _SECONDS_PER_ROUND:
                        break
    return {name: np.percentile(values, [50, 99]) for name, values in times.items()}


def most_within_budget(p99s):
    """Between the measured sizes, by a straight line."""
    over = next((place for place, p99 in enumerate(p99s) if p99 > BUDGET_MS), None)
    if over is None or over == 0:
        return f"over {COUNTS[-1]:,}" if over is None else f"under {COUNTS[0]}"
    return f"{round(np.interp(BUDGET_MS, p99s[over - 1 : over + 1], COUNTS[over - 1 : over + 1]), -1):,.0f}"


def rate_within_budget(contender, requests, p50):
    bodies = [contender.body(*requests.draw(_RATE_CANDIDATES)) for _ in range(300)]
    for load in (0.95, 0.8, 0.65, 0.5, 0.35, 0.2) if p50 < BUDGET_MS else ():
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

    before = totals()
    with Connection(contender.server.port) as connection:
        for _ in range(200):
            connection.post(contender.body(*requests.draw(count)))
    return [f"{seconds * 1000 / 200:.2f}" for seconds in totals() - before]


def memory(server):
    root = psutil.Process(server.process.pid)
    return f"{max(map(megabytes, [root, *root.children()])):,.0f}"


def compare(size, precision, target_count, requests):
    title = f"{size.capitalize()} size, {precision}"
    with ExitStack() as stack:
        running = stack.enter_context(contenders(size, precision, requests))
        print(f"\n## {title}\n")
        check_scores(running, requests, precision)
        in_turns(running, requests, 1000)  # Warms every cache.
        measured = {count: in_turns(running, requests, count) for count in COUNTS}
        rows = [
            [f"{count:,}", *(f"{p50:.2f} / {p99:.2f}" for p50, p99 in of.values())]
            for count, of in measured.items()
        ]
        rows.append(
            [
                "Most within 10 ms at p99",
                *(most_within_budget([measured[c][n][1] for c in COUNTS]) for n in running),
            ]
        )
        rates = (
            rate_within_budget(c, requests, measured[_RATE_CANDIDATES][n][0]) for n, c in running.items()
        )
        rows.append([f"Requests/s of {_RATE_CANDIDATES}, p99 within 10 ms", *rates])
        rows.append(["Worker's memory, MB", *(memory(contender.server) for contender in running.values())])
        print_table(f"{title}: p50 / p99 in ms", ["Candidates", *running], rows)

        p50s, ours = {name: pair[0] for name, pair in measured[target_count].items()}, list(running)[:3]
        rows = [
            [name, *(f"{p50s[other] / p50s[name]:.1f}x" for other in ("Textbook", "MLServer"))]
            for name in ours
        ]
        print_table(
            f"{title}: speed-up at {target_count:,} candidates", ["p50", "Textbook", "MLServer"], rows
        )
        rows = [[name, *stage_times(running[name], requests, target_count)] for name in ours]
        print_table(f"{title}: mean ms per stage at {target_count:,} candidates", ["", *STAGES], rows)
    return title, measured


def draw(results):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (title, measured) in zip(
        figure.subplots(1, len(results), sharey=True, squeeze=False)[0], results, strict=True
    ):
        for name, colour in zip(
            measured[COUNTS[0]], ("#1746b0", "#3f86e8", "#9cc3f7", "#d0543a", "#8a93a3"), strict=True
        ):
            axes.loglog(
                COUNTS,
                [measured[count][name][0] for count in COUNTS],
                "o-",
                color=colour,
                label=name,
                markersize=4,
            )
        axes.axhline(BUDGET_MS, color="black", linestyle=":", linewidth=1)
        axes.set(title=title, xlabel="Candidates")
        axes.set_xticks([100, 200, 500, 1000, 2000, 5000], ["100", "200", "500", "1,000", "2,000", "5,000"])
        axes.set_yticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
        axes.minorticks_off()
    figure.axes[0].set_ylabel("p50 over HTTP, ms")
    figure.axes[0].legend(frameon=False)
    figure.savefig(WORK / "latency.png", dpi=110)
    print(f"\nThe chart is {WORK / 'latency.png'}")


def main(requests):
    draw([compare("default", "float32", 1000, requests), compare("paper", "int8", 500, requests)])
