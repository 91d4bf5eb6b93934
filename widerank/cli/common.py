"""The options that commands share, and how they print their results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from widerank.outcome import Outcome

MISTAKE, REFUSED = 2, 3
DEFAULT_STORE = "models"

StoreOption = Annotated[
    str,
    typer.Option("--store", envvar="WIDERANK_STORE", help="The model store: a folder, or a bucket's URL."),
]
Files = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="Files, folders or globs, also in a bucket.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
OutputOption = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
NoPromoteOption = Annotated[bool, typer.Option("--no-promote", help="Stop after publishing.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the spec.")
]


def show(as_json: bool, value: Any, text: str) -> None:
    print(json.dumps(value) if as_json else text)


def show_outcome(as_json: bool, outcome: Outcome, **more: Any) -> None:
    """Ends the command with status 3 if the gate refused the version."""
    lines = ["This worker's part is done; the chief publishes."]
    if outcome.version:
        lines = ["On test rows:", figures(outcome.metrics)]
        if outcome.gate:
            lines += ["On those that are new to the live version too:", figures(outcome.gate)]
        state = (
            "is live"
            if outcome.promoted
            else f"is not live; `widerank promote {outcome.version}` makes it so"
        )
        lines += [f"Report: {outcome.report}", f"Version {outcome.version} {state}."]
    show(as_json, asdict(outcome) | more, "\n".join(lines))
    if outcome.refusals:
        raise typer.Exit(REFUSED)


def figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def table(rows: Sequence[Sequence[object]]) -> str:
    """Plain columns that are never wrapped, so that the output also suits grep."""
    cells = [list(map(figure, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def figures(values: Mapping[str, object]) -> str:
    text = table([("", name, value) for name, value in values.items() if name != "loss_uses_position"])
    if values.get("loss_uses_position"):
        text += "\nLog loss and calibration allow for the logged position. The ranking metrics do not."
    return text
