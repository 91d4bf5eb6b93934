"""Vocabulary tables: sorted arrays of category keys, in which a key's place gives its index."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from widerank_core.column import Array
from widerank_core.features.field import FIRST_VALUE_INDEX, MISSING_INDEX
from widerank_core.hashing import MISSING_KEY, digest

Query = tuple[str, Array]


class Vocabularies(Protocol):
    def lookup(self, queries: Sequence[Query]) -> list[Array]:
        """For each (table digest, keys), the index of every key within its field."""
        ...


def table_digest(keys: Array) -> str:
    return digest(np.ascontiguousarray(keys, "<u8").data)


def find(sorted_keys: Array, keys: Array) -> Array:
    """The place of each key in a sorted array, or -1."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    if len(keys) < 256:
        places = sorted_keys.searchsorted(keys)
    else:  # Searching in order is several times faster than at random.
        order = keys.argsort()
        places = np.empty(len(keys), np.int64)
        places[order] = sorted_keys.searchsorted(keys[order])
    places[sorted_keys.take(places, mode="clip") != keys] = -1
    return places


class ArrayVocabularies:
    """Tables that are in memory or mapped from a version's folder."""

    def __init__(self, tables: Mapping[str, Array]) -> None:
        self.tables = tables

    def lookup(self, queries: Sequence[Query]) -> list[Array]:
        answers = []
        for table, keys in queries:
            indices = find(self.tables[table], keys) + FIRST_VALUE_INDEX  # -1 becomes OOV_INDEX.
            indices[keys == MISSING_KEY] = MISSING_INDEX
            answers.append(indices)
        return answers
