"""A bounded memory of the rows that a version trained on, so that the gate can judge on other rows."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table, row_count
from widerank_core.features.vocabulary import find
from widerank_core.io.rows import TIME
from widerank_training.dataset.rows.spill import FINGERPRINT, IDENTITY, is_frequent

_MOST_HASHES = 1_000_000
_HIGHEST = np.uint64(2**64 - 1)
_SMALL_OVERLAP = 0.1


@dataclass
class SeenRows:
    """The latest time, and the lowest hashes: a uniform sample that settles every hash within its reach."""

    identities: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    # Format 1 kept fingerprints in place of identities. They are handed on, and never added to.
    fingerprints: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    latest_time: float = -np.inf

    @classmethod
    def load(cls, path: Path) -> "SeenRows":
        with np.load(path) as saved:
            return cls(
                saved.get("identities", cls().identities), saved["fingerprints"], float(saved["latest_time"])
            )

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    def add(self, table: Table) -> None:
        offered = table[IDENTITY].values
        offered = np.unique(offered[offered <= _reach(self.identities)])
        offered = offered[find(self.identities, offered) < 0]
        merged = np.insert(self.identities, self.identities.searchsorted(offered), offered)
        self.identities = merged[:_MOST_HASHES]
        if TIME in table:
            self.latest_time = float(np.fmax.reduce(table[TIME].values, initial=self.latest_time))

    def is_unseen(self, table: Table) -> Array:
        """Rows out of the sample's reach count as unseen if nearly all of those within its reach are.

        So a long history does not shrink the evidence. Rows that recur often always count as unseen.
        """
        in_doubt = ~is_frequent(table)
        if TIME in table and np.isfinite(self.latest_time):
            in_doubt &= ~(table[TIME].values > self.latest_time)
        unseen = np.ones(row_count(table), bool)
        for name, known in ((IDENTITY, self.identities), (FINGERPRINT, self.fingerprints)):
            settled = in_doubt & (table[name].values <= _reach(known))
            seen = settled & (find(known, table[name].values) >= 0)
            unseen &= ~seen if seen.sum() <= _SMALL_OVERLAP * settled.sum() else ~in_doubt | (settled & ~seen)
        return unseen


def _reach(hashes: Array) -> np.uint64:
    return _HIGHEST if len(hashes) < _MOST_HASHES else np.uint64(hashes[-1])
