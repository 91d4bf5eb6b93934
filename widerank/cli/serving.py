"""Running the service, with a user's model or the demo's."""

import inspect
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from widerank.cli.common import DEFAULT_STORE, JsonOption, StoreOption, show
from widerank_core.errors import WiderankError
from widerank_service.runtime.settings import ServerSettings

commands = typer.Typer()

_DEMO_FOLDER = Path("widerank-demo")
_DEMO_ROWS = 120_000

RowsOption = Annotated[int, typer.Option(min=100, max=10_000_000, help="Impressions to simulate.")]


def _flag(name: str) -> inspect.Parameter:
    """Values arrive as text, and the settings check them."""
    field = ServerSettings.model_fields[name]
    default = "" if not field.default else f" Default: {field.default}."
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        envvar=f"WIDERANK_{name.upper()}",
        help=f"{field.description}{default}",
        metavar="VALUE",
    )
    kinds: dict[object, Any] = {bool: bool, tuple[str, ...]: list[str]}
    annotation = Annotated[kinds.get(field.annotation, str) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def serve(**flags: Any) -> None:
    """Serve the store's live version. Each flag is also the variable WIDERANK_<FLAG>."""
    from widerank_service.runtime import server

    # Kubernetes sets this variable for a Service named widerank.
    if str(flags["port"]).startswith("tcp://") and flags["port"] == os.environ.get("WIDERANK_PORT"):
        flags["port"] = None
    try:
        settings = ServerSettings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        name, rule = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"].removeprefix("Input ")
        raise WiderankError(f"--{name.replace('_', '-')} (WIDERANK_{name.upper()}) {rule}") from None
    server.serve(settings)


serve.__signature__ = inspect.Signature(list(map(_flag, ServerSettings.model_fields)))  # type: ignore[attr-defined]
commands.command()(serve)


@commands.command()
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after those requests.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    rows: RowsOption = _DEMO_ROWS,
    store: Annotated[str, typer.Option(help="The demo's own store.")] = f"{_DEMO_FOLDER}/models",
) -> None:
    """Simulate a shop's log, train, serve, and show a click changing the next ranking."""
    from widerank.demo import run_demo
    from widerank_core.store.store import Store

    run_demo(_DEMO_FOLDER, Store(store), rows, port, once)


@commands.command()
def simulate(
    folder: Annotated[Path, typer.Argument(help="Takes the files.")] = _DEMO_FOLDER,
    rows: RowsOption = _DEMO_ROWS,
    seed: Annotated[int, typer.Option(min=0, help="Each seed is another shop.")] = 0,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write the demo's simulated click log, tables and specs."""
    from widerank.shop import write_shop

    spec = write_shop(folder, rows, seed)
    show(
        as_json,
        {"spec": str(spec), "rows": rows},
        f"Wrote {rows:,} simulated impressions; their spec is {spec}.",
    )
