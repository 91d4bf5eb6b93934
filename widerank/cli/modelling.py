"""From a log to a model, and a model's scores for files."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from widerank.cli.common import (
    DEFAULT_STORE,
    REFUSED,
    JsonOption,
    OutputOption,
    SetOption,
    StoreOption,
    figures,
    show,
)
from widerank_core.errors import WiderankError

commands = typer.Typer()

Files = Annotated[list[str], typer.Argument(metavar="FILE...", help="Files, folders or globs.")]
VersionOption = Annotated[int | None, typer.Option("--version", help="Default: the live version.")]


@commands.command()
def init(
    files: Files,
    label: Annotated[str, typer.Option(help="The column that says whether a row was clicked.")],
    output: OutputOption = Path("spec.yaml"),
    overrides: SetOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Draft a spec from a log."""
    from widerank_training.drafting.draft import write_draft

    if output.exists() and output.stat().st_size and not force:
        raise WiderankError(f"{output} exists; pass --force to replace it")
    draft = write_draft(files, label, overrides or (), output)
    result = {"spec": str(output), "context": list(draft.context), "item": list(draft.item)}
    lines = [f"Left out {name}: it {why}" for name, why in draft.left_out.items()]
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
    no_promote: Annotated[bool, typer.Option("--no-promote", help="Stop after publishing.")] = False,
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
    lines = ["This worker's part is done; the chief publishes."]
    if outcome.version:
        lines = ["On held-out rows:", figures(outcome.metrics)]
        if outcome.gate:
            lines += ["On those that are new to the live version too:", figures(outcome.gate)]
        state = (
            "is live"
            if outcome.promoted
            else f"is not live; `widerank promote {outcome.version}` makes it so"
        )
        lines += [f"Report: {outcome.report}", f"Version {outcome.version} {state}."]
    show(as_json, asdict(outcome), "\n".join(lines))
    if outcome.refusals:
        raise typer.Exit(REFUSED)


@commands.command()
def evaluate(
    files: Files,
    version: VersionOption = None,
    overrides: SetOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Measure a version on labelled files."""
    from widerank_core.spec_file import for_other_files
    from widerank_service.scoring.scorer import Scorer
    from widerank_training.judging import scored
    from widerank_training.logs.paths import find_files

    scorer = Scorer.load(store, version, with_catalog=False)
    model = scored.Judged(scorer.logits, scorer.model.manifest.position_logits)
    metrics = scored.evaluate(find_files(files), for_other_files(scorer.model.spec, overrides or ()), model)
    show(as_json, {"version": scorer.version} | metrics, f"Version {scorer.version}:\n{figures(metrics)}")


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
    from widerank_core.spec_file import for_other_files
    from widerank_service.scoring.scorer import Scorer
    from widerank_training import predicting
    from widerank_training.logs.paths import find_files

    scorer = Scorer.load(store, version, with_catalog=False)
    spec = for_other_files(scorer.model.spec, overrides or ())
    rows = predicting.predict(find_files(files), spec, scorer.logits, output)
    result = {"version": scorer.version, "rows": rows, "output": str(output)}
    show(as_json, result, f"Wrote {rows:,} rows to {output}, scored by version {scorer.version}.")
