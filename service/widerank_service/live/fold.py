"""One fold: the log's next lines, turned into changes to the store.

The changes and the cursor are committed together, so each line counts exactly once, whatever fails.
"""

import math
import secrets
from collections.abc import Sequence

import msgspec
import numpy as np

from widerank_core.column import Array, Table
from widerank_core.events.records import Event, request_time
from widerank_core.features.kinds.category import category_keys
from widerank_core.features.kinds.time import epoch_seconds
from widerank_core.live.definitions import Definition
from widerank_core.live.entries import NO_ENTRIES, OWNER, of_owner, places_of, times_of
from widerank_core.live.timeline import Timeline
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.sources.changes import ChangeBatch
from widerank_core.spec.schema import CLICK, VIEW
from widerank_service.live import records
from widerank_service.live.outcomes import OutcomeRows
from widerank_service.live.records import Head, Progress, RankingRecord, StateStore, UserRecord, encode
from widerank_service.live.tail import Line, LogReader, Served, cursor_at

_LINES_AT_ONCE = 5_000
_FEWEST_SWEPT, _MOST_CLICKED_RANKINGS = 200, 10_000


def first_ranking_time(version: LoadedVersion) -> float:
    """Earlier rankings are in the version's own state, or belong to a past that it was not given."""
    return min(version.live_state.end, epoch_seconds(version.manifest.created) + 1)


class Fold:
    def __init__(
        self, version: LoadedVersion, catalog: Table, store: StateStore, tail: LogReader, store_id: str
    ) -> None:
        """`store_id` is the model store's. Other stores' rankings do not count."""
        self._store_id = store_id
        self._version = version
        self._catalog = catalog
        self._store = store
        self._tail = tail
        self._settings = version.spec.live
        self._since = first_ranking_time(version)
        store.begin()
        head, progress = store.get([records.HEAD, records.PROGRESS])
        self._is_fresh = not head
        self.head = (
            records.decode_head(head)
            if head
            else Head(secrets.randbits(62), pause=0 if version.live_state.is_served else None)
        )
        self._progress = (
            msgspec.msgpack.decode(progress, type=Progress)
            if head and progress
            else Progress(cursor_at(self._since))
        )
        self.changes: dict[bytes, bytes | None] = {}
        self.has_moved = False

    def advance(self) -> bool:
        """Returns whether that was all of the log."""
        lines = self._tail.read(self._progress.cursor, _LINES_AT_ONCE)
        self._progress.clock = max([self._progress.clock, *(line.time for line in lines)])
        start = 0
        for place, line in enumerate(lines):
            if isinstance(line, ChangeBatch):
                self._fold(lines[start:place])
                self._delete_users(line)
                start = place + 1
        self._fold(lines[start:])
        self.has_moved = bool(lines) or self._is_fresh
        return len(lines) < _LINES_AT_ONCE

    def commit(self) -> None:
        self._sweep()
        self.head.commits += 1
        self.changes |= {records.HEAD: encode(self.head), records.PROGRESS: encode(self._progress)}
        self._store.commit(self.changes, self._is_fresh)

    def _get(self, fields: Sequence[bytes]) -> list[bytes | None]:
        stored = [None] * len(fields) if self._is_fresh else self._store.get(fields)
        return list(map(self.changes.get, fields, stored))

    def _fold(self, lines: Sequence[Line]) -> None:
        rows = self._join(lines)
        if not rows.rows:
            return
        outcomes = rows.outcomes(self._version.spec, self._catalog)
        outcomes.times[:] -= self.head.pause or 0
        updates = {definition: definition.updates(outcomes) for definition in self._version.live_features}
        self._fold_users({definition: new for definition, new in updates.items() if definition.is_users})
        if shared := {
            d.name: Timeline(d, NO_ENTRIES, new).state() for d, new in updates.items() if not d.is_users
        }:
            self.changes[records.delta_field(self.head.deltas)] = records.encode_shared(shared)
            self.head.deltas += 1

    def _join(self, lines: Sequence[Line]) -> OutcomeRows:
        """An event may be read before its ranking, and then waits for it in the ranking's record."""
        served: dict[str, Served] = {}
        events: dict[str, list[tuple[int, Event]]] = {}
        for order, line in enumerate(lines):
            if isinstance(line, Event):
                events.setdefault(line.request_id, []).append((order, line))
            elif isinstance(line, Served) and line.store in ("", self._store_id):
                served[line.request_id] = line
        times = {
            name: time for name in served | events if (time := request_time(name)) and time >= self._since
        }
        if times and self.head.pause is None:
            self.head.pause = min(times.values()) - self._version.live_state.end
        rows = OutcomeRows()
        fields = [records.RANKING + name.encode() for name in times]
        for (name, time), field, stored in zip(times.items(), fields, self._get(fields), strict=True):
            record = records.decode_ranking(stored) if stored else RankingRecord(time)
            counted = len(record.events) if record.line else None
            arrivals = [(-1, time)] * (0 if record.line else len(record.events)) + self._note(
                record, events.get(name, ())
            )
            if (ranking := served.get(name)) and not record.line:
                record.line = ranking.line
                record.needs_views = self._needs_views
            elif not arrivals:
                continue
            self.changes[field] = encode(record)
            if record.line and (ranking := ranking or self._tail.ranking(*record.line)):
                rows.add(ranking, record, counted, arrivals)
        return rows

    def _note(self, record: RankingRecord, events: Sequence[tuple[int, Event]]) -> list[tuple[int, float]]:
        """Adds the events that are new and in time. Returns the order and the time of each."""
        known = set(record.events)
        arrivals = []
        before = _kinds(record)
        for order, event in events:
            if (
                pair := (event.id, event.event)
            ) not in known and event.time <= record.time + self._settings.window:
                known.add(pair)
                record.events.append(pair)
                arrivals.append((order, event.time))
        after = _kinds(record)
        progress = self._progress
        progress.clicked_rankings += (CLICK in after) - (CLICK in before)
        progress.clicked_with_views += ({CLICK, VIEW} <= after) - ({CLICK, VIEW} <= before)
        if progress.clicked_rankings > _MOST_CLICKED_RANKINGS:  # So that it follows a frontend that changes.
            progress.clicked_rankings /= 2
            progress.clicked_with_views /= 2
        return arrivals

    @property
    def _needs_views(self) -> bool:
        """As in `dataset`: whether most clicked rankings have views."""
        return self._progress.clicked_with_views > self._progress.clicked_rankings / 2

    def _fold_users(self, updates: dict[Definition, Array]) -> None:
        users = np.unique(np.concatenate([NO_ENTRIES[OWNER], *(new[OWNER] for new in updates.values())]))
        fields = list(map(records.user_field, users.tolist()))
        stored = [content and records.decode_user(content) for content in self._get(fields)]
        new_users = users[[not record for record in stored]]
        written = [UserRecord(self._progress.clock, {}) for _ in fields]
        for definition, new in updates.items():
            name = definition.name
            base = self._version.live_state.of(definition.name)
            parts = [
                records.unpack(r.entries[name], user)
                for user, r in zip(users, stored, strict=True)
                if r and name in r.entries
            ]
            state = Timeline(
                definition,
                np.concatenate([base.take(places_of(base, new_users), axis=1), *parts], axis=1),
                new,
            ).state()
            for record, start, stop in zip(
                written,
                *(state[OWNER].searchsorted(users, side).tolist() for side in ("left", "right")),
                strict=True,
            ):
                if start < stop:
                    record.entries[name] = records.pack(state[:, start:stop])
        for field, record, earlier in zip(fields, written, stored, strict=True):
            record.time = max(record.time, earlier.time if earlier else 0)
            self.changes[field] = encode(record)
        self._progress.users += len(new_users)

    def _delete_users(self, batch: ChangeBatch) -> None:
        """Their records stay for good, or the version's state would show through."""
        users = category_keys([row.id for row in batch.rows])
        fields = list(map(records.user_field, users.tolist()))
        for user, field, stored in zip(users, fields, self._get(fields), strict=True):
            record = UserRecord(math.inf, {})
            # What came after the deletion still counts.
            if self._version.live_state.is_served and batch.time < self._since:
                for definition in self._version.live_features:
                    entries = of_owner(self._version.live_state.of(definition.name), user)
                    record.entries[definition.name] = records.pack(entries[:, times_of(entries) > batch.time])
            self.changes[field] = encode(record)
            self._progress.users += not stored

    def _sweep(self) -> None:
        """Looks at twice as many fields as this fold writes, and removes those that have expired."""
        if self._is_fresh:
            return
        progress = self._progress
        settings = self._settings
        progress.sweep, found = self._store.scan(progress.sweep, _FEWEST_SWEPT + 2 * len(self.changes))
        users = []
        for field in found.keys() - self.changes.keys():
            if field.startswith(records.RANKING):
                # Lines are only nearly in the order of time, hence the margin.
                if records.decode_ranking(found[field]).time < progress.clock - settings.window - 60:
                    self.changes[field] = None
            elif (
                field.startswith(records.USER) and (time := records.decode_user(found[field]).time) < math.inf
            ):
                users.append((time, field))
        # Past the cap, the half that has been idle longest falls back to the version's state.
        excess = min(progress.users - settings.max_users, (len(users) + 1) // 2)
        for place, (time, field) in enumerate(sorted(users)):
            if place < excess or time < progress.clock - settings.expiry:
                self.changes[field] = None
                progress.users -= 1


def _kinds(record: RankingRecord) -> set[str]:
    return {event for _, event in record.events}
