"""Counting category values out of core, and choosing vocabularies from the counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.hashing import MISSING_KEY
from widerank_core.io.database import Database, insert
from widerank_core.spec.schema import Training


@dataclass(frozen=True)
class Counts:
    """One feature's values, in the order in which they enter the vocabulary.

    Values past the vocabulary are kept too, up to twice the cap, so that counts add up across warm starts.
    """

    keys: Array
    counts: Array

    def vocabulary(self, training: Training) -> tuple[Array, Array]:
        """The sorted keys of the vocabulary, and their counts."""
        size = min(training.max_vocabulary, int((self.counts >= training.min_count).sum()))
        order = self.keys[:size].argsort()
        return self.keys[order], self.counts[order]


class ValueCounter:
    """Counts in DuckDB, which spills to disk."""

    def __init__(self, connection: Database, features: Sequence[str], earlier: Mapping[str, Counts]) -> None:
        self._connection = connection
        self._tables = {name: f"counts{number}" for number, name in enumerate(features)}
        for name, table in self._tables.items():
            connection.execute(f"CREATE TABLE {table} (key UBIGINT, count BIGINT, today BOOLEAN)")
            if name in earlier:
                self._insert(name, earlier[name].keys, earlier[name].counts, today=False)

    def add(self, table: Table) -> None:
        for name in self._tables:
            self._insert(name, *np.unique(table[name].values, return_counts=True), today=True)

    def _insert(self, name: str, keys: Array, counts: Array, today: bool) -> None:
        insert(self._connection, self._tables[name], keys, counts, np.full(len(keys), today))

    def totals(self, name: str, training: Training) -> Counts:
        # At the cap, a value that is still in use goes before one that was only common in the past.
        query = f"""
            SELECT key, sum(count)::BIGINT AS total FROM {self._tables[name]} WHERE key != $1 GROUP BY key
            ORDER BY total >= $2 DESC, bool_or(today) DESC, total DESC, key LIMIT $3"""
        parameters = [int(MISSING_KEY), training.min_count, 2 * training.max_vocabulary]
        columns = self._connection.execute(query, parameters).fetchnumpy()
        self._connection.execute(f"DROP TABLE {self._tables[name]}")
        return Counts(np.asarray(columns["key"], np.uint64), np.asarray(columns["total"], np.int64))
