"""A bounded cache of all that depends on a catalog item alone, by the item's place in the catalog."""

import threading

import numpy as np

from widerank_core.column import Array
from widerank_core.graphs import Arrays


class ItemCache:
    """When it is full, the oldest entries make room."""

    def __init__(self, items: int, example: Arrays, most_bytes: int) -> None:
        """`example` holds one item's arrays, for their shapes."""
        self.capacity = min(items, most_bytes // sum(array.nbytes for array in example.values()))
        # The extra last place and slot stand for "none", so that -1 can index them.
        self._slots = np.full(items + 1, -1, np.int32)
        self._owners = np.full(self.capacity, -1, np.int64)
        self._arrays = {
            name: np.zeros((self.capacity + 1, a.shape[1]), a.dtype) for name, a in example.items()
        }
        self._next = 0
        self._lock = threading.Lock()

    def get(self, places: Array) -> tuple[Arrays | None, Array]:
        """Copies of the cached rows (None if there are none), and the indices of those that are absent."""
        with self._lock:
            slots = self._slots.take(places)
            absent = np.flatnonzero(slots < 0)
            if len(absent) == len(places):
                return None, absent
            return {name: array.take(slots, axis=0) for name, array in self._arrays.items()}, absent

    def put(self, places: Array, arrays: Arrays) -> None:
        """A place of -1 is skipped."""
        if not self.capacity or places.max() < 0:
            return
        places, rows = np.unique(places, return_index=True)
        with self._lock:
            new = np.flatnonzero((places >= 0) & (self._slots[places] < 0))[: self.capacity]
            slots = (self._next + np.arange(len(new))) % self.capacity
            self._next = (self._next + len(new)) % self.capacity
            self._slots[self._owners[slots]] = -1
            self._owners[slots], self._slots[places[new]] = places[new], slots
            for name, array in self._arrays.items():
                array[slots] = arrays[name][rows[new]]
