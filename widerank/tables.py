"""`items` and `users`: replacing a store's table, or changing some of its rows."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from widerank.releases import dry_run, remove_old_snapshots
from widerank_core.errors import DamagedStore, Refused, WiderankError
from widerank_core.files import move_into_place
from widerank_core.io.formats import as_table
from widerank_core.limits import MAX_CHANGED_ROWS
from widerank_core.progress import say
from widerank_core.sources.catalog import ITEMS, TABLE_KINDS, Catalog, TableKind, table_features
from widerank_core.sources.catalog_writer import read_changes, write_snapshot
from widerank_core.sources.changes import ChangedRows, append_changes
from widerank_core.sources.tables import TableFiles
from widerank_core.spec.overrides import with_reading_overrides
from widerank_core.spec.schema import Spec
from widerank_core.storage.locations import local_file
from widerank_core.store.snapshots import upload_snapshot
from widerank_core.store.state import StoreState
from widerank_core.store.store import Changes, Store
from widerank_training.dataset.checks.unfamiliar import UnfamiliarValues

_STATE_KEYS = {"items": "catalog", "users": "users"}


def _reading(store: Store, overrides: Sequence[str]) -> tuple[Spec, UnfamiliarValues]:
    first, *_ = store.state().serving or store.versions()[-1:] or [store.live_version()]
    bundle = store.bundle(first)
    spec = bundle.manifest.spec
    spec = with_reading_overrides(spec.model_copy(update={"data": as_table(spec.data)}), overrides)
    return spec, UnfamiliarValues(bundle, spec)


def replace_table(
    store: Store, kind: TableKind, path: Path, overrides: Sequence[str] = (), force: bool = False
) -> int:
    """Returns the number of rows. The file must suit every version that serves."""
    key = _STATE_KEYS[kind]
    before: list[StoreState] = []  # The state at each try.
    snapshot = Catalog(store.catalogs / uuid.uuid4().hex)

    def replace(state: StoreState) -> Changes:
        if not force and rows < (known := _rows(store, kind)) / 2:
            raise WiderankError(
                f"{path} has {rows:,} {kind}, under half of the {known:,} so far. To replace them all, "
                "pass --force; to change only these, --upsert"
            )
        if not before:
            store.catalogs.mkdir(exist_ok=True)
            move_into_place(folder, snapshot.folder)
        before.append(state)
        try:
            for version in state.serving:
                dry_run(
                    store, version, TableFiles(snapshot) if kind == "items" else TableFiles(users=snapshot)
                )
        except Refused as error:
            store.remove(snapshot.folder, ITEMS)
            raise WiderankError(f"with {path}, {error}") from None
        upload_snapshot(store.storage, snapshot)
        return {key: snapshot.folder.name, f"previous_{key}": getattr(state, key)}

    with store.draft() as folder:
        spec, watch = _reading(store, overrides)
        rows = write_snapshot(path, spec, kind, Catalog(folder), watch.add_batch)
        watch.warn_of_table(table_features(spec, kind)[0])
        store.change(replace)
    remove_old_snapshots(store, getattr(before[-1], f"previous_{key}"))
    if replaced := getattr(store.table_files(before[-1]), kind):
        file = store.storage.name_of(replaced.items_file)
        say(f"To undo this: widerank {kind} {file} --store {store.location} --force")
    return rows


def upsert_rows(store: Store, kind: TableKind, path: Path, overrides: Sequence[str] = ()) -> int:
    """Returns the number of rows. Where there is no table yet, the file becomes it."""
    if not getattr(store.state(), _STATE_KEYS[kind]):
        return replace_table(store, kind, path, overrides)
    spec, watch = _reading(store, overrides)
    changes = list(islice(read_changes(path, spec, kind, watch.add_batch), MAX_CHANGED_ROWS + 1))
    if not 0 < len(changes) <= MAX_CHANGED_ROWS:
        raise WiderankError(
            f"{path} must have from 1 to {MAX_CHANGED_ROWS:,} rows for --upsert; for more, replace the table"
        )
    watch.warn(spared=[table_features(spec, kind)[0]])
    with store.locked():
        file = store.tables(store.state()).stored_changes(kind)
        assert file
        if not ChangedRows("", {}, [file]).has_room_for([change.id for change in changes]):
            raise WiderankError(f"over {MAX_CHANGED_ROWS:,} {kind} would have changed; replace the table")
        append_changes(store.storage, file, changes)
    return len(changes)


def start_tables(store: Store, spec: Spec) -> None:
    """A store with no such table yet starts with the spec's."""
    for kind in TABLE_KINDS:
        if (name := getattr(spec.data, kind)) and not getattr(store.state(), _STATE_KEYS[kind]):
            try:
                rows = replace_table(store, kind, local_file(name))
                say(f"The store's table of {kind} starts with the {rows:,} rows of {name}")
            except (WiderankError, FileNotFoundError) as error:
                say(f"Warning: the store still has no table of {kind}: {error}")


def _rows(store: Store, kind: TableKind) -> int:
    """A damaged table counts as empty, since a new one is the remedy."""
    with suppress(DamagedStore):
        return snapshot.record().items if (snapshot := store.table(kind)) else 0
    return 0
