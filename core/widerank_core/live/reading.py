"""The live features' values for one request."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.hashing import MISSING_KEY
from widerank_core.live.definitions import Definition
from widerank_core.live.entries import NO_ENTRIES, VALUE, counter_entries, of_owner, times_of
from widerank_core.live.state import LiveState

_NO_HISTORY = np.array([MISSING_KEY])


@dataclass(slots=True)
class Reading:
    """The state at one moment, for one user. Its times are on the clock of the version's state."""

    base: LiveState
    user: np.uint64
    now: float
    own: Mapping[str, Array] | None  # The user's entries, if they have changed since the version's.
    shared: Mapping[str, Array]  # What has been added to the counters across users since then.
    is_degraded: bool = False

    def _own(self, name: str) -> Array:
        return of_owner(self.base.of(name), self.user) if self.own is None else self.own.get(name, NO_ENTRIES)

    def history(self, definition: Definition) -> Column:
        entries = self._own(definition.name)
        values = entries[VALUE][definition.kept_share(self.now - times_of(entries))]
        return Column(values if len(values) else _NO_HISTORY, np.array([0, len(values) or 1]))

    def counter(self, definition: Definition, keys: Column) -> Column:
        name = definition.name
        entries = self._own(name) if definition.is_users else self.base.of(name)
        shared = NO_ENTRIES if definition.is_users else self.shared.get(name, NO_ENTRIES)
        if not entries.shape[1] + shared.shape[1]:  # As for a new user.
            return Column(np.zeros((len(keys), 2), np.float32))
        times, counts = counter_entries(entries, keys.values)
        if shared.shape[1]:
            later, added = counter_entries(shared, keys.values)
            later = np.where(added[:, 0] != 0, later, times)
            # The version's counts have not expired if the key has been in use since.
            counts = added + definition.decayed(counts, later - times)
            times = later
        return definition.counts(keys, definition.kept(counts, self.now - times))


class StateSource(Protocol):
    def read(self, user: np.uint64, now: float) -> Reading: ...


@dataclass(frozen=True)
class FrozenState:
    """A version's state as it was at its log's end, for scoring without a service."""

    base: LiveState

    def read(self, user: np.uint64, now: float) -> Reading:
        return Reading(self.base, user, max(self.base.end, 0), None, {})
