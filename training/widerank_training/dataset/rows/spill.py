"""A log parsed once and kept on disk, with hashes that recognise each row and its copies.

Copies are rows with equal features and time, whatever their label. Each row gets three hashes:

    IDENTITY      shared by all copies
    FINGERPRINT   its own: from its identity, its label and its number among identical rows
    SPLIT_KEY     decides its side of the split

The split key is the identity, so copies stay together: a model must not be tested on a row that it has
memorised. But a row with many copies, such as one of a few device and country pairs, is a frequent event and
not a duplicate, and every side needs its share of it. Its split key is its fingerprint.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Column, Table, concat_rows, keep_rows, row_count, value_count
from widerank_core.features.crosses import cross_keys
from widerank_core.features.feature import Feature
from widerank_core.features.vocabulary import find
from widerank_core.hashing import GOLDEN, MISSING_KEY, float_keys, scramble
from widerank_core.io.database import database, insert, stream
from widerank_core.io.rows import LABEL, REQUEST, TIME
from widerank_core.io.table_files import append_table, read_tables

IDENTITY, FINGERPRINT, SPLIT_KEY, ROW = "#identity", "#fingerprint", "#split key", "#row"
_CONTENT = "#content"
_SAMPLE_VALUES = 16_000_000
_MOST_COPIES = 16
_FEWEST_IDENTITIES = 100  # A log with fewer distinct rows is split row by row.
_FEWEST_DUPLICATED_CLICKS = 10


def content_hashes(table: Table, features: Mapping[str, Feature]) -> Array:
    """A hash of each row's features and time, which neither their spelling nor their order changes."""
    keys = {
        name: feature.value_keys(table[name]) for name, feature in features.items() if not feature.is_live
    }
    if TIME in table:
        keys[TIME] = Column(float_keys(table[TIME].values))
    total = np.zeros(row_count(table), np.uint64)
    for name, column in keys.items():
        salted = cross_keys(name, column).values
        total += salted if column.offsets is None else np.add.reduceat(salted, column.starts)
    return total


def with_identities(table: Table, features: Mapping[str, Feature]) -> Table:
    """For rows that another run parsed, perhaps with other features."""
    identities = Column(scramble(content_hashes(table, features)))
    return table | {IDENTITY: identities, SPLIT_KEY: identities}


def unit_keys(table: Table, otherwise: str = SPLIT_KEY) -> Array:
    """Equal for rows that belong together: those of a request or, where they name none, copies."""
    if REQUEST not in table:
        return table[otherwise].values
    return np.where(table[REQUEST].values == MISSING_KEY, table[otherwise].values, table[REQUEST].values)


def is_frequent(table: Table) -> Array:
    """For each row, whether it is split apart from its copies."""
    frequent: Array = table[SPLIT_KEY].values != table[IDENTITY].values
    return frequent


def has_duplicates(table: Table) -> bool:
    """Whether copies mostly share their label.

    Real impressions do not, but rows that a join multiplied do.
    """
    copies = np.unique(table[SPLIT_KEY].values, return_inverse=True)[1]
    sizes, clicks = np.bincount(copies), np.bincount(copies, table[LABEL].values)
    all_clicks = (clicks == sizes)[(clicks > 0) & (sizes > 1)]
    return bool(all_clicks.sum() >= _FEWEST_DUPLICATED_CLICKS and all_clicks.mean() > 0.6)


@dataclass(frozen=True)
class Spill:
    folder: Path
    rows: int
    values: int
    positives: int
    repeats: int  # Rows that are identical to an earlier one.
    frequent: Array  # The sorted content hashes of the rows that recur often.

    @classmethod
    def write(cls, folder: Path, tables: Iterable[Table], features: Mapping[str, Feature]) -> "Spill":
        folder.mkdir()
        (folder / "rows").touch()
        rows = values = positives = 0
        with database(folder) as connection:
            connection.execute("CREATE TABLE hashes (content UBIGINT, label BOOLEAN, place BIGINT)")
            for table in tables:
                content = content_hashes(table, features)
                labels = table[LABEL].values == 1
                append_table(folder / "rows", table | {_CONTENT: Column(content)})
                insert(connection, "hashes", content, labels, np.arange(len(content)) + rows)
                rows += len(content)
                values += value_count(table)
                positives += int(labels.sum())
            # A sort spills to disk at any size. A hash table of all rows would not.
            copies = _Copies(folder / "counts", rows)
            for batch in filter(len, stream(connection, "FROM hashes ORDER BY content, label, place")):
                copies.add(*(column.to_numpy(zero_copy_only=False) for column in batch.columns))
        return cls(folder, rows, values, positives, copies.repeats, copies.frequent())

    def tables(self, names: Collection[str] | None = None) -> Iterator[Table]:
        start = 0
        wanted = None if names is None else {*names, LABEL, ROW, _CONTENT}
        with (self.folder / "counts").open("rb") as counts:
            for table in read_tables(self.folder / "rows", wanted):
                content = table.pop(_CONTENT).values
                labels = cross_keys(LABEL, Column(float_keys(table[LABEL].values))).values
                earlier = np.frombuffer(counts.read(4 * len(content)), np.uint32)
                identities, fingerprints = scramble(content), scramble(content + labels + earlier * GOLDEN)
                table[IDENTITY], table[FINGERPRINT] = Column(identities), Column(fingerprints)
                table[SPLIT_KEY] = Column(
                    np.where(find(self.frequent, content) < 0, identities, fingerprints)
                )
                table.setdefault(ROW, Column(np.arange(start, start + len(content))))
                start += len(content)
                yield table

    @property
    def minority_rows(self) -> int:
        """Those of the rarer class, which are usually the clicks."""
        return min(self.positives, self.rows - self.positives)

    def share_for(self, most_rows: int, of: float = 1.0) -> float:
        """The share of rows that makes a sample of bounded size from `of` times this log."""
        return min(1.0, most_rows / max(self.rows * of, 1), _SAMPLE_VALUES / max(self.values * of, 1))


class _Copies:
    """Takes rows sorted by content and label. It writes down how many identical rows came before each."""

    def __init__(self, path: Path, rows: int) -> None:
        # Written out, not sparse: a full disk must fail here and not as a fault in the mapping.
        with path.open("wb") as file:
            for _ in range(rows // 2**20 + 1):
                file.write(bytes(4 * min(rows + 1, 2**20)))
        self._earlier = np.memmap(path, np.uint32, "r+")
        self.repeats = self._identities = 0
        # Columns of content, negatives and positives. A batch's last content may go on in the next batch.
        self._open = np.zeros((3, 0), np.uint64)
        self._kept = [np.zeros((3, 0), np.uint64)]

    def add(self, content: Array, labels: Array, places: Array) -> None:
        distinct, codes = np.unique(content, return_inverse=True)
        cells = 2 * codes + labels
        counts = np.bincount(cells, minlength=2 * len(distinct)).reshape(-1, 2).T.astype(np.uint64)
        groups = np.vstack([distinct, counts])
        earlier = np.arange(len(cells)) - cells.searchsorted(cells)
        if self._open.size and self._open[0, 0] == distinct[0]:
            earlier[codes == 0] += self._open[1:, 0].astype(np.int64)[cells[codes == 0]]
            groups[1:, :1] += self._open[1:]
        else:
            groups = np.hstack([self._open, groups])
        self._earlier[places[earlier > 0]] = earlier[earlier > 0]
        self.repeats += int(np.count_nonzero(earlier))
        closed = groups[:, :-1]
        self._open = groups[:, -1:]
        self._identities += closed.shape[1]
        self._kept.append(
            closed[:, (closed[1:].sum(axis=0) > _MOST_COPIES) | (self._identities < _FEWEST_IDENTITIES)]
        )

    def frequent(self) -> Array:
        content, negatives, positives = np.hstack([*self._kept, self._open])
        if self._identities < _FEWEST_IDENTITIES:
            return np.array(content)
        often = negatives + positives > _MOST_COPIES
        # Many rows with so many copies that are all clicks come from a faulty join. Then only those
        # with both labels are frequent events.
        if (often & (negatives == 0)).sum() >= _FEWEST_DUPLICATED_CLICKS:
            often &= (negatives > 0) & (positives > 0)
        return np.array(content[often])


def sampled(table: Table, share: float) -> Table:
    """The rows with the lowest fingerprints: the same rows, whatever the log's order."""
    return keep_rows(table, table[FINGERPRINT].values <= np.uint64(min(int(share * 2**64), 2**64 - 1)))


def concat_shuffled(tables: Iterable[Table]) -> Table:
    """One table in the order of its fingerprints, which is a random one."""
    table = concat_rows(list(tables))
    order = table[FINGERPRINT].values.argsort()
    return {name: table.pop(name).take(order) for name in list(table)}
