"""From a log to a model, and a model's scores for files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
)
from widerank_core.errors import WiderankError

if TYPE_CHECKING:
    from widerank_core.inference.loaded_version import LoadedVersion
    from widerank_core.live.replay import Replay
    from widerank_core.spec.schema import Spec

commands = typer.Typer()

Files = Annotated[list[str], typer.Argument(metavar="FILE...", help="Files, folders or globs.")]
VersionOption = Annotated[int | None, typer.Option("--version", help="Default: the live version.")]


@commands.command()
def init(
    files: Files,
    label: Annotated[str, typer.Option(help="The column that says whether a row was clicked.")],
    output: OutputOption = Path("spec.yaml"),
    overrides: SetOption = None,
    live: Annotated[bool, typer.Option("--live", help="Add a history and counters.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Draft a spec from a log."""
    from widerank_training.schema.draft import write_draft
    from widerank_training.schema.live import suits_live_features

    if output.exists() and output.stat().st_size and not force:
        raise WiderankError(f"{output} exists; pass --force to replace it")
    draft = write_draft(files, label, overrides or (), output, live)
    result = {"spec": str(output), "context": list(draft.context), "item": list(draft.item)}
    lines = [f"Left out {name}: it {why}" for name, why in draft.left_out.items()]
    if suits_live_features(draft) and not live:
        lines.append("The log has a time, a user and an item, so --live can add a history and counters.")
    lines.append(f"Wrote {output} with {len(draft.context)} context and {len(draft.item)} item features.")
    show(
        as_json, result | {"left_out": draft.left_out}, "\n".join([*lines, f"Next: widerank train {output}"])
    )


@commands.command()
def train(
    spec: Annotated[Path, typer.Argument(help="The spec's YAML file.")],
    data: Annotated[
        list[str] | None, typer.Option("--train", metavar="FILE", help="Replaces data.train.")
    ] = None,
    overrides: SetOption = None,
    warm_start: Annotated[bool, typer.Option("--warm-start", help="Continue from the live version.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last checkpoint.")] = False,
    no_promote: NoPromoteOption = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Train, export, check, publish and promote a version."""
    from widerank import api

    outcome = api.train(
        spec,
        store,
        data=data or (),
        overrides=overrides or (),
        warm_start=warm_start,
        resume=resume,
        promote=not no_promote,
    )
    show_outcome(as_json, outcome)


@commands.command()
def export(
    version: Annotated[
        int | None, typer.Option(help="Default: the run whose export failed, or else the live version.")
    ] = None,
    overrides: SetOption = None,
    no_promote: NoPromoteOption = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Make a new version from a trained one, with no retraining."""
    from widerank.api import require_train_extra
    from widerank_core.store.store import Store

    require_train_extra()
    from widerank import pipeline

    show_outcome(
        as_json,
        pipeline.export(Store(store), version, overrides or (), "never" if no_promote else "if it passes"),
    )


@commands.command()
def evaluate(
    files: Files,
    version: VersionOption = None,
    overrides: SetOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Measure a version on labelled files."""
    from widerank_training.dataset.unfamiliar import UnfamiliarValues
    from widerank_training.evaluation.evaluate import Evaluator, evaluate

    with _opened(store, version, overrides, files) as (loaded, spec, paths, replay):
        model = Evaluator(loaded.model.logits, loaded.manifest.position_logits)
        metrics = evaluate(paths, spec, model, UnfamiliarValues(loaded.bundle, spec), replay)
    show(as_json, {"version": loaded.version} | metrics, f"Version {loaded.version}:\n{figures(metrics)}")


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
    from widerank_training.dataset.unfamiliar import UnfamiliarValues
    from widerank_training.evaluation.predict import predict

    with _opened(store, version, overrides, files) as (loaded, spec, paths, replay):
        rows = predict(
            paths, spec, loaded.model.logits, output, UnfamiliarValues(loaded.bundle, spec), replay
        )
    result = {"version": loaded.version, "rows": rows, "output": str(output)}
    show(as_json, result, f"Wrote {rows:,} rows to {output}, scored by version {loaded.version}.")


@contextmanager
def _opened(
    store: Path, version: int | None, overrides: list[str] | None, files: list[str]
) -> Iterator[tuple["LoadedVersion", "Spec", list[Path], "Replay"]]:
    from widerank_core.files import scratch_folder
    from widerank_core.inference.scorer import Scorer
    from widerank_core.io.paths import find_files
    from widerank_core.live.replay import Replay
    from widerank_core.sources.catalog import TABLE_KINDS
    from widerank_core.spec.overrides import with_reading_overrides
    from widerank_core.store.store import Store

    loaded, paths = Scorer.load(store, version, with_catalog=False).loaded, find_files(files)
    # A thin log is joined to the tables that the store serves.
    joined = [
        f"data.{kind}={table.items_file.absolute()}"
        for kind in TABLE_KINDS
        if getattr(loaded.spec.data, kind) and (table := Store(store).table(kind))
    ]
    spec = with_reading_overrides(loaded.spec, [*joined, *(overrides or ())])
    with scratch_folder() as folder:
        yield loaded, spec, paths, Replay(spec, paths, loaded.live_state, folder / "replay")
