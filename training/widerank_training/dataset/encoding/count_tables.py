"""Building the target statistics' table, and giving each training row the counts of the other rows.

A row must not see its own label, nor that of a copy, so those of all its copies are taken off its counts. A
warm start adds today's rows to the earlier table. A row that the earlier version may have counted is not
counted again, and sees only today's rows, as its label is somewhere in that table.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Column, Table, row_count
from widerank_core.features.crosses import keys_for_crosses
from widerank_core.features.layout import Layout
from widerank_core.features.target_statistics import (
    NUMBER_SHIFT,
    CountTable,
    combination_keys,
    statistic_keys,
)
from widerank_core.io.rows import LABEL
from widerank_training.dataset.encoding.examples import OTHER_COUNTS
from widerank_training.dataset.encoding.tally import Tally
from widerank_training.dataset.lineage.previous import PreviousVersion
from widerank_training.dataset.rows.spill import IDENTITY

MOST_KEYS = 8_000_000  # Of all statistics together, at 16 bytes each. The rarest values make room.


def own_counts(table: Table) -> Array:
    """[n, 2]: one row, and its click if it has one."""
    return np.stack([np.ones(row_count(table), np.float32), table[LABEL].values], axis=1)


def _keys_of(layout: Layout, table: Table) -> Array:
    """[n, target statistics]"""
    fields = layout.joined_by(layout.target_statistics)
    return statistic_keys(layout.target_statistics, keys_for_crosses(fields, table))


@dataclass(frozen=True)
class TrainingCounts:
    layout: Layout
    served: CountTable
    today: CountTable  # Of this run's rows alone. Only built where some of them were counted before.
    copies: CountTable  # By identity, of the rows that have any.
    is_repeated: Callable[[Table], Array]

    def with_other_counts(self, table: Table) -> Table:
        keys = _keys_of(self.layout, table)
        counts = self.served.lookup(keys)
        is_repeated = self.is_repeated(table)
        counts[is_repeated] = self.today.lookup(keys[is_repeated])
        own = np.maximum(self.copies.lookup(table[IDENTITY].values), own_counts(table))
        others = np.maximum(counts - own[:, None], 0)  # A value that the table had no room for stays at 0.
        return table | {OTHER_COUNTS: Column(others.reshape(len(keys), 2 * keys.shape[1]))}


def count_rows(
    folder: Path,
    layout: Layout,
    tables: Iterable[Table],
    rows: int,
    previous: PreviousVersion | None,
    is_all_new: bool,
) -> TrainingCounts:
    """`tables` hold so many training `rows`."""
    folder.mkdir()
    earlier = _earlier_counts(previous) if previous else {}
    recognise = (
        previous.recogniser(is_all_new) if previous else lambda table: np.zeros(row_count(table), bool)
    )
    copies = Tally(folder / "copies", rows, 64)
    fields = layout.joined_by(layout.target_statistics)
    has_repeats = False
    # A tally has two columns for the served table and, in a warm start, two for today's.
    tallies = {s: Tally(folder / str(s.number), rows, int(NUMBER_SHIFT)) for s in layout.target_statistics}
    for table in tables:
        own = own_counts(table)
        keys = keys_for_crosses(fields, table)
        is_repeated = recognise(table)
        copies.add(table[IDENTITY].values, own)
        has_repeats |= bool(is_repeated.any())
        for statistic, tally in tallies.items():
            added = own * ~is_repeated[:, None] if frozenset(statistic.features) in earlier else own
            tally.add(
                combination_keys(statistic.features, keys), np.hstack([added, own]) if previous else own
            )

    served = []
    today = []
    for statistic, tally in tallies.items():
        if before := earlier.get(frozenset(statistic.features)):
            tally.add(before[0], np.hstack([before[1], np.zeros_like(before[1])]))
        room = MOST_KEYS // len(tallies) // tally.parts
        number = np.uint64(statistic.number) << NUMBER_SHIFT
        for values, counts in tally.totals():
            served.append(_most_common(values | number, counts[:, :2], room))
            today += [_most_common(values | number, counts[:, 2:], room)] if has_repeats else []
    several = ((values[counts[:, 0] > 1], counts[counts[:, 0] > 1]) for values, counts in copies.totals())
    return TrainingCounts(layout, _joined(served), _joined(today), _mapped(folder, several), recognise)


def counts_without(counts: CountTable, layout: Layout, rows: Table) -> CountTable:
    """As if these counted rows had not been counted."""
    if not layout.target_statistics:
        return counts
    places = counts.places(_keys_of(layout, rows))
    left = np.array(counts.counts)
    np.subtract.at(left, places, own_counts(rows)[:, None])
    return CountTable(counts.keys, np.maximum(left, 0))


def _earlier_counts(previous: PreviousVersion) -> dict[frozenset[str], tuple[Array, Array]]:
    """Each statistic's keys, without its number, and their counts."""
    table = CountTable.load(previous.bundle.folder)
    parts = {}
    numbers = table.keys >> NUMBER_SHIFT
    for statistic in previous.layout.target_statistics:
        rows = slice(*numbers.searchsorted(np.array([statistic.number, statistic.number + 1], np.uint64)))
        parts[frozenset(statistic.features)] = (
            table.keys[rows] ^ numbers[rows] << NUMBER_SHIFT,
            table.counts[rows],
        )
    return parts


def _most_common(keys: Array, counts: Array, most: int) -> tuple[Array, Array]:
    """By rows and never by clicks, so that being kept says nothing of a label."""
    kept = np.flatnonzero(counts[:, 0])
    if len(kept) > most:
        kept = np.sort(np.argsort(-counts[:, 0], kind="stable")[:most])
    return keys[kept], counts[kept]


def _joined(parts: list[tuple[Array, Array]]) -> CountTable:
    empty = CountTable()
    return CountTable(*map(np.concatenate, zip(*parts, (empty.keys, empty.counts), strict=True)))


def _mapped(folder: Path, parts: Iterable[tuple[Array, Array]]) -> CountTable:
    """The same on disk, for a table that has no bound."""
    with (folder / "keys").open("wb") as key_file, (folder / "counts").open("wb") as count_file:
        for keys, counts in parts:
            key_file.write(keys.tobytes())
            count_file.write(counts.tobytes())
        key_file.write(bytes(8))  # An empty file cannot be mapped.
        count_file.write(bytes(8))
    return CountTable(
        np.asarray(np.memmap(folder / "keys", np.uint64, "r"))[:-1],
        np.asarray(np.memmap(folder / "counts", np.float32, "r")).reshape(-1, 2),
    )
