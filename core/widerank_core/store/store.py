"""The store: numbered, immutable versions, catalog snapshots, and one atomic record of what is live."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from widerank_core.errors import WiderankError, shown
from widerank_core.files import move_into_place, scratch_folder
from widerank_core.hashing import digest
from widerank_core.records import Record, read_record, write_record
from widerank_core.sources.catalog import Catalog, TableKind
from widerank_core.sources.tables import TableFiles
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Bundle


class Experiment(Record):
    """A stable `share` of the values of the context feature `by` is served by `version`."""

    number: int
    version: int
    share: float
    by: str


class StoreState(Record):
    format: int = 2
    name: str | None = None
    last_version: int = 0
    # Versions that have been live, oldest first. The last is live, and the one before is rollback's target.
    history: tuple[int, ...] = ()
    catalog: str | None = None
    previous_catalog: str | None = None  # Kept, so that a wrong replacement can be undone.
    users: str | None = None
    previous_users: str | None = None
    experiment: Experiment | None = None
    last_experiment: int = 0
    # Every feature and event that a version has ever declared; requests may go on sending them.
    declared_context: tuple[str, ...] = ()
    declared_item: tuple[str, ...] = ()
    declared_events: tuple[str, ...] = ()
    # By version: how far it had trained, for those that release 0.1 recorded only in its cursor file.
    trained_until: dict[int, float] = {}

    @property
    def live(self) -> int | None:
        return self.history[-1] if self.history else None

    @property
    def serving(self) -> list[int]:
        """The live version, and the one on trial."""
        return [*self.history[-1:], *([self.experiment.version] if self.experiment else [])]


def model_folder(log_dir: Path, name: str | None) -> Path:
    """What the service keeps in a log folder for one model. Models of other names may share the folder."""
    return log_dir / "state" / digest(str(name).encode())[:16]


class Store:
    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)
        self.catalogs = self.root / "catalogs"
        self._state_file = self.root / "store.json"

    def state(self) -> StoreState:
        return read_record(self._state_file, StoreState) if self._state_file.exists() else StoreState()

    def update(self, **changes: Any) -> None:
        """Change the state. The caller holds `locked()`."""
        write_record(self._state_file, self.state().model_copy(update=changes))

    def versions(self) -> list[int]:
        return sorted(int(path.name) for path in self.root.glob("[1-9]*") if path.name.isdecimal())

    def live_version(self) -> int:
        live = self.state().live
        if live is None:
            remedy = "`widerank promote VERSION`" if self.versions() else "`widerank train SPEC`"
            raise WiderankError(f"the store {self.root} has no live version; run {remedy}, or pass --store")
        return live

    def require(self, version: int) -> None:
        if version not in self.versions():
            known = ", ".join(map(str, self.versions())) or "none"
            raise WiderankError(f"the store {self.root} has no version {version}; it has: {known}")

    def bundle(self, version: int) -> Bundle:
        self.require(version)
        bundle = Bundle.open(self.root / str(version))
        if bundle.manifest.data.trained_until is None and (until := self.state().trained_until.get(version)):
            data = bundle.manifest.data.model_copy(update={"trained_until": until})
            return Bundle(bundle.folder, bundle.manifest.model_copy(update={"data": data}))
        return bundle

    def tables(self, state: StoreState, log_dir: Path | None = None) -> TableFiles:
        items, users = (
            Catalog(self.catalogs / name) if name else None for name in (state.catalog, state.users)
        )
        return TableFiles(items, users, log_dir and model_folder(log_dir, state.name) / "tables")

    def table(self, kind: TableKind) -> Catalog | None:
        snapshot: Catalog | None = getattr(self.tables(self.state()), kind)
        return snapshot

    def check_name(self, spec: Spec) -> None:
        owner = self.state().name
        if owner not in (None, spec.name):
            raise WiderankError(
                f"the store {self.root} holds the model {shown(owner)}, not {shown(spec.name)}; "
                "choose another with --store (STORE= with make)"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One writer at a time. Readers need no lock."""
        self._require_root()
        with (self.root / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def created(self) -> Iterator[None]:
        """Make the store's folder for a run, and take it away again if the run leaves nothing in it."""
        is_new = not self.root.exists()
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            yield
        finally:
            if is_new and [path.name for path in self.root.iterdir()] in ([], [".lock"]):
                shutil.rmtree(self.root)

    def draft(self) -> AbstractContextManager[Path]:
        """A private folder on the store's disk."""
        self._require_root()
        return scratch_folder(self.root)

    def _require_root(self) -> None:
        if not self.root.is_dir():
            raise WiderankError(
                f"there is no store at {self.root}; run `widerank train SPEC`, or pass --store"
            )

    def publish(self, bundle: Bundle) -> int:
        """Move a sealed folder in as the next version. The caller holds `locked()`."""
        spec, state = bundle.manifest.spec, self.state()
        self.check_name(spec)
        version = max([state.last_version, *self.versions()]) + 1
        move_into_place(bundle.folder, self.root / str(version))
        self.update(
            name=spec.name,
            last_version=version,
            declared_context=tuple(sorted({*state.declared_context, *spec.context})),
            declared_item=tuple(sorted({*state.declared_item, *spec.item})),
            declared_events=tuple(sorted({*state.declared_events, *spec.events})),
        )
        return version
