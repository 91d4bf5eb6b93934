"""Changing what a store serves: promotion, rollback, experiments, and pruning."""

from typing import Any

from widerank_core.errors import DamagedStore, Refused, WiderankError, shown, suggestion
from widerank_core.files import remove_unless_held
from widerank_core.inference.loaded_version import LoadedVersion
from widerank_core.inference.scorer import Scorer
from widerank_core.progress import say
from widerank_core.sources.catalog import ITEMS, TABLE_KINDS
from widerank_core.sources.catalog_writer import add_columns
from widerank_core.sources.tables import TableFiles
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import MANIFEST
from widerank_core.store.store import Experiment, Store


def dry_run(store: Store, version: int, tables: TableFiles) -> None:
    """Load a version as a worker would, and demand its probes' scores. The caller holds the store's lock."""
    store.require(version)
    try:
        bundle = store.bundle(version)
        prepare_tables(tables, bundle.manifest.spec)
        Scorer(LoadedVersion(bundle, version), tables).replay_probes()
    except WiderankError as error:
        raise Refused(f"version {version} cannot serve: {error}") from None


def prepare_tables(tables: TableFiles, spec: Spec) -> None:
    for kind in TABLE_KINDS:
        if snapshot := getattr(tables, kind):
            add_columns(snapshot, spec, kind)


def make_live(store: Store, version: int, history: tuple[int, ...]) -> None:
    """The caller holds the store's lock. `history` is what rollback will go back through."""
    state = store.state()
    dry_run(store, version, store.tables(state))
    experiment = state.experiment
    if experiment and experiment.version == version and version != state.live:
        say(f"Experiment {experiment.number} ends, as its version now serves everyone")
        experiment = None
    store.update(
        history=(*(earlier for earlier in history if earlier != version), version), experiment=experiment
    )


def promote(store: Store, version: int) -> None:
    with store.locked():
        make_live(store, version, store.state().history)


def rollback(store: Store) -> int:
    with store.locked():
        live = store.live_version()
        earlier = tuple(version for version in store.state().history[:-1] if version in store.versions())
        if not earlier:
            raise WiderankError(f"no version that was live before version {live} is left to roll back to")
        make_live(store, earlier[-1], earlier)
        return earlier[-1]


def describe_versions(store: Store) -> list[dict[str, Any]]:
    state, described = store.state(), []
    for version in store.versions():
        entry: dict[str, Any] = {"version": version, "live": version == state.live}
        roles = {
            "live": state.history[-1:],
            "on trial": state.serving[1:],
            "rollback target": state.history[-2:-1],
        }
        entry["status"] = ", ".join(role for role, holders in roles.items() if version in holders)
        try:
            manifest = store.bundle(version).manifest
            entry |= {"created": manifest.created, "training_rows": manifest.training_rows}
            entry["metrics"] = manifest.metrics
        except DamagedStore as error:
            entry["problem"] = str(error)
        described.append(entry)
    return described


def prune(store: Store, keep: int) -> list[int]:
    """Keep the newest versions, rollback's target, and all that the store names or a process has loaded."""
    with store.locked():
        state, versions = store.state(), store.versions()
        spared = {*versions[::-1][:keep], *state.serving, *state.history[-2:]}
        removed = [
            v for v in versions if v not in spared and remove_unless_held(store.root / str(v), MANIFEST)
        ]
        if removed:
            store.update(history=tuple(version for version in state.history if version not in removed))
        remove_old_snapshots(store)
        return removed


def remove_old_snapshots(store: Store) -> None:
    state = store.state()
    for folder in store.catalogs.glob("*"):
        if folder.name not in (state.catalog, state.previous_catalog, state.users, state.previous_users):
            remove_unless_held(folder, ITEMS)


def start_experiment(store: Store, version: int, share: float, by: str) -> Experiment:
    if not 0 < share < 1:
        raise WiderankError(f"--share must be between 0 and 1, such as 0.1; got {share:g}")
    with store.locked():
        live, state = store.live_version(), store.state()
        if state.experiment:
            raise WiderankError(
                f"experiment {state.experiment.number} is running; run `widerank experiment stop`"
            )
        specs = [store.bundle(number).manifest.spec for number in (live, version)]
        units = [name for spec in specs for name, feature in spec.context.items() if feature.is_id]
        if by not in units:
            raise WiderankError(
                f"--by {shown(by)} is no context feature of type category.{suggestion(by, units)}"
            )
        dry_run(store, version, store.tables(state))
        experiment = Experiment(number=state.last_experiment + 1, version=version, share=share, by=by)
        store.update(experiment=experiment, last_experiment=experiment.number)
        return experiment


def stop_experiment(store: Store) -> Experiment:
    with store.locked():
        if not (experiment := store.state().experiment):
            raise WiderankError("no experiment is running")
        store.update(experiment=None)
        return experiment
