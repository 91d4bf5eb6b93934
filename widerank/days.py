"""The daily job's folder: the new rows of each version that went live, named by when they end."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from widerank_core.errors import BadValue, DamagedStore, WiderankError
from widerank_core.features.kinds.time import epoch_seconds
from widerank_core.storage.interface import Storage
from widerank_core.store.store import Store

_PREFIX, _SUPERSEDED = "until-", "_superseded"  # A reader of the folder skips names that start with _.
_OLD_CURSOR, _OLD_PENDING = "trained-until", "pending.parquet"


@dataclass(frozen=True)
class DaysFolder:
    storage: Storage

    @property
    def folder(self) -> Path:
        return self.storage.local

    def keep(self, day: Path, since: float, until: str) -> None:
        """After a rollback it holds earlier files' rows again.

        Those are set aside, so that none is read twice.
        """
        for path, end in self._ends().items():
            if end > since + 1e-3:  # A name is rounded to the microsecond.
                self.storage.fetch(path)
                self.storage.upload(path, self.folder / _SUPERSEDED / path.name)
                self.storage.remove([path])
        self.storage.upload(day, self.folder / f"{_PREFIX}{until.replace(':', '')}.parquet")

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
        found, ends, live = {}, [cursor, *self._ends().values()], store.live_version()
        for version in store.versions():
            with suppress(DamagedStore):
                manifest = store.manifest(version)
                if any(path.endswith(_OLD_PENDING) for path in manifest.spec.data.train):
                    made = epoch_seconds(manifest.created) + 1  # It is rounded down to the second.
                    found[version] = max((end for end in ends if end < made), default=0.0)
        # Any other live version has the cursor, unless it is older than the job's own: that was a rollback.
        return found if live <= max(found, default=0) else found | {live: cursor}
