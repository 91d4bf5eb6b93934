"""A bounded memory of the rows that a version trained on, so that the gate can judge on other rows."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.features.vocabulary import find
from widerank_core.io.rows import TIME
from widerank_training.dataset.spill import FINGERPRINT

_MOST_FINGERPRINTS = 1_000_000
_HIGHEST = np.uint64(2**64 - 1)


@dataclass
class SeenRows:
    """The lowest fingerprints and the latest time. A row that neither settles counts as seen."""

    fingerprints: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    latest_time: float = -np.inf

    @classmethod
    def load(cls, path: Path) -> "SeenRows":
        with np.load(path) as saved:
            return cls(saved["fingerprints"], float(saved["latest_time"]))

    def save(self, path: Path) -> None:
        np.savez(path, fingerprints=self.fingerprints, latest_time=self.latest_time)

    @property
    def _reach(self) -> np.uint64:
        return _HIGHEST if len(self.fingerprints) < _MOST_FINGERPRINTS else self.fingerprints[-1]

    def add(self, table: Table) -> None:
        offered = table[FINGERPRINT].values
        offered = np.sort(offered[offered <= self._reach])
        offered = offered[find(self.fingerprints, offered) < 0]
        merged = np.insert(self.fingerprints, self.fingerprints.searchsorted(offered), offered)
        self.fingerprints = merged[:_MOST_FINGERPRINTS]
        if TIME in table:
            self.latest_time = float(np.fmax.reduce(table[TIME].values, initial=self.latest_time))

    def surely_unseen(self, table: Table) -> Array:
        fingerprints = table[FINGERPRINT].values
        unseen: Array = (fingerprints <= self._reach) & (find(self.fingerprints, fingerprints) < 0)
        if TIME in table and np.isfinite(self.latest_time):
            unseen |= table[TIME].values > self.latest_time
        return unseen
