"""The live state that a version carries: that at the end of its log."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from widerank_core.column import Array
from widerank_core.files import map_array, save_array
from widerank_core.live.entries import NO_ENTRIES
from widerank_core.records import Record, read_record, write_record

_FOLDER, _RECORD = "live", "state.json"


class StateRecord(Record):
    format: int = 1
    features: tuple[str, ...]  # The n-th one's entries are in n.npy.
    end: float
    is_served: bool
    last_rows: tuple[int, ...]


@dataclass(frozen=True)
class LiveState:
    entries: Mapping[str, Array] = field(default_factory=dict)
    end: float = -math.inf
    # Whether its log came from the service. Otherwise its clock stands still until it is first served.
    is_served: bool = False
    last_rows: tuple[
        int, ...
    ] = ()  # Hashes of some rows at `end`, to recognise a file that holds them again.

    def of(self, feature: str) -> Array:
        return self.entries.get(feature, NO_ENTRIES)

    @classmethod
    def load(cls, version_folder: Path) -> "LiveState":
        if not (folder := version_folder / _FOLDER).exists():
            return cls()
        record = read_record(folder / _RECORD, StateRecord)
        entries = {name: map_array(folder / f"{number}.npy") for number, name in enumerate(record.features)}
        return cls(entries, record.end, record.is_served, record.last_rows)

    def save(self, version_folder: Path) -> None:
        for number, entries in enumerate(self.entries.values()):
            save_array(version_folder / _FOLDER / f"{number}.npy", entries)
        if self.entries:
            record = StateRecord(
                features=tuple(self.entries), end=self.end, is_served=self.is_served, last_rows=self.last_rows
            )
            write_record(version_folder / _FOLDER / _RECORD, record)
