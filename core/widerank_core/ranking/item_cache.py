"""A bounded cache of all that depends on an item alone, by a tag that hashes its id and inline features."""

import secrets
import sys
import threading
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from widerank_core.column import Array

_INDEX_BYTES = 150  # What the dict and the ring need per item.
_SMALL_BYTES = 64
_FEW_TAGS = 32  # For so few, the dict is quicker than the guesses.
_PLACES = np.array(2**20 - 1, np.uint64)
_NONE = np.empty(0, np.int64)


def _places(tags: Array) -> Array:
    places: Array = (tags & _PLACES).view(np.int64)
    return places


class ItemCache:
    """A ring, in which the oldest entries make room. An array of objects holds a list per item, as bytes."""

    def __init__(self, example: Sequence[Array], most_bytes: int) -> None:
        """`example` holds one item's arrays, for their shapes."""
        self._lists = [place for place, array in enumerate(example) if array.dtype.hasobject]
        self._list_room = most_bytes // 2 if self._lists else 0
        self.capacity = (most_bytes - self._list_room) // (_INDEX_BYTES + sum(a.nbytes for a in example))
        # Slot 0 stands for "none". Pages that no item has reached take no memory.
        # The small arrays and the tag share a record, as each place in memory costs a cache miss.
        self._names = [
            str(place) if array.nbytes < _SMALL_BYTES and place not in self._lists else ""
            for place, array in enumerate(example)
        ]
        small = [(name, a.dtype, a.shape[1:]) for name, a in zip(self._names, example, strict=True) if name]
        self._records = np.zeros(self.capacity + 1, np.dtype([("tag", np.uint64), *small], align=True))
        self._arrays = [
            self._records[name] if name else np.zeros((self.capacity + 1, *a.shape[1:]), a.dtype)
            for name, a in zip(self._names, example, strict=True)
        ]
        self._tags = self._records["tag"]
        self._tags[0] = secrets.randbits(64)
        self._slots: dict[int, int] = {}
        self._list_bytes = np.zeros(self.capacity + 1, int)
        self._stored = 0  # How many items it has ever taken.
        # Both are indexed by a tag's low bits.
        self._guesses = np.zeros(_PLACES + 1, np.int32)  # The newest slot with them. It spares the dict.
        self._sightings = np.zeros(_PLACES + 1, np.uint64)  # The last tag that was offered with them.
        self._lock = threading.Lock()

    def get(self, tags: Array) -> tuple[list[Array] | None, Array]:
        """Copies of the cached rows (None if there are none), and the indices of those that are absent."""
        with self._lock:
            slots, records, absent = self._find_few(tags) if len(tags) <= _FEW_TAGS else self._find(tags)
            if len(absent) == len(tags):
                return None, absent
            pairs = zip(self._names, self._arrays, strict=True)
            return [records[name] if name else array.take(slots, axis=0) for name, array in pairs], absent

    def _find_few(self, tags: Array) -> tuple[Array, Array, Array]:
        found = list(map(self._slots.get, tags.tolist(), repeat(0)))
        slots = np.array(found, np.int64)
        return slots, self._records.take(slots), (slots == 0).nonzero()[0] if 0 in found else _NONE

    def _find(self, tags: Array) -> tuple[Array, Array, Array]:
        """Each tag's slot and record, and the indices of those that have none."""
        slots = self._guesses.take(_places(tags)).astype(np.int64)
        records = self._records.take(slots)
        (absent,) = (records["tag"] != tags).nonzero()
        shared = absent.compress(slots.take(absent))  # Another tag has their low bits.
        if len(shared):
            slots[shared], records[shared], _ = self._find_few(tags.take(shared))
            absent = absent.compress(slots.take(absent) == 0)
        return slots, records, absent

    def has_met_any(self, tags: Array) -> bool:
        """Whether one of them is cached, or was offered before. This counts as an offer."""
        return bool(self._sight(tags).any()) or not self._slots.keys().isdisjoint(tags.tolist())

    def _sight(self, tags: Array) -> Array:
        """Notes the tags, and tells which were noted before."""
        places = _places(tags)
        were_seen: Array = self._sightings.take(places) == tags
        self._sightings[places] = tags
        return were_seen

    def put(self, tags: Array, arrays: Sequence[Array], will_return: Array) -> None:
        """Items that `will_return` are kept at once, and others when they are offered a second time."""
        (wanted,) = (will_return | self._sight(tags)).nonzero()
        if not (self.capacity and len(wanted)):
            return
        with self._lock:
            offered = zip(tags[wanted].tolist(), wanted.tolist(), strict=True)
            new = {tag: row for tag, row in offered if tag not in self._slots}
            rows = np.fromiter(new.values(), np.int64, min(len(new), self.capacity))
            sizes = np.zeros(len(rows), int)
            for place in self._lists:
                sizes += np.fromiter(map(sys.getsizeof, arrays[place][rows]), int, len(rows))
            self._evict(len(self._slots) + len(rows) - self.capacity)
            while self._slots and sizes.sum() > self._list_room:
                self._evict(min(len(rows), len(self._slots)))
            rows = rows[: sizes.cumsum().searchsorted(self._list_room, side="right")]
            slots = self._slots_from(self._stored, len(rows))
            self._tags[slots] = tags[rows]
            self._guesses[_places(tags[rows])] = slots
            self._list_bytes[slots] = sizes[: len(rows)]
            for stored, array in zip(self._arrays, arrays, strict=True):
                stored[slots] = array.take(rows, axis=0)
            self._slots.update(zip(new, slots.tolist(), strict=False))
            self._stored += len(rows)
            self._list_room -= self._list_bytes[slots].sum()

    def _slots_from(self, number: int, count: int) -> Array:
        return np.arange(number, number + count) % self.capacity + 1

    def _evict(self, count: int) -> None:
        slots = self._slots_from(self._stored - len(self._slots), count)
        tags = self._tags[slots]
        for tag in tags.tolist():
            del self._slots[tag]
        places = _places(tags)
        self._guesses[places[self._guesses[places] == slots]] = 0
        self._list_room += self._list_bytes[slots].sum()
        for place in self._lists:
            self._arrays[place][slots] = 0
