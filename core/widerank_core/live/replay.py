"""Replaying a log in the order of time, out of core: each row gets the values that were known before it.

A first reading of the files takes only what the live features are made from, and deals it into stretches of
time. Each stretch is folded in memory, and its rows' values are dealt back by row number. The caller's own
reading of the files then takes them in order, through `sources`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Column, Table, keep_rows, row_count, take_rows
from widerank_core.features.crosses import cross_keys
from widerank_core.hashing import scramble
from widerank_core.io.cells import ArrowCells
from widerank_core.io.labelled import outcome_sources
from widerank_core.io.logs import open_logs
from widerank_core.io.rolled_up import IMPRESSIONS
from widerank_core.io.rows import TIME, Source, read_batches
from widerank_core.io.table_files import append_table, read_table, read_tables
from widerank_core.live.definitions import Definition, Outcomes, definitions, source_features
from widerank_core.live.entries import NO_ENTRIES, OWNER, places_of, replaced, times_of
from widerank_core.live.state import LiveState
from widerank_core.live.stray_times import StrayTimes
from widerank_core.live.timeline import Timeline, folded
from widerank_core.progress import progress_bar
from widerank_core.sources.resolver import Sources, Supplied, first_supplied
from widerank_core.spec.schema import Spec

_ROW, _EVENT = "#row", "#event "
_ROWS_AT_ONCE = 400_000
_ROWS_PER_SAMPLED_TIME = 256
_MOST_LAST_ROWS = 100


class Replay:
    """`served_until` is the end of the period that the files cover, if `dataset` wrote them.

    The rows of `ignored_users` get values, but add nothing.
    """

    def __init__(
        self,
        spec: Spec,
        paths: Sequence[Path],
        start: LiveState,
        folder: Path,
        served_until: float | None = None,
        ignored_users: Sequence[int] = (),
    ) -> None:
        self._spec = spec
        self._folder = folder
        self._definitions = definitions(spec)
        self._served_until = served_until
        self._ignored_users = np.array(ignored_users, np.uint64)
        self.stray_times = StrayTimes()
        self.end = LiveState()
        if self._definitions:
            folder.mkdir()
            sampled_times, is_overlap = self._read(paths, start)
            # Rows from this time on start from the state. Earlier ones may be in it, and replay on their own.
            since = np.nextafter(start.end, np.inf) if is_overlap else start.end
            stretches = self._deal(
                np.unique(np.append(sampled_times[:: _ROWS_AT_ONCE // _ROWS_PER_SAMPLED_TIME or 1], since))
            )
            self.end = self._fold(stretches, start, since)

    def sources(self) -> dict[str, Source]:
        """For one reading of the same files. Where a file has a value of its own, that wins."""
        return {
            d.name: Source(d.name, _Values(d, self._parts(d.name)).parse, required=False)
            for d in self._definitions
        }

    def _read(self, paths: Sequence[Path], start: LiveState) -> tuple[Array, bool]:
        """Returns a sorted sample of the times, and whether the files hold the state's last rows again."""
        spec = self._spec
        events = {definition.event for definition in self._definitions}
        names = [*source_features(spec), *filter(None, [spec.item_id])]
        names += [str(spec.user_id)] if len(self._ignored_users) else []
        sources = {name: Source(name, spec.features[name].parse_cells) for name in names}
        sources |= outcome_sources(spec, {event: _EVENT + event for event in events})
        (self._folder / "rows").touch()
        rows = 0
        times = [np.empty(0)]
        is_overlap = False
        for file in open_logs(paths, spec, sources):
            # A request may state any time, but it was not served later than this.
            latest = (file.holds_impressions and self._served_until) or np.inf
            for batch in read_batches(file, sources):
                table = batch.table
                if not file.holds_impressions:
                    self.stray_times.add(batch)
                table[TIME] = Column(
                    np.fmax(table[TIME].values, -np.inf).clip(max=latest)
                )  # None comes first.
                if len(self._ignored_users):
                    is_counted = ~np.isin(table[str(spec.user_id)].values, self._ignored_users)
                    table[IMPRESSIONS] = Column(table[IMPRESSIONS].values * is_counted)
                append_table(
                    self._folder / "rows", table | {_ROW: Column(np.arange(rows, rows + row_count(table)))}
                )
                times.append(
                    table[TIME].values[-rows % _ROWS_PER_SAMPLED_TIME :: _ROWS_PER_SAMPLED_TIME].copy()
                )
                is_overlap |= not set(start.last_rows).isdisjoint(self._hashes_at(table, start.end).tolist())
                rows += row_count(table)
        return np.sort(np.concatenate(times)), is_overlap

    def _hashes_at(self, table: Table, time: float) -> Array:
        rows = keep_rows(table, table[TIME].values == time)
        salted = (cross_keys(name, rows[name]) for name in rows.keys() & self._spec.features.keys())
        return scramble(
            sum((np.add.reduceat(keys.values, keys.starts) for keys in salted), np.zeros(1, np.uint64))
        )[: row_count(rows)]

    def _deal(self, cuts: Array) -> list[Path]:
        """Rows of equal times share a stretch, and keep their order."""
        for table in read_tables(self._folder / "rows"):
            _append_by(self._folder, "stretch", table, cuts.searchsorted(table[TIME].values, side="right"))
        (self._folder / "rows").unlink()
        return [
            path for number in range(len(cuts) + 1) if (path := self._folder / f"stretch {number}").exists()
        ]

    def _fold(self, stretches: list[Path], start: LiveState, since: float) -> LiveState:
        served_until = self._served_until
        folds = [_Fold(d, NO_ENTRIES) for d in self._definitions]
        has_started = False
        end = start
        with progress_bar(len(stretches)) as show:
            for number, path in enumerate(stretches):
                table = read_table(path)
                first = table[TIME].values.min()
                last = float(table[TIME].values.max())
                if first >= since and not has_started:
                    # The service found the state current when it first served it.
                    pause = (
                        first - start.end
                        if served_until and not start.is_served and np.isfinite(first + start.end)
                        else 0
                    )
                    folds = [_Fold(d, _later(start.of(d.name), pause)) for d in self._definitions]
                    has_started = True
                outcomes = self._outcomes(table)
                values = {fold.definition.name: fold.advance(outcomes) for fold in folds}
                _append_by(
                    self._folder, "values", values | {_ROW: table[_ROW]}, table[_ROW].values // _ROWS_AT_ONCE
                )
                if has_started:
                    end = LiveState(
                        {},
                        last,
                        bool(served_until),
                        tuple(np.unique(self._hashes_at(table, last))[:_MOST_LAST_ROWS].tolist()),
                    )
                path.unlink()
                show(number + 1, "Replaying the log")
        if not has_started:
            return replace(start, entries={d.name: start.of(d.name) for d in self._definitions})
        ended = max(end.end, served_until or 0)
        return replace(end, entries={fold.definition.name: fold.finish(ended) for fold in folds}, end=ended)

    def _outcomes(self, table: Table) -> Outcomes:
        """A row without a time or a label adds nothing."""
        times = table[TIME].values
        impressions = table[IMPRESSIONS].values
        impressions = np.where(np.isfinite(times), np.nan_to_num(impressions), 0)
        events = {
            name.removeprefix(_EVENT): np.nan_to_num(c.values) * (impressions > 0)
            for name, c in table.items()
            if name.startswith(_EVENT)
        }
        return Outcomes(table, times, impressions, events)

    def _parts(self, name: str) -> Iterator[Column]:
        for number in range(len(list(self._folder.glob("values *")))):
            tables = list(read_tables(self._folder / f"values {number}", [name, _ROW]))
            rows = np.concatenate([table[_ROW].values for table in tables])
            yield Column.concat([table[name] for table in tables]).take(rows.argsort())


class _Fold:
    """One feature's state, and the updates that the delay still hides."""

    def __init__(self, definition: Definition, state: Array) -> None:
        self.definition = definition
        self._state = state
        self._pending = NO_ENTRIES

    def advance(self, outcomes: Outcomes) -> Column:
        """The rows' values."""
        definition = self.definition
        keys = self.definition.keys_of(outcomes.features)
        updates = np.concatenate([self._pending, definition.updates(outcomes)], axis=1)
        owners = np.unique(np.append(updates[OWNER], definition.owners(outcomes.features, keys)))
        places = places_of(self._state, owners)
        known_before = outcomes.times - definition.spec.live.delay
        timeline = Timeline(definition, self._state.take(places, axis=1), updates)
        if np.isfinite(settled := known_before.max()):
            self._state = replaced(self._state, places, timeline.state(settled))
        self._pending = updates.compress(times_of(updates) >= settled, axis=1)
        return timeline.values(keys, known_before, outcomes.times)

    def finish(self, end: float) -> Array:
        self._state = state = folded(self.definition, self._state, self._pending)
        is_kept = end - times_of(state) <= self.definition.spec.live.expiry
        return state if is_kept.all() else state.compress(is_kept, axis=1)


class _Values:
    """Hands out one feature's values, a batch at a time."""

    def __init__(self, definition: Definition, parts: Iterator[Column]) -> None:
        self._feature = definition.feature
        self._parts = parts
        self._left = self._feature.missing(0)

    def parse(self, cells: ArrowCells) -> Column:
        count = len(cells.array)
        while len(self._left) < count:
            self._left = Column.concat([self._left, next(self._parts)])
        replayed, self._left = self._left.slice(0, count), self._left.slice(count, len(self._left))
        if not len(rows := cells.filled_rows()):
            return replayed
        own = Supplied(self._feature.parse_cells(cells).take(rows), rows)
        return first_supplied(
            Sources(sent=own, live=Supplied(replayed)), count, partial(self._feature.missing, 1)
        )


def _later(entries: Array, seconds: float) -> Array:
    if seconds:
        entries = np.array(entries)
        times_of(entries)[:] += seconds
    return entries


def _append_by(folder: Path, name: str, table: Table, parts: Array) -> None:
    order = parts.argsort(kind="stable")
    numbers, starts = np.unique(parts[order], return_index=True)
    for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
        append_table(folder / f"{name} {number}", take_rows(table, rows))
