"""Counting category values out of core, and choosing vocabularies from the counts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table, merged
from widerank_core.spec import Training
from widerank_core.values import MISSING_KEY
from widerank_training.logs.database import Database, database, insert

_VALUES_AT_ONCE = 10_000_000


@dataclass(frozen=True)
class Counts:
    """One feature's values, those with the best claim to a row first.

    Values past the vocabulary are kept too, up to twice the cap, so that counts add up across warm starts.
    """

    keys: Array
    counts: Array

    def vocabulary(self, training: Training) -> tuple[Array, Array]:
        """The sorted keys that get a row, and their counts."""
        size = min(training.max_vocabulary, int((self.counts >= training.min_count).sum()))
        order = self.keys[:size].argsort()
        return self.keys[order], self.counts[order]


def count_values(
    tables: Iterable[Table],
    features: Sequence[str],
    earlier: Mapping[str, Counts],
    training: Training,
    scratch: Path,
) -> dict[str, Counts]:
    with database(scratch) as connection:
        for number, name in enumerate(features):
            connection.execute(f"CREATE TABLE counts{number} (key UBIGINT, count BIGINT, today BOOLEAN)")
            if name in earlier:
                _add(connection, number, earlier[name].keys, earlier[name].counts, today=False)
        for table in merged(({name: table[name] for name in features} for table in tables), _VALUES_AT_ONCE):
            for number, name in enumerate(features):
                _add(connection, number, *np.unique(table[name].values, return_counts=True), today=True)
        return {name: _ranked(connection, number, training) for number, name in enumerate(features)}


def _add(connection: Database, number: int, keys: Array, counts: Array, today: bool) -> None:
    insert(connection, f"counts{number}", keys, counts, np.full(len(keys), today))


def _ranked(connection: Database, number: int, training: Training) -> Counts:
    # At the cap, a value that is still in use goes before one that was only common in the past.
    query = f"""
        SELECT key, sum(count)::BIGINT AS total FROM counts{number} WHERE key != $1 GROUP BY key
        ORDER BY total >= $2 DESC, bool_or(today) DESC, total DESC, key LIMIT $3"""
    found = connection.execute(query, [int(MISSING_KEY), training.min_count, 2 * training.max_vocabulary])
    columns = found.fetchnumpy()
    connection.execute(f"DROP TABLE counts{number}")
    return Counts(np.asarray(columns["key"], np.uint64), np.asarray(columns["total"], np.int64))
