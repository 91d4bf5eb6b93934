"""Joining feedback to rankings in bounded memory: DuckDB joins ids, and the lines stay in their files."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from widerank_core.errors import BadValue, WiderankError, shown, suggestion
from widerank_core.events import Views
from widerank_core.events.log_folder import files_since, read_line, records
from widerank_core.events.records import (
    FEEDBACK,
    IMPRESSIONS,
    MODELS,
    STORES,
    Event,
    Impression,
    ServedModel,
    request_time,
)
from widerank_core.events.shown import Shown, shown_items
from widerank_core.io.database import Database, insert_rows, stream
from widerank_core.progress import say
from widerank_core.records import read_record
from widerank_core.spec.schema import CLICK
from widerank_core.storage.interface import Storage

COUNTED = (
    "rankings",
    "open_rankings",
    "rankings_without_shown_items",
    "rankings_of_other_stores",
    "late_events",
    "duplicate_events",
    "unmatched_events",
    "torn_lines",
)
_ENOUGH_TO_LEARN_FROM = 20  # Clicks.

_TABLES = """
    CREATE TABLE lines (
        request_id VARCHAR, time DOUBLE, file BIGINT, start BIGINT, length BIGINT,
        model VARCHAR, catalog VARCHAR, experiment BIGINT, store VARCHAR);
    CREATE TABLE events (
        request_id VARCHAR, id VARCHAR, event VARCHAR, time DOUBLE, position BIGINT, value DOUBLE)"""
_SOURCES_BY_LAST_USE = "SELECT model, catalog FROM lines GROUP BY ALL ORDER BY max(time), model, catalog"
_UNMATCHED_EVENTS = "SELECT count(*) FROM events ANTI JOIN lines USING (request_id)"
_JOIN = """
    WITH rankings AS (
        SELECT request_id, min(time) AS time, min((file, start, length)) AS place FROM lines GROUP BY ALL)
    SELECT place[1], place[2], place[3], events.id, event, events.time, position, value
    FROM rankings LEFT JOIN events USING (request_id) ORDER BY rankings.time, request_id, events.time"""

_CLICKED_WITH_VIEWS = """
    SELECT avg(has_view::INT) FROM (
        SELECT bool_or(event = 'view') AS has_view FROM events SEMI JOIN lines USING (request_id)
        GROUP BY request_id HAVING bool_or(event = 'click'))"""
# Rankings in which only the clicked items have a position.
_WITHOUT_VIEW_POSITIONS = """
    position IS NOT NULL
    AND request_id NOT IN (SELECT request_id FROM events WHERE event = 'view' AND position IS NOT NULL)"""


@dataclass(frozen=True)
class Period:
    """Rankings from `since` up to but not including `until`. Their feedback counts for `window` seconds."""

    window: float
    since: float = -math.inf
    until: float = math.inf
    views: Views = "auto"  # Whether a ranking without a view was not shown.
    store: str = ""  # An id. If that store has served into the folders, other stores' rankings are left out.
    now: float = field(default_factory=time.time)

    @property
    def closed_until(self) -> float:
        """Rankings from here on can still get feedback."""
        return min(self.until, self.now - self.window)


@dataclass(slots=True)
class Joined:
    impression: Impression  # Without its candidates and scores, which may be thousands.
    items: Shown
    line_bytes: int


class Join:
    def __init__(self, folders: Sequence[Storage], period: Period) -> None:
        self.period = period
        self.folders = folders
        self.counts = Counter(dict.fromkeys(COUNTED, 0))
        self.models: dict[str, ServedModel] = {}  # In the order of their last use, like `catalogs`.
        self.catalogs: list[str] = []
        self.experiments: set[int] = set()
        self.stores: set[str] = set()  # Those that the rankings name.
        has_served = period.store and any(f.exists(f.local / STORES / period.store) for f in folders)
        self._admitted_stores = {"", period.store} if has_served else None
        self._events_seen: set[str] = set()
        self.needs_views = period.views == "required"
        self._files = files_since(self.folders, IMPRESSIONS, period.since)

    def require_event(self, event: str, also: Iterable[str] = ()) -> None:
        """Call it after `index`. A misspelt event would look like one that never happens."""
        known = [
            CLICK,
            *also,
            *(name for model in self.models.values() for name in model.spec.further_events),
        ]
        if event not in [*known, *self._events_seen] and self.models:
            hint = suggestion(event, known) or " List it under `events` in the spec."
            raise WiderankError(f"--event {shown(event)} is no event of the versions that served.{hint}")

    def source(self, kind: str, name: str) -> Path:
        """A model or catalog that an impression names."""
        for folder in self.folders:
            folder.fetch(path := folder.local / kind / Path(name).name)
            if path.exists():
                return path
        raise WiderankError(f"the log folder lacks {kind}/{name}, which its impressions need")

    def index(self, connection: Database, note: Callable[[Impression], None] = lambda _: None) -> None:
        """Reads everything once, and shows `note` each ranking. Then the models and catalogs are known."""
        connection.execute(_TABLES)
        insert_rows(connection, "lines", self._lines(note))
        insert_rows(connection, "events", self._events())
        self.counts["rankings_of_other_stores"] = _drop_rankings(connection, "file IS NULL")
        self.stores = _distinct(connection, "lines", "store") - {""}
        for model, catalog in connection.execute(_SOURCES_BY_LAST_USE).fetchall():
            self.models.pop(model, None)
            self.models[model] = read_record(self.source(MODELS, f"{model}.json"), ServedModel)
            self.catalogs += [catalog] if catalog and catalog not in self.catalogs else []
        self.experiments = _distinct(connection, "lines", "experiment") - {None}
        self._events_seen = _distinct(connection, "events", "event")
        self.counts["unmatched_events"] += _number(connection, _UNMATCHED_EVENTS)
        if self.period.views == "auto":
            self.needs_views = _number(connection, _CLICKED_WITH_VIEWS) > 0.5
        _drop_click_only_positions(connection)

    def keep_experiment(self, connection: Database, number: int) -> None:
        """Call it after `index`. From then on, only that experiment's rankings are given and counted."""
        _drop_rankings(connection, f"experiment IS DISTINCT FROM {number:d}")
        self.stores = _distinct(connection, "lines", "store") - {""}

    def _lines(self, note: Callable[[Impression], None]) -> Iterator[tuple[Any, ...]]:
        for number, path in enumerate(self._files):
            for place, line in records(path, Impression, self.counts):
                if not self.period.since <= line.time < self.period.until:
                    continue
                is_admitted = not self._admitted_stores or line.store in self._admitted_stores
                if is_admitted:
                    note(line)
                experiment = line.assignment.experiment if line.assignment else None
                sources = line.model, line.catalog, experiment, line.store
                yield line.request_id, line.time, number if is_admitted else None, *place, *sources

    def _events(self) -> Iterator[tuple[Any, ...]]:
        """Those whose request id dates from the period. One with a foreign id goes by its own time."""
        for path in files_since(self.folders, FEEDBACK, self.period.since):
            for _, event in records(path, Event, self.counts):
                if self.period.since <= (request_time(event.request_id) or event.time) < self.period.until:
                    yield event.request_id, event.id, event.event, event.time, event.position, event.value

    def rankings(self, connection: Database, with_open: bool = False) -> Iterator[Joined]:
        """In the order of time. Rankings whose window is still open are held back, unless `with_open`."""
        batches = stream(connection, _JOIN)
        rows = (row for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True))
        decoder = msgspec.json.Decoder(Impression)
        for (number, start, length), events in groupby(rows, itemgetter(0, 1, 2)):
            impression = decoder.decode(read_line(self._files[number], start, length))
            is_open = impression.time >= self.period.closed_until
            self.counts["open_rankings"] += is_open
            if with_open or not is_open:
                received = (row[3:] for row in events if row[4])
                deadline = impression.time + self.period.window
                try:
                    items = shown_items(impression, received, deadline, self.needs_views, self.counts)
                except (BadValue, IndexError, msgspec.DecodeError):  # Whole JSON, but nothing that we wrote.
                    self.counts["torn_lines"] += 1
                    continue
                self.counts["rankings" if items else "rankings_without_shown_items"] += 1
                if items:
                    impression.candidates = []
                    impression.scores = msgspec.Raw()
                    impression.counters = {}
                    yield Joined(impression, items, length)


def _number(connection: Database, query: str) -> Any:
    return connection.execute(query).fetchall()[0][0] or 0


def _drop_rankings(connection: Database, condition: str) -> int:
    """With their events. Returns their number."""
    connection.execute(
        f"DELETE FROM events WHERE request_id IN (SELECT request_id FROM lines WHERE {condition})"
    )
    return int(_number(connection, f"DELETE FROM lines WHERE {condition}"))


def _distinct(connection: Database, table: str, column: str) -> set[Any]:
    return {value for (value,) in connection.execute(f"SELECT DISTINCT {column} FROM {table}").fetchall()}


def _drop_click_only_positions(connection: Database) -> None:
    one_sided = _number(connection, f"SELECT count(*) FROM events WHERE {_WITHOUT_VIEW_POSITIONS}")
    if one_sided >= _ENOUGH_TO_LEARN_FROM:
        connection.execute(f"UPDATE events SET position = NULL WHERE {_WITHOUT_VIEW_POSITIONS}")
        say(
            f"Warning: {one_sided:,} clicks have a position where no view has, which would give their "
            "label away, so the response's order is used. If you reorder, send each view's position."
        )
