"""A worker's caches of the vocabularies in Redis. Tables are named by their content, so none goes stale."""

import threading
from itertools import accumulate, compress

import numpy as np

from widerank_core.column import Array
from widerank_core.features.vocabulary import Query, Vocabularies, in_memory
from widerank_service.redis.tables import MOST_KEYS_FOR_REDIS, RedisVocabularies

_PROBES = 4


class WholeVocabularies:
    """A copy of all of a version's tables, so that no request has to ask Redis."""

    def __init__(self, source: RedisVocabularies) -> None:
        self._source = source  # Holding it keeps the tables in Redis, for the workers that start later.
        self._copy = in_memory({table: source.whole(table) for table in source.sizes})

    def lookup(self, query: Query) -> Array:
        return self._copy.lookup(query)


class IndexCache:
    """An open-addressed hash table in two arrays, for all of a worker's vocabularies. 12 bytes an entry."""

    def __init__(self, entries: int) -> None:
        size = 2 ** (entries.bit_length() - 1)
        self._mask = np.uint64(size - 1)
        self._tags = np.zeros(size + _PROBES, np.uint64)
        self._indices = np.full(size + _PROBES, -1, np.int32)
        self._lock = threading.Lock()
        self._writes = 0
        self.hits = self.misses = 0

    def get(self, tags: Array) -> tuple[Array, Array]:
        """Each tag's index, and the places of the tags that are not cached."""
        slots = (tags & self._mask).view(np.int64)
        with self._lock:
            indices = self._indices.take(slots)
            absent = np.flatnonzero(self._tags.take(slots) != tags)
            if len(absent):
                nearby = slots[absent, None] + np.arange(1, _PROBES)
                which, probe = np.nonzero(self._tags.take(nearby) == tags[absent, None])
                indices[absent] = -1
                indices[absent[which]] = self._indices[nearby[which, probe]]
            absent = np.flatnonzero(indices < 0)
            self.hits += len(tags) - len(absent)
            self.misses += len(absent)
        return indices.astype(np.int64), absent

    def put(self, tags: Array, indices: Array) -> None:
        """Each takes a free slot nearby, or else evicts one.

        Where several want the same slot, the last wins.
        """
        slots = (tags & self._mask).view(np.int64)
        with self._lock:
            self._writes += 1
            free = self._indices.take(slots[:, None] + np.arange(_PROBES)) < 0
            slots = slots + np.where(free.any(axis=1), free.argmax(axis=1), self._writes % _PROBES)
            self._tags[slots] = tags
            won = self._tags[slots] == tags
            self._indices[slots[won]] = indices[won]


class CachedVocabularies:
    """Asks its source once per call, and only for what the cache lacks."""

    def __init__(self, cache: IndexCache, source: Vocabularies) -> None:
        self._cache = cache
        self._source = source

    def lookup(self, query: Query) -> Array:
        if len(query.keys) > MOST_KEYS_FOR_REDIS:  # They would only flush the cache.
            return self._source.lookup(query)
        tags = query.tags()
        indices, absent = self._cache.get(tags)
        if len(absent):
            sizes = np.diff(absent.searchsorted([0, *accumulate(query.sizes)])).tolist()
            misses = Query(
                tuple(compress(query.tables, sizes)), list(filter(None, sizes)), query.keys[absent]
            )
            found = indices[absent] = self._source.lookup(misses)
            self._cache.put(tags[absent], found)
        return indices
