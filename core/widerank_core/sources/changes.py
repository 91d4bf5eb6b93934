"""Changes to single rows of a table, which apply on top of its snapshot until the table is replaced.

Each snapshot has a file of them in the store, for the command line, and one in the log folder, for the
service. A line holds one batch, so a crash leaves all of a batch or none.
"""

import heapq
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import xxhash

from widerank_core.batching import batched
from widerank_core.budget import value_count
from widerank_core.features.feature import Feature, sound_values
from widerank_core.features.kinds.category import category_keys
from widerank_core.limits import MAX_CHANGED_ROWS
from widerank_core.records import from_newer_release
from widerank_core.sources.resolver import by_name
from widerank_core.storage.interface import Storage

_FORMAT = 1
_ROWS_AT_ONCE = 10_000
_SEED = secrets.randbits(64)


class Change(msgspec.Struct, gc=False):
    id: str
    features: dict[str, Any] | None  # None deletes the row.


class ChangeBatch(msgspec.Struct):
    format: int
    time: float
    rows: list[Change]


def append_changes(storage: Storage, path: Path, rows: list[Change]) -> None:
    """They are stored when this returns. All writers share one file, so every reader sees one order."""
    batch = msgspec.json.encode(ChangeBatch(_FORMAT, time.time(), rows), enc_hook=str)
    storage.append(path, b"\n%b\n" % batch)  # The first newline ends a line that a crash has torn.


def read_batches_from(path: Path, offset: int) -> Iterator[tuple[ChangeBatch, int]]:
    """Each with the offset after it."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        for line in file:
            offset += len(line)
            with suppress(msgspec.DecodeError):
                if (batch := msgspec.json.decode(line, type=ChangeBatch)).format > _FORMAT:
                    raise from_newer_release(path, f"has format {batch.format}")
                yield batch, offset


class ChangedRow(NamedTuple):
    features: bytes  # A JSON object, which counts as if the request had sent it.
    tag: int  # Its hash.
    is_deleted: bool
    values: int  # As a request's are counted.


class ChangedRows:
    """The latest values of each changed row, by its id's key.

    A row is replaced whole, so readers need no lock.
    """

    def __init__(self, id_feature: str, features: dict[str, Feature], files: Sequence[Path]) -> None:
        self._features = {name: feature for name, feature in features.items() if name != id_feature}
        self._offsets = dict.fromkeys(files, 0)
        self._reading = threading.Lock()
        self._separators = {text.encode() for feature in features.values() for text in feature.separators}
        self.rows: dict[int, ChangedRow] = {}
        self.refresh()

    def refresh(self) -> None:
        with self._reading:
            batches = heapq.merge(*map(self._new_batches, self._offsets), key=attrgetter("time"))
            for changes in batched(
                (row for batch in batches for row in batch.rows), lambda _: 1, _ROWS_AT_ONCE
            ):
                self._apply(changes)

    def _new_batches(self, path: Path) -> Iterator[ChangeBatch]:
        for batch, offset in read_batches_from(path, self._offsets[path]):
            self._offsets[path] = offset
            yield batch

    def _apply(self, changes: list[Change]) -> None:
        """A value that was meant for another version, and that this one cannot read, is missing."""
        values: list[dict[str, Any]] = [
            dict.fromkeys(self._features if c.features is None else ()) for c in changes
        ]
        for name, (sent, rows) in by_name(
            [c.features for c in changes], lambda name, _: name in self._features
        ).items():
            for row, value in zip(
                range(len(sent)) if rows is None else rows,
                sound_values(self._features[name], sent),
                strict=True,
            ):
                values[row][name] = value
        for key, change, new in zip(
            category_keys([c.id for c in changes]).tolist(), changes, values, strict=True
        ):
            earlier = self.rows.get(key)
            text = msgspec.json.encode(msgspec.json.decode(earlier.features) | new if earlier else new)
            tag = xxhash.xxh3_64_intdigest(text, _SEED)
            self.rows[key] = ChangedRow(
                text, tag, change.features is None, value_count(text, self._separators)
            )

    def has_room_for(self, ids: Sequence[str]) -> bool:
        """A row that has changed already takes none."""
        new = {key for key in category_keys(ids).tolist() if key not in self.rows}
        return not new or len(self.rows) + len(new) <= MAX_CHANGED_ROWS
