"""A log parsed once and kept on disk, with a fingerprint for each row."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from widerank_core.column import Array, Column, Table, concat_rows, keep_rows, row_count, value_count
from widerank_core.features.crosses import cross_keys
from widerank_core.features.feature import Feature
from widerank_core.hashing import GOLDEN, float_keys, scramble
from widerank_core.io.database import database, insert, stream
from widerank_core.io.rows import LABEL, TIME
from widerank_core.io.table_files import append_table, read_tables

FINGERPRINT, ROW = "#fingerprint", "#row"
_CONTENT = "#content"
_SAMPLE_VALUES = 16_000_000


def content_hashes(table: Table, features: Mapping[str, Feature]) -> Array:
    """A hash of each row's parsed values, which neither their spelling nor their order changes."""
    keys = {name: feature.value_keys(table[name]) for name, feature in features.items()}
    keys |= {name: Column(float_keys(table[name].values)) for name in (LABEL, TIME) if name in table}
    total = np.zeros(row_count(table), np.uint64)
    for name, column in keys.items():
        salted = cross_keys(name, column).values
        total += salted if column.offsets is None else np.add.reduceat(salted, column.starts)
    return total


@dataclass(frozen=True)
class Spill:
    """A row's fingerprint hashes its content and its count among identical rows."""

    folder: Path
    rows: int
    values: int
    repeats: int  # Rows that are identical to an earlier one.

    @classmethod
    def write(cls, folder: Path, tables: Iterable[Table], features: Mapping[str, Feature]) -> "Spill":
        folder.mkdir()
        (folder / "rows").touch()
        rows = values = repeats = 0
        with database(folder) as connection:
            connection.execute("CREATE TABLE hashes (content UBIGINT, place BIGINT)")
            for table in tables:
                content = content_hashes(table, features)
                append_table(folder / "rows", table | {_CONTENT: Column(content)})
                insert(connection, "hashes", content, np.arange(len(content)) + rows)
                rows, values = rows + len(content), values + value_count(table)
            # Written out, not sparse: a full disk must fail here and not as a fault in the mapping.
            with (folder / "counts").open("wb") as file:
                for _ in range(rows // 2**20 + 1):
                    file.write(bytes(4 * min(rows + 1, 2**20)))
            counts = np.memmap(folder / "counts", np.uint32, "r+")
            # A sort spills to disk at any size. A hash table of all rows would not.
            for places, earlier in _repeats(stream(connection, "FROM hashes ORDER BY content, place")):
                counts[places] = earlier
                repeats += len(places)
            counts.flush()
        return cls(folder, rows, values, repeats)

    def tables(self, names: Collection[str] | None = None) -> Iterator[Table]:
        start = 0
        with (self.folder / "counts").open("rb") as counts:
            for table in read_tables(self.folder / "rows", None if names is None else {*names, _CONTENT}):
                content = table.pop(_CONTENT).values
                earlier = np.frombuffer(counts.read(4 * len(content)), np.uint32)
                table[FINGERPRINT] = Column(scramble(content + earlier * GOLDEN))
                table[ROW] = Column(np.arange(start, start + len(content)))
                start += len(content)
                yield table

    def share_for(self, most_rows: int, of: float = 1.0) -> float:
        """The share of rows that makes a sample of bounded size from `of` times this log."""
        return min(1.0, most_rows / max(self.rows * of, 1), _SAMPLE_VALUES / max(self.values * of, 1))


def _repeats(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Array, Array]]:
    """From rows sorted by content: the places of the repeats, and how many of each came before."""
    last, run = None, 0
    for batch in filter(len, batches):
        content, places = (column.to_numpy() for column in batch.columns)
        earlier = np.arange(len(content)) - content.searchsorted(content)
        if last is not None:
            earlier[content == last] += run
        last, run = content[-1], int(earlier[-1]) + 1
        yield places[earlier > 0], earlier[earlier > 0]


def sampled(table: Table, share: float) -> Table:
    """The rows with the lowest fingerprints: the same rows, whatever the log's order."""
    return keep_rows(table, table[FINGERPRINT].values <= np.uint64(min(int(share * 2**64), 2**64 - 1)))


def concat_shuffled(tables: Iterable[Table]) -> Table:
    """One table in the order of its fingerprints, which is a random one."""
    table = concat_rows(list(tables))
    order = table[FINGERPRINT].values.argsort()
    return {name: table.pop(name).take(order) for name in list(table)}
