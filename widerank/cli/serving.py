"""Running the service, with a user's model or the demo's."""

from pathlib import Path
from typing import Annotated

import typer

from widerank.cli.common import DEFAULT_STORE, JsonOption, StoreOption, show
from widerank_core.errors import WiderankError

commands = typer.Typer()

_DEMO_FOLDER = Path("widerank-demo")
_DEMO_ROWS = 120_000

RowsOption = Annotated[int, typer.Option(min=100, max=10_000_000, help="Impressions to simulate.")]


@commands.command()
def serve(
    context: typer.Context,
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: 8000.")] = None,
    workers: Annotated[int | None, typer.Option(help="Default: one for every two CPUs.")] = None,
    threads: Annotated[
        int | None, typer.Option(help="For a large request. Default: CPUs per worker.")
    ] = None,
    redis_url: Annotated[str | None, typer.Option(help="Hold the vocabularies in this Redis.")] = None,
    redis_timeout_ms: Annotated[float | None, typer.Option(help="Default: 40.")] = None,
    redis_lease_seconds: Annotated[
        float | None, typer.Option(help="Until unused tables go. Default: 15.")
    ] = None,
    api_key: Annotated[str | None, typer.Option(help="Demand this bearer key.")] = None,
    api_key_file: Annotated[Path | None, typer.Option(help="Read the key here, or generate it.")] = None,
    no_auth: Annotated[
        bool | None, typer.Option("--no-auth", help="Allow any address without a key.")
    ] = None,
    log_dir: Annotated[Path | None, typer.Option(help="Log impressions and feedback here.")] = None,
    shuffle_share: Annotated[float | None, typer.Option(help="The share of rankings to shuffle.")] = None,
    item_cache_mb: Annotated[float | None, typer.Option(help="Per worker and version. Default: 256.")] = None,
    vocabulary_cache_entries: Annotated[
        int | None, typer.Option(help="Per worker. Default: 1048576.")
    ] = None,
    max_queue_ms: Annotated[
        float | None, typer.Option(help="Shed load past this wait. Default: 200.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Serve the store's live version. Each flag is also the variable WIDERANK_<FLAG>."""
    from pydantic import ValidationError

    from widerank_service import server
    from widerank_service.settings import Settings

    try:
        settings = Settings(**{name: value for name, value in context.params.items() if value is not None})
    except ValidationError as error:
        name, rule = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"].removeprefix("Input ")
        raise WiderankError(f"--{name.replace('_', '-')} (WIDERANK_{name.upper()}) {rule}") from None
    server.serve(settings)


@commands.command()
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after the first request.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    rows: RowsOption = _DEMO_ROWS,
    store: Annotated[Path, typer.Option(help="The demo's own store.")] = _DEMO_FOLDER / "models",
) -> None:
    """Simulate a shop's log, train, serve, and send one request."""
    from widerank.demo import run_demo
    from widerank_core.store import Store

    run_demo(_DEMO_FOLDER, Store(store), rows, port, once)


@commands.command()
def simulate(
    folder: Annotated[Path, typer.Argument(help="Takes clicks.csv, items.csv and shop.yaml.")] = _DEMO_FOLDER,
    rows: RowsOption = _DEMO_ROWS,
    seed: Annotated[int, typer.Option(min=0, help="Each seed is another shop.")] = 0,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write the demo's simulated click log, catalog and spec."""
    from widerank.shop import write_shop

    spec = write_shop(folder, rows, seed)
    show(
        as_json,
        {"spec": str(spec), "rows": rows},
        f"Wrote {rows:,} simulated impressions; their spec is {spec}.",
    )
