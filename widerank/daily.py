"""`widerank daily`: from the rankings that the live version lacks to the next version.

There is no cursor. Each version records how far it has trained, so a rollback brings the later days back.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from widerank.days import DaysFolder
from widerank.outcome import Outcome, Promotion
from widerank_core.errors import WiderankError
from widerank_core.events.join import Period
from widerank_core.events.log_folder import log_folders
from widerank_core.events.retention import register_reader, remove_old_files, removed_until
from widerank_core.files import hold, scratch_folder
from widerank_core.progress import say
from widerank_core.spec.overrides import with_training_files
from widerank_core.spec.schema import Spec
from widerank_core.storage.interface import Storage
from widerank_core.store.store import Store
from widerank_training.feedback.dataset import write_dataset

_LOCK = ".daily-lock"


@dataclass(frozen=True)
class DailyJob:
    spec: Spec  # Its `data.train` names further files, if any.
    store: Store
    log_dirs: Sequence[str]
    days: DaysFolder
    period: Period  # Without a `since`, it starts where the live version ends.
    event: str | None
    keep_seconds: float | None
    promote: bool

    def run(self) -> tuple[Outcome | None, dict[str, Any]]:
        """The outcome, or None if there was nothing to do; and what `dataset` and the clean-up counted."""
        self.store.live_version()
        (self.store.root / _LOCK).touch()
        if not (lock := hold(self.store.root / _LOCK, exclusive=True)):
            say(f"Another daily job is running on {self.store.location}, and will take these rankings")
            return None, {}
        with lock, log_folders(self.log_dirs) as folders:
            self.days.import_cursor(self.store)
            self.days.settle(self.store)
            self._register(folders)
            outcome, summary = self._train(folders)
            needs_since, removed = self._register(folders), 0
            if self.keep_seconds is not None:
                before = self.period.now - self.keep_seconds
                removed = sum(remove_old_files(folder, before, needs_since) for folder in folders)
                say(f"Removed {removed:,} old log files")
        return outcome, {"dataset": summary, "removed_log_files": removed}

    def _train(self, folders: Sequence[Storage]) -> tuple[Outcome | None, dict[str, Any]]:
        live = self.store.live_version()
        trained_until = self._trained_until(live)
        period = replace(self.period, since=max(self.period.since, trained_until))
        if period.since <= max(map(removed_until, folders), default=-1):
            say(f"Warning: --keep-logs removed rankings that version {live} lacks; add them with --train")
        self.days.folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(self.days.folder) as folder:
            day = folder / "day.parquet"
            summary = write_dataset(
                self.log_dirs, period, day, self.event, self.spec, covered_since=trained_until
            )
            say(f"{summary['rows']:,} new rows, up to {summary['complete_until']}")
            if not summary["rows"]:
                return None, summary
            from widerank import pipeline
            from widerank.publishing import release

            promotion = Promotion.UNATTENDED if self.promote else Promotion.NEVER
            spec = with_training_files(self.spec, [day, *self.spec.data.train])
            version = pipeline.train_version(spec, self.store, live, False)
            if version:
                self.days.hold(self.store, version, day, period.since, summary["complete_until"])
        return release(self.store, version, promotion, live), summary

    def _trained_until(self, version: int) -> float:
        """0 for a version that has none of the logged rankings, or cannot say."""
        with suppress(WiderankError):
            return self.store.manifest(version).data.trained_until or 0.0
        return 0.0

    def _register(self, folders: Sequence[Storage]) -> float:
        """Tell the log folders from when on this store needs them, also after a rollback."""
        needs_since = min(map(self._trained_until, self.store.state().needed))
        for folder in folders:
            register_reader(folder, self.store.storage, needs_since)
        return needs_since
