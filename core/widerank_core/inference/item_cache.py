"""A bounded cache of all that depends on an item alone, by a tag that hashes its id and inline features."""

import threading
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from widerank_core.column import Array

LONGEST_LIST_BYTES = 256  # An array of objects holds a list per item, as bytes.
_INDEX_BYTES = 150  # What the dict and the ring need per item.
_PLACES = np.uint64(2**19 - 1)


class ItemCache:
    """When it is full, the oldest entries make room."""

    def __init__(self, example: Sequence[Array], most_bytes: int) -> None:
        """`example` holds one item's arrays, for their shapes."""
        sizes = (array.nbytes + LONGEST_LIST_BYTES * array.dtype.hasobject for array in example)
        self.capacity = most_bytes // (_INDEX_BYTES + sum(sizes))
        # Slot 0 stands for "none". Pages that no item has reached take no memory.
        self._arrays = [np.zeros((self.capacity + 1, *a.shape[1:]), a.dtype) for a in example]
        self._slots: dict[int, int] = {}
        self._tags = np.zeros(self.capacity + 1, np.uint64)
        # Both are indexed by a tag's low bits. `_guesses` is a direct-mapped shortcut past the dict, and
        # `_sightings` remembers the tags that were offered once.
        self._guesses, self._sightings = np.zeros(_PLACES + 1, np.int32), np.zeros(_PLACES + 1, np.uint64)
        self._stored = 0
        self._lock = threading.Lock()

    def get(self, tags: Array) -> tuple[list[Array] | None, Array]:
        """Copies of the cached rows (None if there are none), and the indices of those that are absent."""
        with self._lock:
            slots = self._guesses.take((tags & _PLACES).view(np.int64))
            (wrong,) = (self._tags.take(slots) != tags).nonzero()
            if len(wrong):
                slots[wrong] = list(map(self._slots.get, tags[wrong].tolist(), repeat(0)))
            (absent,) = (slots == 0).nonzero()
            if len(absent) == len(tags):
                return None, absent
            return [array.take(slots, axis=0) for array in self._arrays], absent

    def put(self, tags: Array, arrays: Sequence[Array], will_return: Array) -> None:
        """Items that `will_return` are kept at once, and others when they are offered a second time."""
        places = (tags & _PLACES).view(np.int64)
        wanted = will_return | (self._sightings[places] == tags)
        self._sightings[places] = tags
        for array in arrays:
            if array.dtype.hasobject:
                wanted &= np.fromiter(map(len, array), np.int64, len(tags)) <= LONGEST_LIST_BYTES
        if not (self.capacity and wanted.any()):
            return
        with self._lock:
            offered = zip(tags[wanted].tolist(), wanted.nonzero()[0].tolist(), strict=True)
            rows = list({tag: row for tag, row in offered if tag not in self._slots}.values())[
                : self.capacity
            ]
            numbers = np.arange(self._stored, self._stored + len(rows))
            slots, self._stored = numbers % self.capacity + 1, self._stored + len(rows)
            for evicted in self._tags[slots[numbers >= self.capacity]].tolist():
                del self._slots[evicted]
            self._tags[slots], self._guesses[places[rows]] = tags[rows], slots
            for stored, array in zip(self._arrays, arrays, strict=True):
                stored[slots] = array[rows]
            self._slots.update(zip(tags[rows].tolist(), slots.tolist(), strict=True))
