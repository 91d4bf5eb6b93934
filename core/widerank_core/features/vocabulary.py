"""Vocabulary tables: sorted arrays of category keys, in which a key's place gives its index."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, count, pairwise, repeat
from typing import Protocol

import numpy as np

from widerank_core.column import Array
from widerank_core.features.field import FIRST_VALUE_INDEX, MISSING_INDEX, OOV_INDEX
from widerank_core.hashing import MISSING_KEY, digest, text_key

_MOST_MERGED_KEYS, _MOST_INDEXED_KEYS = 2**20, 2**21  # Larger tables stay mapped, and shared between workers.
_FEW_KEYS = 100
_MOST_KEYS_IN_A_DICT = 2**18  # About 30 MB.
_KEYS_AT_ONCE = 10_000  # A dict is built in parts, so that other threads get their turn.


@dataclass(slots=True)
class Query:
    """Keys to look up in several tables, end to end."""

    tables: tuple[str, ...]  # By their digests.
    sizes: list[int]
    keys: Array

    def __add__(self, other: "Query") -> "Query":
        return Query(
            self.tables + other.tables, self.sizes + other.sizes, np.concatenate([self.keys, other.keys])
        )

    def by_table(self) -> list[tuple[str, Array]]:
        bounds = pairwise(accumulate(self.sizes, initial=0))
        return [
            (table, self.keys[start:stop]) for table, (start, stop) in zip(self.tables, bounds, strict=True)
        ]

    def tags(self) -> Array:
        """The keys, made to differ between tables."""
        tags: Array = self.keys ^ _salts(self.tables).repeat(self.sizes)
        return tags


def table_salt(table: str) -> np.uint64:
    return np.uint64(text_key(table))


@lru_cache(1024)
def _salts(tables: tuple[str, ...]) -> Array:
    return np.array(list(map(table_salt, tables)), np.uint64)


class Vocabularies(Protocol):
    def lookup(self, query: Query) -> Array:
        """The index of every key within its field."""
        ...


def table_digest(keys: Array) -> str:
    return digest(np.ascontiguousarray(keys, "<u8").data)


def search(ordered: Array, values: Array) -> Array:
    """`searchsorted`. For many values, searching in their order is several times faster."""
    if len(values) < 256:
        return ordered.searchsorted(values)
    order = values.argsort()
    places = np.empty(len(values), np.int64)
    places[order] = ordered.searchsorted(values[order])
    return places


def find(sorted_keys: Array, keys: Array) -> Array:
    """The place of each key in a sorted array, or -1."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    places = search(sorted_keys, keys)
    places[sorted_keys.take(places, mode="clip") != keys] = -1
    return places


class KeyIndex:
    """`find` in one array, several times faster.

    A few keys are found in a dict. Of many, most are found where their low bits lead.
    """

    def __init__(self, sorted_keys: Array) -> None:
        self.keys = sorted_keys

    @cached_property
    def _guesses(self) -> tuple[Array, Array]:
        """By low bits: the place of a key that has them, and whether several have."""
        size = 4 << len(self.keys).bit_length()
        low_bits = self.keys.view(np.int64) & (size - 1)
        places = np.arange(len(self.keys), dtype=np.int32)
        guesses = np.full(size, -1, np.int32)
        guesses[low_bits] = places
        is_contested = np.zeros(size, bool)
        is_contested[low_bits[guesses[low_bits] != places]] = True
        return guesses, is_contested

    @cached_property
    def _places(self) -> dict[int, int]:
        places: dict[int, int] = {}
        for start in range(0, len(self.keys), _KEYS_AT_ONCE):
            places.update(zip(self.keys[start : start + _KEYS_AT_ONCE].tolist(), count(start)))
        return places

    def find(self, keys: Array) -> Array:
        if len(keys) <= _FEW_KEYS and len(self.keys) <= _MOST_KEYS_IN_A_DICT:
            return np.fromiter(map(self._places.get, keys.tolist(), repeat(-1)), np.int64, len(keys))
        if len(keys) <= _FEW_KEYS or not 0 < len(self.keys) <= _MOST_INDEXED_KEYS:
            return find(self.keys, keys)
        guesses, is_contested = self._guesses
        low_bits = keys.view(np.int64) & (len(guesses) - 1)
        places = guesses.take(low_bits).astype(np.int64)
        (wrong,) = ((self.keys.take(places) != keys) & (places >= 0)).nonzero()
        places[wrong] = -1
        contested = wrong.compress(is_contested.take(low_bits.take(wrong)))
        if len(contested):
            places[contested] = find(self.keys, keys.take(contested))
        return places


class ArrayVocabularies:
    """Tables that are in memory or mapped from a version's folder."""

    def __init__(self, tables: Mapping[str, Array]) -> None:
        self.tables = tables

    def lookup(self, query: Query) -> Array:
        answers = [find(self.tables[table], keys) for table, keys in query.by_table()]
        # -1 becomes OOV_INDEX.
        indices: Array = np.concatenate([np.empty(0, np.int64), *answers]) + FIRST_VALUE_INDEX
        indices[query.keys == MISSING_KEY] = MISSING_INDEX
        return indices


class MergedVocabularies:
    """Small tables as one, so that a look-up costs the same however many tables it is for."""

    def __init__(self, tables: Mapping[str, Array]) -> None:
        tags = np.concatenate(
            [
                np.empty(0, np.uint64),
                *(np.append(keys, MISSING_KEY) ^ table_salt(table) for table, keys in tables.items()),
            ]
        )
        indices = [
            np.append(np.arange(len(keys)) + FIRST_VALUE_INDEX, MISSING_INDEX) for keys in tables.values()
        ]
        order = tags.argsort()
        self._index = KeyIndex(tags[order])
        self._indices = np.concatenate([*indices, [OOV_INDEX]])[np.append(order, -1)]

    def lookup(self, query: Query) -> Array:
        indices: Array = self._indices.take(self._index.find(query.tags()))
        return indices


def in_memory(tables: Mapping[str, Array]) -> Vocabularies:
    return (
        MergedVocabularies(tables)
        if sum(map(len, tables.values())) <= _MOST_MERGED_KEYS
        else ArrayVocabularies(tables)
    )
