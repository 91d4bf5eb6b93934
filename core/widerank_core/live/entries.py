"""The state of one live feature, as entries: a [4, n] array of uint64, sorted by owner and key.

    OWNER   the user whose state it is; for a counter across users, the key
    KEY     what is counted; for a history, the user
    TIME    the bits of a float64
    VALUE   a history's value, or the bits of two float32: a counter's impressions and clicks

A history has an entry for each of its values, the oldest first, and a counter has one for each key. An update
has the same form, so folding is merging. The form is stored, in versions and in Redis.
"""

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.features.vocabulary import find

OWNER, KEY, TIME, VALUE = range(4)
NO_ENTRIES = np.empty((4, 0), np.uint64)
MOST_ENTRIES = 10_000_000  # Of one feature. The oldest make room.


def as_entries(owners: Array, keys: Array, times: Array, values: Array) -> Array:
    return np.stack([owners, keys, times.astype(np.float64).view(np.uint64), values])


def times_of(entries: Array) -> Array:
    times: Array = entries[TIME].view(np.float64)
    return times


def pack_counts(counts: Array) -> Array:
    return np.ascontiguousarray(counts, np.float32).view(np.uint64)[:, 0]


def unpack_counts(values: Array) -> Array:
    return np.ascontiguousarray(values).view(np.float32).reshape(-1, 2)


def ranges(starts: Array, stops: Array) -> Column:
    """For each pair, the whole numbers from its start up to its stop."""
    lengths = stops - starts
    return Column.of_lists(
        np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths), lengths
    )


def places_of(entries: Array, owners: Array) -> Array:
    """Of the entries of these distinct, sorted owners."""
    return ranges(*(entries[OWNER].searchsorted(owners, side) for side in ("left", "right"))).values


def of_owner(entries: Array, owner: np.uint64) -> Array:
    owners = entries[OWNER]
    return entries[:, owners.searchsorted(owner) : owners.searchsorted(owner, "right")]


def replaced(entries: Array, places: Array, new: Array) -> Array:
    """Without the entries at `places`, and with `new` ones, whose owners must then have no others."""
    kept = np.ones(entries.shape[1], bool)
    kept[places] = False
    is_old = np.ones(kept.sum() + new.shape[1], bool)
    is_old[entries[OWNER][kept].searchsorted(new[OWNER]) + np.arange(new.shape[1])] = False
    merged = np.empty((4, len(is_old)), np.uint64)
    for row in range(4):  # One at a time, to spare memory.
        merged[row][is_old], merged[row][~is_old] = entries[row][kept], new[row]
    if (excess := merged.shape[1] - MOST_ENTRIES) > 0:
        is_old[:] = True
        is_old[np.argpartition(times_of(merged), excess)[:excess]] = False
        return merged.compress(is_old, axis=1)
    return merged


def counter_entries(entries: Array, keys: Array) -> tuple[Array, Array]:
    """Of one owner, or of a counter across users: each key's time and counts.

    An absent one has counts of 0.
    """
    if not entries.shape[1]:
        return np.zeros(len(keys)), np.zeros((len(keys), 2), np.float32)
    places = find(entries[KEY], keys)
    values = entries[VALUE].take(places)
    values[places < 0] = 0
    return times_of(entries).take(places), unpack_counts(values)
