"""The store: its catalog, its versions, and which of them is live."""

from typing import Annotated, Literal

import typer

from widerank.cli.common import DEFAULT_STORE, JsonOption, SetOption, StoreOption, show, table

commands = typer.Typer()


def _table_command(kind: Literal["items", "users"], summary: str) -> None:
    @commands.command(kind, help=summary)
    def command(
        file: Annotated[str, typer.Argument(help="One row per id.")],
        overrides: SetOption = None,
        upsert: Annotated[
            bool, typer.Option("--upsert", help="Change only the file's rows and columns.")
        ] = False,
        force: Annotated[
            bool, typer.Option("--force", help="Allow a file with under half as many rows.")
        ] = False,
        store: StoreOption = DEFAULT_STORE,
        as_json: JsonOption = False,
    ) -> None:
        from widerank import tables
        from widerank_core.storage.locations import local_file
        from widerank_core.store.store import Store

        if upsert:
            count = tables.upsert_rows(Store(store), kind, local_file(file), overrides or ())
            show(as_json, {"changed": count}, f"Changed {count:,} {kind}.")
        else:
            count = tables.replace_table(Store(store), kind, local_file(file), overrides or (), force)
            show(
                as_json,
                {kind: count},
                f"The {'catalog' if kind == 'items' else 'table'} holds {count:,} {kind}.",
            )


_table_command("items", "Replace or change the item catalog, so that requests can send ids alone.")
_table_command("users", "Replace or change the users' profiles, so that requests can send a user's id alone.")


@commands.command()
def versions(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """List the store's versions, with their test metrics."""
    from widerank_core.store.listing import describe_versions
    from widerank_core.store.store import Store

    described = describe_versions(Store(store))
    names = ("auc", "log_loss", "calibration")
    rows = [
        (
            str(entry["version"]),
            entry.get("created"),
            entry.get("training_rows"),
            *(entry.get("metrics", {}).get(name) for name in names),
            f"of {entry['test_rows_of']}" if "test_rows_of" in entry else None,
            entry.get("verdict") and ("refused" if entry["verdict"]["refusals"] else "passed"),
            " ".join([entry["status"], entry.get("problem", "")]).strip(),
        )
        for entry in described
    ]
    text = table([("version", "created", "rows", *names, "test_rows", "gate", "status"), *rows])
    if len({entry.get("test_rows_of") for entry in described} - {None}) > 1:
        text += (
            "\nThese figures come from different rows, and do not compare. "
            "`widerank evaluate FILE --against VERSION` measures two versions on the same rows."
        )
    if any(entry.get("metrics", {}).get("loss_uses_position") for entry in described):
        text += "\nLog loss and calibration allow for the logged position, in versions that have one."
    show(as_json, described, text if rows else f"The store {store} has no versions.")


@commands.command()
def promote(version: int, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """Make a version live. This skips the quality check, but not the dry run."""
    from widerank import releases
    from widerank_core.store.store import Store

    releases.promote(Store(store), version)
    show(as_json, {"live": version}, f"Version {version} is live.")


@commands.command()
def rollback(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """Go back to the version that was live before."""
    from widerank import releases
    from widerank_core.store.store import Store

    version = releases.rollback(Store(store))
    show(as_json, {"live": version}, f"Version {version} is live.")


@commands.command()
def prune(
    keep: Annotated[int, typer.Option(min=0, help="How many of the newest versions to keep.")],
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Remove old versions, but none that is in use or is rollback's target."""
    from widerank import releases
    from widerank_core.store.store import Store

    removed = releases.prune(Store(store), keep)
    show(as_json, {"removed": removed}, f"Removed versions: {', '.join(map(str, removed)) or 'none'}.")
