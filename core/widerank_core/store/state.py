"""The store's one changing record: what is live, what was, and which tables serve."""

from typing import Any

from widerank_core.records import Record


class Experiment(Record):
    """A stable `share` of the values of the context feature `by` is served by `version`."""

    number: int
    version: int
    share: float
    by: str


class PendingDay(Record):
    """The new rows of a daily run, which wait in its days' folder for a version of it to go live."""

    folder: str
    name: str
    since: float


class StoreState(Record):
    format: int = 3
    id: str = ""  # Each logged ranking names it. A copy of the store has the same.
    revision: str = ""  # New at each write, so that a conditional write notices a change that was undone.
    name: str | None = None
    last_version: int = 0
    # Versions that have been live, oldest first. The last is live, and the one before is rollback's target.
    history: tuple[int, ...] = ()
    pruned: tuple[int, ...] = ()  # Versions that are being removed, and may no longer go live.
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
    pending_days: dict[str, PendingDay] = {}  # By training run.
    # By version: how far it had trained, for those that release 0.1 recorded only in its cursor file.
    trained_until: dict[int, float] = {}

    @classmethod
    def migrate(cls, content: dict[str, Any]) -> None:
        """A service only reads the store, so the id must be there before the next write keeps it."""
        content.setdefault("id", content.get("revision", ""))

    @property
    def live(self) -> int | None:
        return self.history[-1] if self.history else None

    @property
    def serving(self) -> list[int]:
        """The live version, and the one on trial."""
        return [*self.history[-1:], *([self.experiment.version] if self.experiment else [])]

    @property
    def needed(self) -> set[int]:
        """Those that serve, and rollback's target."""
        return {*self.serving, *self.history[-2:]}

    @property
    def snapshots(self) -> set[str]:
        return set(filter(None, [self.catalog, self.previous_catalog, self.users, self.previous_users]))
