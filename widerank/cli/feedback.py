"""From served rankings and clicks to training rows and A/B tests."""

import math
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from widerank.cli.common import (
    DEFAULT_STORE,
    JsonOption,
    NoPromoteOption,
    OutputOption,
    SetOption,
    StoreOption,
    figures,
    show,
    show_outcome,
    table,
)
from widerank.outcome import Outcome
from widerank_core.errors import BadValue, WiderankError, shown
from widerank_core.events import Views
from widerank_core.sections import SpecProblem, as_seconds

if TYPE_CHECKING:
    from widerank_core.events.join import Period

commands = typer.Typer()
experiment = typer.Typer(help="A/B tests.", no_args_is_help=True)
commands.add_typer(experiment, name="experiment")

LogDirs = Annotated[list[str], typer.Argument(metavar="LOG_DIR...", help="What `serve --log-dir` wrote.")]
WindowOption = Annotated[
    str, typer.Option(help="How long after a ranking its feedback counts: 90s, 30m, 2h, 1d.")
]
SinceOption = Annotated[str | None, typer.Option(metavar="T", help="Rankings from this time on, in UTC.")]
UntilOption = Annotated[str | None, typer.Option(metavar="T", help="Rankings before this time.")]
EventOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="One of the spec's events, in place of click.")
]
ViewsOption = Annotated[Views, typer.Option(help="Whether only rankings with a view were shown.")]
AllStoresOption = Annotated[bool, typer.Option("--all-stores", help="Take other stores' rankings too.")]


def _seconds(flag: str, text: str) -> float:
    with suppress(SpecProblem):
        if text.strip()[-1:].isalpha():  # Without a unit, 30 could as well mean minutes.
            return cast(float, as_seconds(text))
    raise WiderankError(f"{flag} {shown(text)} is not a duration such as 90s, 30m, 2h or 1d")


def _moment(flag: str, text: str | None, default: float) -> float:
    from widerank_core.features.kinds.time import epoch_seconds

    with suppress(BadValue):
        if not text or (seconds := epoch_seconds(text)) > 0:
            return seconds if text else default
    raise WiderankError(f"{flag} {shown(text)} is not a time such as 2026-03-01 or 2026-03-01T06:00Z")


def _period(window: str, since: str | None, until: str | None, views: Views, store: str | None) -> "Period":
    """Without a `store`, it takes every store's rankings."""
    from widerank_core.events.join import Period
    from widerank_core.store.store import Store

    start, end = _moment("--since", since, -math.inf), _moment("--until", until, math.inf)
    if start > end:
        raise WiderankError("--since is later than --until")
    return Period(_seconds("--window", window), start, end, views, Store(store).state().id if store else "")


@commands.command()
def dataset(
    folders: LogDirs,
    output: OutputOption,
    window: WindowOption = "30m",
    since: SinceOption = None,
    until: UntilOption = None,
    event: EventOption = None,
    views: ViewsOption = "auto",
    all_stores: AllStoresOption = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Join logged impressions and clicks into training rows, as .parquet."""
    from widerank_training.feedback.dataset import write_dataset

    period = _period(window, since, until, views, None if all_stores else store)
    summary = write_dataset(folders, period, output, event)
    show(as_json, summary, f"Wrote {output}:\n{figures(summary)}")


@commands.command()
def daily(
    spec: Annotated[Path, typer.Argument(help="The spec's YAML file.")],
    log_dirs: Annotated[
        list[str], typer.Option("--log-dir", envvar="WIDERANK_LOG_DIR", help="What `serve` wrote.")
    ],
    window: WindowOption = "30m",
    since: Annotated[
        str | None, typer.Option(metavar="T", help="Skip the rankings before this time.")
    ] = None,
    event: EventOption = None,
    views: ViewsOption = "auto",
    all_stores: AllStoresOption = False,
    days_dir: Annotated[str, typer.Option(help="Keeps the rows of each version that went live.")] = "days",
    keep_logs: Annotated[
        str | None, typer.Option(help="Remove trained logs older than this, such as 30d.")
    ] = None,
    data: Annotated[
        list[str] | None, typer.Option("--train", metavar="FILE", help="Train on this too.")
    ] = None,
    overrides: SetOption = None,
    no_promote: NoPromoteOption = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Warm-start on the rankings that the live version lacks, and promote the result if it passes."""
    from widerank.api import require_train_extra
    from widerank.daily import DailyJob
    from widerank.days import DaysFolder
    from widerank_core.events.retention import SHORTEST_RETENTION_SECONDS
    from widerank_core.spec.loading import load_spec
    from widerank_core.spec.overrides import with_training_files
    from widerank_core.storage.locations import open_storage
    from widerank_core.store.store import Store

    require_train_extra()
    keep = _seconds("--keep-logs", keep_logs) if keep_logs else None
    if keep is not None and keep < SHORTEST_RETENTION_SECONDS:
        raise WiderankError("--keep-logs must be at least 1h: a service may still write to a younger file")
    loaded = with_training_files(load_spec(spec, overrides or ()), data or ())
    period = _period(window, since, None, views, None if all_stores else store)
    outcome, counts = DailyJob(
        loaded,
        Store(store),
        log_dirs,
        DaysFolder(open_storage(days_dir)),
        period,
        event,
        keep,
        not no_promote,
    ).run()
    if outcome:
        show_outcome(as_json, outcome, **counts)
    else:
        show(as_json, asdict(Outcome(version=None, promoted=False)) | counts, "There is nothing to train on.")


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
    event: EventOption = None,
    views: ViewsOption = "auto",
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Compare the arms of an experiment."""
    from widerank_training.feedback.experiments import experiment_report

    result = experiment_report(folders, _period(window, since, until, views, store), number, event)
    show(as_json, result, _in_words(result))


def _in_words(result: dict[str, Any]) -> str:
    names = [name for name in result["arms"]["control"] if name != "versions"]
    rows = [
        (name, ", ".join(map(str, arm["versions"])), *(arm[key] for key in names))
        for name, arm in result["arms"].items()
    ]
    lines = [f"Experiment {result['experiment']}", table([("arm", "versions", *names), *rows])]
    event = result.get("event")
    for prefix, measure in (
        {"": f"{event} rate", "value_": "value per user"} if event else {"": "click rate"}
    ).items():
        if interval := result[f"{prefix}lift_interval"]:
            verdict = "significant" if result[f"{prefix}significant"] else "not significant"
            lines.append(
                f"Lift in {measure}: {result[f'{prefix}lift']:+.1%} (95% interval {interval[0]:+.1%} to "
                f"{interval[1]:+.1%}), {verdict}."
            )
        else:
            lines.append(f"Too few users to tell the arms apart by {measure}.")
    if result["open_rankings"]:
        lines.append(f"{result['open_rankings']:,} rankings can still get clicks.")
    if unshown := result["rankings_without_shown_items"]:
        lines.append(f"{unshown:,} rankings show no sign of having been shown, and are left out.")
    return "\n".join(lines)
