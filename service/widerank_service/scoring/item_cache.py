"""A bounded cache of all that depends on an item alone, by a tag that hashes its id and inline features."""

import threading
from itertools import repeat

import numpy as np

from widerank_core.column import Array
from widerank_core.graphs import Arrays

LONGEST_LIST_BYTES = 256  # An array of objects holds a list per item, as bytes.
_INDEX_BYTES = 150  # What the dict and the ring need per item.
_PLACES = np.uint64(2**19 - 1)


class ItemCache:
    """When it is full, the oldest entries make room."""

    def __init__(self, example: Arrays, most_bytes: int) -> None:
        """`example` holds one item's arrays, for their shapes."""
        sizes = (array.nbytes + LONGEST_LIST_BYTES * array.dtype.hasobject for array in example.values())
        self.capacity = most_bytes // (_INDEX_BYTES + sum(sizes))
        # Slot 0 stands for "none". Pages that no item has reached take no memory.
        self._arrays = {
            name: np.zeros((self.capacity + 1, *a.shape[1:]), a.dtype) for name, a in example.items()
        }
        self._slots: dict[int, int] = {}
        self._tags = np.zeros(self.capacity + 1, np.uint64)
        # Both go by a tag's last bits. A guess at its slot is mostly right, and much quicker than the dict.
        self._guesses, self._sightings = np.zeros(_PLACES + 1, np.int32), np.zeros(_PLACES + 1, np.uint64)
        self._stored = 0
        self._lock = threading.Lock()

    def get(self, tags: Array) -> tuple[Arrays | None, Array]:
        """Copies of the cached rows (None if there are none), and the indices of those that are absent."""
        with self._lock:
            slots = self._guesses.take((tags & _PLACES).view(np.int64))
            (wrong,) = (self._tags.take(slots) != tags).nonzero()
            if len(wrong):
                slots[wrong] = list(map(self._slots.get, tags[wrong].tolist(), repeat(0)))
            (absent,) = (slots == 0).nonzero()
            if len(absent) == len(tags):
                return None, absent
            return {name: array.take(slots, axis=0) for name, array in self._arrays.items()}, absent

    def put(self, tags: Array, arrays: Arrays, will_return: Array) -> None:
        """Other items are kept from their second sighting on, so that passing ones push out nothing."""
        places = (tags & _PLACES).view(np.int64)
        wanted = will_return | (self._sightings[places] == tags)
        self._sightings[places] = tags
        for array in arrays.values():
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
            for name, array in self._arrays.items():
                array[slots] = arrays[name][rows]
            self._slots.update(zip(tags[rows].tolist(), slots.tolist(), strict=True))
