"""A version's scores and metrics for files."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from widerank.cli.common import (
    DEFAULT_STORE,
    Files,
    JsonOption,
    OutputOption,
    SetOption,
    StoreOption,
    figures,
    show,
    table,
)

if TYPE_CHECKING:
    from widerank_training.evaluation.files import Reading

commands = typer.Typer()

VersionOption = Annotated[int | None, typer.Option("--version", help="Default: the live version.")]
_SLICE_METRICS = ("rows", "click_rate", "auc", "log_loss", "calibration", "group_auc")


@commands.command()
def evaluate(
    files: Files,
    version: VersionOption = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Also measure each of its values.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="V", help="Compare with this version, or this column of scores.")
    ] = None,
    overrides: SetOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Measure a version on labelled files."""
    from widerank_core.io.paths import find_files
    from widerank_training.evaluation.files import evaluate

    own = _reading(store, version, overrides)
    other = _reading(store, int(against), overrides) if against and against.isdecimal() else against or None
    result = {"version": own[0].version} | evaluate(find_files(files), own, by or (), other)
    show(as_json, result, _in_words(result))


def _in_words(result: dict[str, Any]) -> str:
    metrics = {name: value for name, value in result.items() if name not in ("version", "against", "slices")}
    lines = [f"Version {result['version']}:", figures(metrics)]
    if against := result.get("against"):
        title = f"version {against['version']}" if "version" in against else against["column"]
        rows = [
            ("", name, result[name], against["metrics"][name], _change(found), _verdict(name, found))
            for name, found in against["differences"].items()
        ]
        lines += [
            f"\nAgainst {title}:",
            table([("", "", "this", "that", "difference (95% interval)", ""), *rows]),
        ]
    for column in dict.fromkeys(part["column"] for part in result.get("slices", ())):
        names = [name for name in _SLICE_METRICS if name in result]
        compared = [name for name in ("auc", "log_loss") if against and name in against["differences"]]
        lines.append(f"\nBy {column}:")
        listed = [
            (
                "",
                part["value"] if part["value"].isprintable() else repr(part["value"]),
                *(part[name] for name in names),
                *(_change(part["against"]["differences"].get(name)) for name in compared),
            )
            for part in result["slices"]
            if part["column"] == column
        ]
        lines.append(table([("", "", *names, *(f"difference in {name}" for name in compared)), *listed]))
    return "\n".join(lines)


def _change(found: dict[str, Any] | None) -> str:
    interval = " ({:+.4f} to {:+.4f})".format(*found["interval"]) if found and found["interval"] else ""
    return f"{found['value']:+.4f}{interval}" if found else "-"


def _verdict(metric: str, found: dict[str, Any]) -> str:
    from widerank_core.store.bundle import Difference

    return Difference(**found).verdict(metric)


@commands.command()
def predict(
    files: Files,
    output: OutputOption,
    version: VersionOption = None,
    overrides: SetOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write the files' rows, in order, with a score column, as .csv or .parquet."""
    from widerank_core.files import scratch_folder
    from widerank_core.io.paths import find_files
    from widerank_core.live.replay import Replay
    from widerank_training.dataset.checks.unfamiliar import UnfamiliarValues
    from widerank_training.evaluation.predict import predict

    (loaded, spec), paths = _reading(store, version, overrides), find_files(files)
    with scratch_folder() as folder:
        replay = Replay(spec, paths, loaded.live_state, folder / "replay")
        rows = predict(
            paths, spec, loaded.model.logits, output, UnfamiliarValues(loaded.bundle, spec), replay
        )
    result = {"version": loaded.version, "rows": rows, "output": str(output)}
    show(as_json, result, f"Wrote {rows:,} rows to {output}, scored by version {loaded.version}.")


def _reading(store: str, version: int | None, overrides: list[str] | None) -> "Reading":
    from widerank_core.ranking.scorer import Scorer
    from widerank_core.sources.catalog import TABLE_KINDS
    from widerank_core.spec.overrides import with_reading_overrides
    from widerank_core.store.store import Store

    loaded = Scorer.load(store, version, with_catalog=False).loaded
    # A thin log is joined to the tables that the store serves.
    joined = [
        f"data.{kind}={snapshot.items_file.absolute()}"
        for kind in TABLE_KINDS
        if getattr(loaded.spec.data, kind) and (snapshot := Store(store).table(kind))
    ]
    return loaded, with_reading_overrides(loaded.spec, [*joined, *(overrides or ())])
