"""The options that commands share, and how they print their results."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

MISTAKE, REFUSED = 2, 3
DEFAULT_STORE = Path("models")

StoreOption = Annotated[Path, typer.Option("--store", envvar="WIDERANK_STORE", help="The model store.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
OutputOption = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the spec.")
]


def show(as_json: bool, value: Any, text: str) -> None:
    print(json.dumps(value) if as_json else text)


def figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def table(rows: Sequence[Sequence[object]]) -> str:
    """Plain columns that are never wrapped, so that the output also suits grep."""
    from rich.console import Console
    from rich.table import Table

    grid, console = (
        Table.grid(padding=(0, 2)),
        Console(width=10_000, markup=False, emoji=False, color_system=None),
    )
    for row in rows:
        grid.add_row(*map(figure, row))
    return "\n".join(
        "".join(part.text for part in line).rstrip() for line in console.render_lines(grid, pad=False)
    )


def figures(values: Mapping[str, object]) -> str:
    return table([("", name, value) for name, value in values.items()])
