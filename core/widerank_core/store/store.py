"""The store: numbered, immutable versions, snapshots of the tables, and one record of what is live.

It is in a folder or in a bucket. `root` is the folder, or the bucket's local cache.
"""

import fcntl
import random
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from widerank_core.errors import DamagedStore, WiderankError, shown
from widerank_core.files import move_into_place, remove_unless_held, scratch_folder
from widerank_core.hashing import digest
from widerank_core.records import decode_record, encode_record
from widerank_core.sources.catalog import ITEMS, TABLE_KINDS, Catalog, TableKind
from widerank_core.sources.tables import TableFiles
from widerank_core.spec.schema import Spec
from widerank_core.storage.interface import Conflict, Storage, Stored
from widerank_core.storage.locations import open_storage
from widerank_core.store.bundle import MANIFEST, TRAINING_STATE, Bundle, Manifest
from widerank_core.store.snapshots import fetch_snapshot
from widerank_core.store.state import StoreState

Changes = Mapping[str, Any]  # New values of the state's fields.
# It tells a version whose upload was killed from someone else's numbered folder.
FIRST_UPLOAD = "context.onnx"
_MOST_PAUSE_SECONDS = 0.3
_CACHED_SECONDS = 3600


def model_folder(log_dir: Path, name: str | None) -> Path:
    """What the service keeps in a log folder for one model. Models of other names may share the folder."""
    return log_dir / "state" / digest(str(name).encode())[:16]


def _is_of_another_version(copy: Path, manifest: Manifest) -> bool:
    """As when a store was made again in the same place."""
    with suppress(DamagedStore):
        return Bundle.open(copy).manifest.checksums != manifest.checksums
    return False


class Store:
    def __init__(self, location: Path | str) -> None:
        self.storage = open_storage(location)
        self.root, self.location = self.storage.local, self.storage.location
        self.catalogs = self.root / "catalogs"
        self._state_file = self.root / "store.json"

    def state(self) -> StoreState:
        return self._decoded(self.storage.read(self._state_file))

    def _decoded(self, stored: Stored | None) -> StoreState:
        name = self.storage.name_of(self._state_file)
        return decode_record(stored.content, StoreState, name) if stored else StoreState()

    def change(self, decide: Callable[[StoreState], Changes]) -> StoreState:
        """Change the state as one step. If a writer on another machine gets in first, `decide` runs again."""
        with self.locked():
            while True:
                state = self._decoded(stored := self.storage.read(self._state_file))
                if not (changes := decide(state)):
                    return state
                marks = {"id": state.id or secrets.token_hex(8), "revision": secrets.token_hex(8)}
                state = state.model_copy(update={**changes, **marks})
                with suppress(Conflict):
                    self.storage.replace(self._state_file, encode_record(state), stored)
                    return state
                time.sleep(random.uniform(0, _MOST_PAUSE_SECONDS))

    def numbered_folders(self) -> list[int]:
        names = (path.name for path in self.storage.folders(self.root))
        return sorted(int(name) for name in names if name.isdecimal() and name[0] in "123456789")

    def versions(self) -> list[int]:
        pruned = self.state().pruned
        return [
            version
            for version in self.numbered_folders()
            if version not in pruned and self._is_whole(version)
        ]

    def _is_whole(self, version: int) -> bool:
        """A folder is renamed into place. A bucket gets a version's manifest last."""
        folder = self.root / str(version)
        return self.storage.exists(folder / MANIFEST if self.storage.is_remote else folder)

    def live_version(self) -> int:
        live = self.state().live
        if live is None:
            remedy = "`widerank promote VERSION`" if self.versions() else "`widerank train SPEC`"
            raise WiderankError(
                f"the store {self.location} has no live version; run {remedy}, or pass --store"
            )
        return live

    def require(self, version: int) -> None:
        if version in self.state().pruned or not self._is_whole(version):
            known = ", ".join(map(str, self.versions())) or "none"
            raise WiderankError(f"the store {self.location} has no version {version}; it has: {known}")

    def manifest(self, version: int) -> Manifest:
        self.require(version)
        name = self.storage.name_of(path := self.root / str(version) / MANIFEST)
        if not (stored := self.storage.read(path)):
            raise DamagedStore(f"{name} is missing")
        manifest = decode_record(stored.content, Manifest, name)
        if manifest.data.trained_until is None and (until := self.state().trained_until.get(version)):
            data = manifest.data.model_copy(update={"trained_until": until})
            return manifest.model_copy(update={"data": data})
        return manifest

    def bundle(self, version: int, training_state: bool = False) -> Bundle:
        """With the files that serving reads and, if asked, the training state too."""
        manifest, folder = self.manifest(version), self.root / str(version)
        if self.storage.is_remote and _is_of_another_version(folder, manifest):
            shutil.rmtree(folder, ignore_errors=True)
        self.storage.fetch_folder(
            folder, lambda path: training_state or folder / TRAINING_STATE not in path.parents
        )
        self._note_use(folder)
        return Bundle(folder, manifest)

    def table_files(self, state: StoreState, logs: Storage | None = None) -> TableFiles:
        """Where they are, whether or not they have been fetched."""
        items, users = (
            Catalog(self.catalogs / name) if name else None for name in (state.catalog, state.users)
        )
        return TableFiles(items, users, model_folder(logs.local, state.name) / "tables" if logs else None)

    def tables(self, state: StoreState, logs: Storage | None = None) -> TableFiles:
        files = self.table_files(state, logs)
        for snapshot in filter(None, [files.items, files.users]):
            fetch_snapshot(self.storage, snapshot)
            self._note_use(snapshot.folder)
        self.follow_changes(files, logs)
        return files

    def follow_changes(self, files: TableFiles, logs: Storage | None) -> None:
        for kind in TABLE_KINDS:
            for storage, path in (
                (self.storage, files.stored_changes(kind)),
                (logs, files.sent_changes(kind)),
            ):
                if storage and path:
                    storage.follow(path)

    def table(self, kind: TableKind) -> Catalog | None:
        snapshot: Catalog | None = getattr(self.tables(self.state()), kind)
        return snapshot

    def check_name(self, spec: Spec, state: StoreState | None = None) -> None:
        owner = (state or self.state()).name
        if owner not in (None, spec.name):
            raise WiderankError(
                f"the store {self.location} holds the model {shown(owner)}, not {shown(spec.name)}; "
                "choose another with --store (STORE= with make)"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One writer of `root` at a time. Readers need no lock."""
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
        """A private folder on the disk of `root`."""
        self._require_root()
        return scratch_folder(self.root)

    def _require_root(self) -> None:
        if not self.root.is_dir():
            raise WiderankError(
                f"there is no store at {self.root}; run `widerank train SPEC`, or pass --store"
            )

    def take_number(self, spec: Spec) -> int:
        """For the next version. No other writer gets it."""

        def take(state: StoreState) -> Changes:
            self.check_name(spec, state)
            return {
                "name": spec.name,
                "last_version": max([state.last_version, *self.numbered_folders()]) + 1,
                "declared_context": tuple(sorted({*state.declared_context, *spec.context})),
                "declared_item": tuple(sorted({*state.declared_item, *spec.item})),
                "declared_events": tuple(sorted({*state.declared_events, *spec.further_events})),
            }

        return self.change(take).last_version

    def publish(self, bundle: Bundle, version: int) -> None:
        """Move a sealed folder in, under a number from `take_number`."""
        # The cache can hold that number from an earlier store in the same place.
        shutil.rmtree(folder := self.root / str(version), ignore_errors=True)
        move_into_place(bundle.folder, folder)
        order = {folder / FIRST_UPLOAD: -1, folder / MANIFEST: 1}
        for path in sorted(filter(Path.is_file, folder.rglob("*")), key=lambda path: order.get(path, 0)):
            self.storage.upload(path, path)
        self.trim_cache(self.state())

    def remove(self, folder: Path, lock_name: str) -> bool:
        """A version or a snapshot. One that a process holds stays in a folder, and in the cache."""
        is_removed = remove_unless_held(folder, lock_name)
        if self.storage.is_remote:
            self.storage.remove([path for path, _ in self.storage.files(folder)])
        return is_removed or self.storage.is_remote

    def _note_use(self, folder: Path) -> None:
        if self.storage.is_remote and folder.exists():
            folder.touch()

    def trim_cache(self, state: StoreState) -> None:
        """Drop the copies that no longer serve, and that nothing has asked for lately."""
        if not self.storage.is_remote:
            return
        needed = {*map(str, state.needed), *state.snapshots}
        for copies, lock_name in ((self.root.glob("[1-9]*"), MANIFEST), (self.catalogs.glob("*"), ITEMS)):
            for folder in copies:
                with suppress(OSError):
                    if folder.name not in needed and folder.stat().st_mtime < time.time() - _CACHED_SECONDS:
                        remove_unless_held(folder, lock_name)
