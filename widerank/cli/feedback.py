"""From served rankings and clicks to training rows and A/B tests."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from widerank.cli.common import DEFAULT_STORE, JsonOption, OutputOption, StoreOption, figures, show, table
from widerank_core.errors import BadValue, WiderankError, shown

commands = typer.Typer()
experiment = typer.Typer(help="A/B tests.", no_args_is_help=True)
commands.add_typer(experiment, name="experiment")

LogDirs = Annotated[list[Path], typer.Argument(metavar="LOG_DIR...", help="What `serve --log-dir` wrote.")]
WindowOption = Annotated[
    str, typer.Option(help="How long after a ranking its feedback counts: 90s, 30m, 2h, 1d.")
]
SinceOption = Annotated[str | None, typer.Option(metavar="T", help="Rankings from this time on, in UTC.")]
UntilOption = Annotated[str | None, typer.Option(metavar="T", help="Rankings before this time.")]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _period(window: str, since: str | None, until: str | None) -> dict[str, float]:
    from widerank_core.features.kinds.time import epoch_seconds

    if not (duration := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smhd])", window.strip().lower())):
        raise WiderankError(f"--window {shown(window)} is not a duration such as 90s, 30m, 2h or 1d")
    period = {"window": float(duration[1]) * _SECONDS[duration[2]]}
    for name, text in (("since", since), ("until", until)):
        try:
            if text:
                period[name] = epoch_seconds(text)
        except BadValue:
            period[name] = float("nan")
        if text and not period[name] > 0:
            raise WiderankError(
                f"--{name} {shown(text)} is not a time such as 2026-03-01 or 2026-03-01T06:00Z"
            )
    if since and until and period["since"] > period["until"]:
        raise WiderankError("--since is later than --until")
    return period


@commands.command()
def dataset(
    folders: LogDirs,
    output: OutputOption,
    window: WindowOption = "30m",
    since: SinceOption = None,
    until: UntilOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Join logged impressions and clicks into training rows, as .parquet."""
    from widerank_core.events.join import Period
    from widerank_training.feedback.dataset import write_dataset

    summary = write_dataset(folders, Period(**_period(window, since, until)), output)
    show(as_json, summary, f"Wrote {output}:\n{figures(summary)}")


@experiment.command()
def start(
    version: int,
    by: Annotated[str, typer.Option(help="The context feature whose values are divided, such as user_id.")],
    share: Annotated[float, typer.Option(help="The share of them that get this version.")] = 0.1,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Send a stable share of users to a version."""
    from widerank import releases
    from widerank_core.store.store import Store

    started = releases.start_experiment(Store(store), version, share, by)
    text = f"Experiment {started.number}: {share * 100:g}% of {by} values get version {version}."
    show(as_json, started.model_dump(), text)


@experiment.command()
def stop(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """Send everyone to the live version again."""
    from widerank import releases
    from widerank_core.store.store import Store

    stopped = releases.stop_experiment(Store(store))
    show(as_json, stopped.model_dump(), f"Experiment {stopped.number} is stopped.")


@experiment.command()
def report(
    folders: LogDirs,
    number: Annotated[
        int | None, typer.Option("--experiment", help="Default: the latest in the logs.")
    ] = None,
    window: WindowOption = "30m",
    since: SinceOption = None,
    until: UntilOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Compare the arms of an experiment."""
    from widerank_core.events.join import Period
    from widerank_training.feedback.experiments import experiment_report

    result = experiment_report(folders, Period(**_period(window, since, until)), number)
    show(as_json, result, _in_words(result))


def _in_words(result: dict[str, Any]) -> str:
    names = ("users", "impressions", "clicks", "click_rate", "calibration")
    rows = [
        (name, ", ".join(map(str, arm["versions"])), *(arm[key] for key in names))
        for name, arm in result["arms"].items()
    ]
    lines = [f"Experiment {result['experiment']}", table([("arm", "versions", *names), *rows])]
    if result["lift_interval"]:
        low, high = result["lift_interval"]
        verdict = "significant" if result["significant"] else "not significant"
        lines.append(
            f"Lift in click rate: {result['lift']:+.1%} (95% interval {low:+.1%} to {high:+.1%}), {verdict}."
        )
    else:
        lines.append("Too few users have clicked to tell the arms apart.")
    if result["open_rankings"]:
        lines.append(f"{result['open_rankings']:,} rankings can still get clicks.")
    if result["rankings_without_shown_items"]:
        lines.append(
            f"{result['rankings_without_shown_items']:,} rankings have no top_k and no view, and are left "
            "out."
        )
    return "\n".join(lines)
