"""One version's live state in one worker.

The truth is the version's state and the log folder. A store holds their fold, for all workers, and whichever
worker holds the folder's lock advances it. Each version has a store of its own, so a swap, a rollback or an
experiment neither loses an event nor counts one twice.

An event is folded before it is acknowledged. Where that fails, or a version serves only in other workers, the
file `behind` marks that version, and its responses are degraded until the next fold.

With the log in a bucket, the lock and the marks are each replica's own, and Redis settles whose fold counts.
"""

import fcntl
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.errors import StateChanged, StateUnavailable
from widerank_core.files import shared_token
from widerank_core.hashing import digest
from widerank_core.live.entries import NO_ENTRIES
from widerank_core.live.reading import Reading
from widerank_core.live.timeline import folded
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.storage.interface import Storage
from widerank_core.store.store import model_folder
from widerank_service.live import records
from widerank_service.live.bucket_tail import BucketTail
from widerank_service.live.fold import Fold
from widerank_service.live.records import Head, StateStore
from widerank_service.live.tail import LogReader, Tail

DELETED_USERS = "deleted-users.jsonl"
MOST_LAG_SECONDS = 5  # Of the counters across users.
_LOCK, _BEHIND, _CATCHING_UP = "lock", "behind", "catching-up"
_REQUEST_WAIT_SECONDS, _RENEWAL_SECONDS, _FORGOTTEN_SECONDS = 0.02, 60, 86_400
_MOST_DELTAS = 500

log = logging.getLogger("widerank")


@dataclass(frozen=True)
class _Shared:
    """This worker's sum of the additions to the counters across users."""

    epoch: int = -1
    deltas: int = 0
    counters: dict[str, Array] = field(default_factory=dict)
    checked_at: float = -np.inf


class ServedState:
    def __init__(
        self, version: LoadedVersion, logs: Storage, place: str, open_store: Callable[[str], StateStore]
    ) -> None:
        """`place` tells apart the stores that workers on this log folder may have."""
        self._version, root = version, model_folder(logs.local, version.spec.name)
        self._is_remote, identity = logs.is_remote, logs.location if logs.is_remote else _identity(root)
        name = digest(f"{identity} {place} {version.version} {version.manifest.checksums}".encode())
        self.folder, deleted = root / "versions" / name, root / DELETED_USERS
        self._tail: LogReader = BucketTail(logs, deleted) if logs.is_remote else Tail(logs.local, deleted)
        self._store, self._marks = (
            open_store(f"{records.FORMAT}-{name}"),
            [str(self.folder / n) for n in (_BEHIND, _CATCHING_UP)],
        )
        self.catalog: Table = {}
        self.store_id = ""
        self.problem: str | None = None
        self._shared, self._newest, self._committed_at = _Shared(), Head(-1), 0.0
        for other in self.folder.parent.glob("*"):
            if _idle_seconds(other) > _FORGOTTEN_SECONDS and other != self.folder:
                shutil.rmtree(other, ignore_errors=True)

    def read(self, user: np.uint64, now: float) -> Reading:
        base, shared = self._version.live_state, self._shared
        is_current = time.monotonic() - shared.checked_at < MOST_LAG_SECONDS
        if any(map(os.path.exists, self._marks)):
            can_wait = not (self.problem or self._is_remote)
            is_current = is_current and can_wait and self.catch_up(_REQUEST_WAIT_SECONDS)
        head, own, newest = None, None, self._newest
        with suppress(StateUnavailable):
            stored_head, stored = self._store.peek([records.HEAD, records.user_field(user)])
            head = records.decode_head(stored_head) if stored_head else None
            if head and stored:
                own = {
                    name: records.unpack(packed, user)
                    for name, packed in records.decode_user(stored).entries.items()
                }
        # A Redis that came back from a replica or a file has fewer commits than this worker has seen.
        is_current = (
            is_current and head is not None and head.epoch == shared.epoch and head.commits >= newest.commits
        )
        pause = (head or newest).pause
        return Reading(
            base, user, base.end if pause is None else now - pause, own, shared.counters, not is_current
        )

    def catch_up(self, seconds: float, sums_shared: bool = False) -> bool:
        """Fold for about so long at most. Returns whether all that had been logged is folded."""
        deadline = time.monotonic() + seconds
        try:
            with self._locked(deadline) as has_lock:
                if not has_lock:
                    return False
                is_all = False
                while True:
                    with suppress(StateChanged):
                        is_all = self._fold_once(sums_shared)
                    if is_all or time.monotonic() > deadline:
                        break
        except (StateUnavailable, OSError) as error:
            if (problem := str(error)) != self.problem:
                log.error("the live state cannot be kept", extra={"details": {"reason": problem}})
            self.problem = problem
            return False
        self.problem = None
        return is_all

    def _fold_once(self, sums_shared: bool) -> bool:
        # A mark that is set from now on is for lines that this fold may miss.
        with suppress(FileNotFoundError):
            (self.folder / _BEHIND).replace(self.folder / _CATCHING_UP)
        fold = Fold(self._version, self.catalog, self._store, self._tail, self.store_id)
        if sums_shared:
            self._sum_shared(fold)
        is_all = fold.advance()
        if fold.has_moved or fold.changes or time.monotonic() - self._committed_at > _RENEWAL_SECONDS:
            try:
                fold.commit()
            except StateChanged:
                if not (is_all and sums_shared):
                    raise
                # A replica with a lock of its own has just folded about the same lines.
                fold = Fold(self._version, self.catalog, self._store, self._tail, self.store_id)
            self._committed_at = time.monotonic()
        self._newest = fold.head
        if is_all:
            (self.folder / _CATCHING_UP).unlink(missing_ok=True)
            if sums_shared:
                self._shared = replace(self._summed(fold.head), checked_at=time.monotonic())
        return is_all

    def _sum_shared(self, fold: Fold) -> None:
        """Replace many stored deltas by their sum."""
        if (head := fold.head).deltas - head.summed > _MOST_DELTAS:
            self._shared = self._summed(head)
            fold.changes |= dict.fromkeys(map(records.delta_field, range(head.summed, head.deltas)))
            fold.changes[records.SUM], head.summed = records.encode_shared(self._shared.counters), head.deltas

    def _summed(self, head: Head) -> _Shared:
        shared, fields = self._shared, []
        if shared.epoch != head.epoch or not head.summed <= shared.deltas <= head.deltas:
            shared, fields = _Shared(head.epoch, head.summed), [records.SUM] * bool(head.summed)
        stored = self._store.get([*fields, *map(records.delta_field, range(shared.deltas, head.deltas))])
        if None in stored:
            raise StateChanged
        parts, counters = list(map(records.decode_shared, filter(None, stored))), dict(shared.counters)
        for definition in self._version.live_features if parts else ():
            if not definition.is_users:
                updates = np.concatenate([part[definition.name] for part in parts], axis=1)
                counters[definition.name] = folded(
                    definition, counters.get(definition.name, NO_ENTRIES), updates
                )
        return replace(shared, deltas=head.deltas, counters=counters)

    @contextmanager
    def _locked(self, deadline: float) -> Iterator[bool]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / _LOCK).open("w") as file:  # Its new time shows that this version serves.
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    yield False
                    return
                time.sleep(0.0005)
            yield True


def after_logging(root: Path, states: Sequence[ServedState], seconds: float) -> None:
    """Make what was just logged count for every version that serves anywhere, or mark that version."""
    current = {state.folder for state in states if state.catch_up(seconds)}
    for folder in {*(root / "versions").glob("*"), *(state.folder for state in states)} - current:
        if _idle_seconds(folder) < 2 * MOST_LAG_SECONDS:  # A worker that is idle for longer knows it lags.
            (folder / _BEHIND).touch()


def _idle_seconds(folder: Path) -> float:
    with suppress(FileNotFoundError):
        return time.time() - (folder / _LOCK).stat().st_mtime
    return 0.0


def _identity(root: Path) -> str:
    """Of a log folder, wherever it is mounted, so that services with other folders can share a Redis."""
    root.mkdir(parents=True, exist_ok=True)
    return shared_token(root / "identity")
