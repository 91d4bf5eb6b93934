"""The fold: a feature's state and its updates in the order of time, which gives its value at any moment."""

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.features.kinds.categories import as_lists
from widerank_core.features.kinds.history import History
from widerank_core.features.vocabulary import KeyIndex, search
from widerank_core.live.definitions import Definition
from widerank_core.live.entries import (
    KEY,
    OWNER,
    VALUE,
    pack_counts,
    places_of,
    ranges,
    replaced,
    times_of,
    unpack_counts,
)

MOST_KEYS_PER_USER = 1_000  # Of one counter. The oldest make room.


class Timeline:
    """Updates of equal times keep their order."""

    def __init__(self, definition: Definition, state: Array, updates: Array) -> None:
        entries = np.concatenate([state, updates], axis=1)
        order = np.lexsort((times_of(entries), entries[KEY]))
        self._definition = definition
        self._entries = entries.take(order, axis=1)
        self._times = times_of(self._entries)
        keys = self._entries[KEY]
        # From when each entry is known. The state is known from the start.
        self._since = np.where(order < state.shape[1], -np.inf, self._times)
        # Each key's entries are one run.
        self._bounds = np.append(
            np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)]), len(keys)
        )
        self._runs = np.arange(len(self._bounds) - 1).repeat(np.diff(self._bounds))
        self._last = definition.feature.last if isinstance(definition.feature, History) else None
        self._totals = self._running_totals() if self._last is None else np.empty((0, 2))

    def _running_totals(self) -> Array:
        """A prefix sum within each run, with decay. Each pass doubles how far back a total reaches."""
        totals = unpack_counts(self._entries[VALUE]).astype(np.float64)
        shares = self._definition.kept_share(np.diff(self._times, prepend=0)).astype(np.float64)
        shares[self._bounds[:-1]] = 0
        reach = 1
        (open_places,) = shares.nonzero()
        while len(open_places):
            earlier = open_places - reach
            share = shares[open_places]
            totals[open_places] += totals.take(earlier, axis=0) * share[:, None]
            shares[open_places] = share = share * shares[earlier]
            open_places = open_places[share > 0]
            reach *= 2
        return totals

    def values(self, keys: Column, known_before: Array, now: Array) -> Column:
        """For each row, the feature's value at `now`, from the updates earlier than `known_before`."""
        starts, stops = self._known(keys.values, known_before.repeat(keys.lengths))
        if self._last is not None:
            places = ranges(np.maximum(starts, stops - self._last), stops)
            ages = now[places.owners] - self._times[places.values]
            places = places.keep_values(self._definition.kept_share(ages))
            return as_lists(lambda: self._entries[VALUE][places.values], places.lengths)
        totals = np.zeros((len(stops), 2))
        (seen,) = (stops > starts).nonzero()
        latest = stops[seen] - 1
        totals[seen] = (
            self._totals[latest]
            * self._definition.kept_share(now.repeat(keys.lengths)[seen] - self._times[latest])[:, None]
        )
        return self._definition.counts(keys, totals)

    def _known(self, keys: Array, before: Array) -> tuple[Array, Array]:
        """Where each key's run starts, and where its known entries stop."""
        runs = KeyIndex(self._entries[KEY][self._bounds[:-1]]).find(keys)
        moments, moment_of = np.unique(self._since, return_inverse=True)
        by_run_and_time = self._runs * (len(moments) + 1) + moment_of
        stops = search(by_run_and_time, runs * (len(moments) + 1) + search(moments, before))
        return np.where(runs < 0, stops, self._bounds[runs]), stops

    def state(self, known_before: float = np.inf) -> Array:
        """The entries that stand for the state and for the updates that are earlier than that."""
        starts = self._bounds[:-1]
        stops = starts + np.bincount(self._runs[self._since < known_before], minlength=len(starts))
        places = ranges(np.maximum(starts, stops - (self._last or 1)), stops).values
        entries = self._entries.take(places, axis=1)
        if self._last is None:
            entries[VALUE] = pack_counts(self._totals[places])
        return _without_oldest_keys(entries.take(entries[OWNER].argsort(kind="stable"), axis=1))


def _without_oldest_keys(entries: Array) -> Array:
    owners = entries[OWNER]
    if not (owners[MOST_KEYS_PER_USER:] == owners[:-MOST_KEYS_PER_USER]).any():
        return entries
    newest_first = np.lexsort((-times_of(entries), owners))
    ranks = np.arange(len(owners)) - owners.searchsorted(owners)
    return entries.take(np.sort(newest_first[ranks < MOST_KEYS_PER_USER]), axis=1)


def folded(definition: Definition, state: Array, updates: Array) -> Array:
    """A whole state with these updates."""
    places = places_of(state, np.unique(updates[OWNER]))
    return replaced(state, places, Timeline(definition, state.take(places, axis=1), updates).state())
