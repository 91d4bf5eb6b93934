"""Changing what a store serves: promotion, rollback, experiments, and pruning."""

import re
import time

from widerank.days import keep_pending_days
from widerank_core.errors import Refused, WiderankError, shown, suggestion
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.progress import say
from widerank_core.ranking.scorer import Scorer
from widerank_core.sources.catalog import ITEMS, TABLE_KINDS
from widerank_core.sources.catalog_writer import add_columns
from widerank_core.sources.tables import TableFiles
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import MANIFEST
from widerank_core.store.snapshots import upload_snapshot
from widerank_core.store.state import Experiment, StoreState
from widerank_core.store.store import FIRST_UPLOAD, Changes, Store

_UPLOAD_SECONDS = 86_400  # For so long, what a bucket's state does not name may be another writer's upload.


def dry_run(store: Store, version: int, tables: TableFiles) -> None:
    """Load a version as a worker would, and demand its probes' scores. The caller holds the store's lock."""
    store.require(version)
    try:
        bundle = store.bundle(version)
        prepare_tables(store, tables, bundle.manifest.spec)
        Scorer(LoadedVersion(bundle, version), tables).replay_probes()
    except WiderankError as error:
        raise Refused(f"version {version} cannot serve: {error}") from None


def prepare_tables(store: Store, tables: TableFiles, spec: Spec) -> None:
    for kind in TABLE_KINDS:
        if snapshot := getattr(tables, kind):
            add_columns(snapshot, spec, kind)
            upload_snapshot(store.storage, snapshot)


def making_live(store: Store, state: StoreState, version: int, history: tuple[int, ...]) -> Changes:
    """For `Store.change`. `history` is what rollback will go back through."""
    dry_run(store, version, store.tables(state))
    experiment = state.experiment
    if experiment and experiment.version == version and version != state.live:
        say(f"Experiment {experiment.number} ends, as its version now serves everyone")
        experiment = None
    return {
        "history": (*(earlier for earlier in history if earlier != version), version),
        "experiment": experiment,
    }


def promote(store: Store, version: int) -> None:
    store.change(lambda state: making_live(store, state, version, state.history))
    keep_pending_days(store)


def rollback(store: Store) -> int:
    def go_back(state: StoreState) -> Changes:
        live, versions = store.live_version(), store.versions()
        if not (earlier := tuple(version for version in state.history[:-1] if version in versions)):
            raise WiderankError(f"no version that was live before version {live} is left to roll back to")
        return making_live(store, state, earlier[-1], earlier)

    return store.change(go_back).history[-1]


def prune(store: Store, keep: int) -> list[int]:
    """Keep the newest versions, rollback's target, and all that the store names or a process has loaded.

    The state marks them first, so that no other writer makes one live while its files go.
    """

    def mark(state: StoreState) -> Changes:
        versions = store.versions()
        spared = {*versions[::-1][:keep], *state.needed}
        unfinished = [
            v
            for v in store.numbered_folders()
            if v not in versions
            and store.storage.exists(store.root / str(v) / FIRST_UPLOAD)
            and _is_settled(store, str(v))
        ]
        marked = {*state.pruned, *unfinished, *versions} - spared
        return {"pruned": tuple(sorted(marked))} if marked else {}

    def unmark(state: StoreState) -> Changes:
        return {
            "pruned": tuple(version for version in state.pruned if version not in marked),
            "history": tuple(version for version in state.history if version not in removed),
        }

    marked = store.change(mark).pruned
    removed = [version for version in marked if store.remove(store.root / str(version), MANIFEST)]
    if marked:
        store.change(unmark)
    remove_old_snapshots(store)
    return removed


def remove_old_snapshots(store: Store, dropped: str | None = None) -> None:
    """`dropped` is one that the state has just stopped naming."""
    with store.locked():
        folders, named = store.storage.folders(store.catalogs), store.state().snapshots
        for folder in folders:
            is_unused = re.fullmatch("[0-9a-f]{32}", folder.name) and folder.name not in named
            if is_unused and (folder.name == dropped or _is_settled(store, f"catalogs/{folder.name}")):
                store.remove(folder, ITEMS)


def _is_settled(store: Store, folder: str) -> bool:
    """Whether no writer can still be at work on it. In a folder, the lock says so."""
    written = (when for _, when in store.storage.files(store.root / folder))
    return not store.storage.is_remote or max(written, default=0) < time.time() - _UPLOAD_SECONDS


def start_experiment(store: Store, version: int, share: float, by: str) -> Experiment:
    if not 0 < share < 1:
        raise WiderankError(f"--share must be between 0 and 1, such as 0.1; got {share:g}")

    def start(state: StoreState) -> Changes:
        if state.experiment:
            raise WiderankError(
                f"experiment {state.experiment.number} is running; run `widerank experiment stop`"
            )
        specs = [store.manifest(number).spec for number in (store.live_version(), version)]
        units = [name for spec in specs for name, feature in spec.context.items() if feature.is_id]
        if by not in units:
            raise WiderankError(
                f"--by {shown(by)} is no context feature of type category.{suggestion(by, units)}"
            )
        dry_run(store, version, store.tables(state))
        experiment = Experiment(number=state.last_experiment + 1, version=version, share=share, by=by)
        return {"experiment": experiment, "last_experiment": experiment.number}

    started = store.change(start).experiment
    assert started
    return started


def stop_experiment(store: Store) -> Experiment:
    running = []

    def stop(state: StoreState) -> Changes:
        if not state.experiment:
            raise WiderankError("no experiment is running")
        running.append(state.experiment)
        return {"experiment": None}

    store.change(stop)
    return running[-1]
