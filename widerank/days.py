"""The daily job's folder: the new rows of each version that went live, named by when they end.

A run's rows wait in `_pending/` until one of its versions goes live, by whichever command.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from widerank_core.errors import BadValue, DamagedStore, WiderankError
from widerank_core.features.kinds.time import epoch_seconds
from widerank_core.progress import say
from widerank_core.storage.interface import Storage
from widerank_core.storage.locations import open_storage
from widerank_core.store.state import PendingDay, StoreState
from widerank_core.store.store import Changes, Store

_PREFIX = "until-"
_PENDING, _SUPERSEDED = "_pending", "_superseded"  # A reader of the folder skips names that start with _.
_OLD_CURSOR, _OLD_PENDING = "trained-until", "pending.parquet"


@dataclass(frozen=True)
class DaysFolder:
    storage: Storage

    @property
    def folder(self) -> Path:
        return self.storage.local

    def hold(self, store: Store, version: int, day: Path, since: float, until: str) -> None:
        """Keep the rows of this version's run, and tell the store where they wait."""
        run = str(store.manifest(version).data.run)
        name = f"{_PREFIX}{until.replace(':', '')}.parquet"
        self.storage.upload(day, self.folder / _PENDING / f"{run}-{name}")
        location = self.storage.location if self.storage.is_remote else str(self.folder.resolve())
        pending = PendingDay(folder=location, name=name, since=since)
        store.change(lambda state: {"pending_days": state.pending_days | {run: pending}})

    def settle(self, store: Store) -> None:
        """Keep the waiting rows of the runs that went live, and drop those of runs that were pruned."""
        state = store.state()
        if not state.pending_days:
            return
        run_of = _runs(store)
        went_live = [run_of.get(version) for version in state.history]
        for run in dict.fromkeys([*went_live, *(state.pending_days.keys() - set(run_of.values()))]):
            if run is None or run not in state.pending_days:
                continue
            day = state.pending_days[run]
            path = self.folder / _PENDING / f"{run}-{day.name}"
            if self.storage.exists(path):
                if run in went_live:
                    self.storage.fetch(path)
                    self._keep(path, day)
                self.storage.remove([path])
                store.change(partial(_without_pending, run))

    def _keep(self, file: Path, day: PendingDay) -> None:
        """After a rollback it holds earlier files' rows again. Those are set aside, so none is read twice."""
        for path, end in self._ends().items():
            if end > day.since + 1e-3 and path.name != day.name:  # A name is rounded to the microsecond.
                self.storage.fetch(path)
                self.storage.upload(path, self.folder / _SUPERSEDED / path.name)
                self.storage.remove([path])
        self.storage.upload(file, self.folder / day.name)

    def _ends(self) -> dict[Path, float]:
        ends = {}
        for path, _ in self.storage.files(self.folder):
            with suppress(BadValue):
                if path.parent == self.folder and path.match(f"{_PREFIX}*.parquet"):
                    ends[path] = epoch_seconds(path.stem.removeprefix(_PREFIX))
        return ends

    def import_cursor(self, store: Store) -> None:
        """Release 0.1 kept its place in a file. The store takes that over, and the file is renamed."""
        if not (cursor := self.folder / _OLD_CURSOR).exists():
            return
        try:
            until = epoch_seconds(cursor.read_text(errors="replace"))
        except BadValue as error:
            raise WiderankError(f"{cursor}: {error}") from None
        found = self._ends_by_version(store, until) if until > 0 else {}
        store.change(lambda state: {"trained_until": found | state.trained_until})
        cursor.rename(cursor.with_suffix(".imported"))

    def _ends_by_version(self, store: Store, cursor: float) -> dict[int, float]:
        """One that the old job made ends where the last file before its making does."""
        found = {}
        ends = [cursor, *self._ends().values()]
        live = store.live_version()
        for version in store.versions():
            with suppress(DamagedStore):
                manifest = store.manifest(version)
                if any(path.endswith(_OLD_PENDING) for path in manifest.spec.data.train):
                    made = epoch_seconds(manifest.created) + 1  # It is rounded down to the second.
                    found[version] = max((end for end in ends if end < made), default=0.0)
        # Any other live version has the cursor, unless it is older than the job's own: that was a rollback.
        return found if live <= max(found, default=0) else found | {live: cursor}


def keep_pending_days(store: Store) -> None:
    """Call it once a version has gone live. Rows in a folder that is out of reach wait for the next job."""
    for location in {day.folder for day in store.state().pending_days.values()}:
        with suppress(OSError):
            DaysFolder(open_storage(location)).settle(store)
    if day := store.state().pending_days.get(str(store.manifest(store.live_version()).data.run)):
        say(f"Its rows are in {day.folder}/{_PENDING}, out of reach here; the next daily job files them")


def _runs(store: Store) -> dict[int, str | None]:
    """By version. A damaged one is left out."""
    runs = {}
    for version in store.versions():
        with suppress(DamagedStore):
            runs[version] = store.manifest(version).data.run
    return runs


def _without_pending(run: str, state: StoreState) -> Changes:
    return {"pending_days": {other: day for other, day in state.pending_days.items() if other != run}}
