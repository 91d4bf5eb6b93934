"""From a log to a model."""

from pathlib import Path
from typing import Annotated

import typer

from widerank.cli.common import (
    DEFAULT_STORE,
    Files,
    JsonOption,
    NoPromoteOption,
    OutputOption,
    SetOption,
    StoreOption,
    show,
    show_outcome,
)
from widerank.outcome import Promotion
from widerank_core.errors import WiderankError

commands = typer.Typer()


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
    from widerank_training.schema.live import lacking_for_live_features

    if output.exists() and output.stat().st_size and not force:
        raise WiderankError(f"{output} exists; pass --force to replace it")
    draft = write_draft(files, label, overrides or (), output, live)
    context, item = list(draft.features("context")), list(draft.features("item"))
    result = {"spec": str(output), "context": context, "item": item}
    lines = [f"Left out {name}: it {why}" for name, why in draft.left_out.items()]
    if not (live or lacking_for_live_features(draft)):
        lines.append("The log has a time, a user and an item, so --live can add a history and counters.")
    lines.append(f"Wrote {output} with {len(context)} context and {len(item)} item features.")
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
        pipeline.export(
            Store(store), version, overrides or (), Promotion.NEVER if no_promote else Promotion.IF_IT_PASSES
        ),
    )
