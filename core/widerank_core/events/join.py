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

from widerank_core.errors import WiderankError
from widerank_core.events.log_folder import files_since, log_folders, records
from widerank_core.events.records import (
    FEEDBACK,
    IMPRESSIONS,
    MODELS,
    Candidate,
    Event,
    Impression,
    ServedModel,
    request_time,
)
from widerank_core.features.kinds.category import category
from widerank_core.io.database import Database, insert_rows, stream
from widerank_core.records import read_record

COUNTED = (
    "rankings",
    "open_rankings",
    "rankings_without_shown_items",
    "late_events",
    "duplicate_events",
    "unmatched_events",
    "torn_lines",
)

_JOIN = """
    WITH rankings AS (
        SELECT request_id, min(time) AS time, min((file, start)) AS place FROM lines GROUP BY ALL)
    SELECT request_id, place[1], place[2], events.id, events.event, events.time
    FROM rankings LEFT JOIN events USING (request_id) ORDER BY rankings.time, request_id, events.time"""


@dataclass(frozen=True)
class Period:
    """Rankings from `since` up to but not including `until`. Their feedback counts for `window` seconds."""

    window: float
    since: float = -math.inf
    until: float = math.inf
    now: float = field(default_factory=time.time)

    @property
    def closed_until(self) -> float:
        """Rankings from here on can still get feedback."""
        return min(self.until, self.now - self.window)


class _Score(msgspec.Struct):
    score: float


@dataclass(frozen=True)
class Shown:
    position: int  # From 1.
    candidate: Candidate
    score: float
    clicked: bool


@dataclass(frozen=True)
class Joined:
    impression: Impression  # Without its candidates and scores, which may be thousands.
    items: list[Shown]


class Join:
    def __init__(self, roots: Sequence[Path], period: Period) -> None:
        self.period, self.folders = period, log_folders(roots)
        self.counts = Counter(dict.fromkeys(COUNTED, 0))
        self.models: dict[str, ServedModel] = {}  # In the order of their last use, like `catalogs`.
        self.catalogs: list[str] = []
        self.experiments: set[int] = set()
        self._files = files_since(self.folders, IMPRESSIONS, period.since)

    def source(self, kind: str, name: str) -> Path:
        """A model or catalog that an impression names."""
        for folder in self.folders:
            if (path := folder / kind / Path(name).name).exists():
                return path
        raise WiderankError(f"the log folder lacks {kind}/{name}, which its impressions need")

    def index(self, connection: Database, note: Callable[[Impression], None] = lambda _: None) -> None:
        """Reads everything once, and shows `note` each ranking. Then the models and catalogs are known."""
        connection.execute("CREATE TABLE lines (request_id VARCHAR, time DOUBLE, file BIGINT, start BIGINT)")
        connection.execute("CREATE TABLE events (request_id VARCHAR, id VARCHAR, event VARCHAR, time DOUBLE)")
        insert_rows(connection, "lines", self._lines(note))
        insert_rows(connection, "events", self._events())
        orphans = "SELECT count(*) FROM events ANTI JOIN lines USING (request_id)"
        self.counts["unmatched_events"] += connection.execute(orphans).fetchall()[0][0]

    def _lines(self, note: Callable[[Impression], None]) -> Iterator[tuple[Any, ...]]:
        last_uses: dict[tuple[str, str | None], float] = {}
        for number, path in enumerate(self._files):
            for offset, impression in records(path, Impression, self.counts):
                if self.period.since <= impression.time < self.period.until:
                    sources = (impression.model, impression.catalog)
                    last_uses[sources] = max(impression.time, last_uses.get(sources, 0))
                    note(impression)
                    if impression.assignment:
                        self.experiments.add(impression.assignment.experiment)
                    yield impression.request_id, impression.time, number, offset
        for model, catalog in sorted(last_uses, key=last_uses.__getitem__):
            self.models.pop(model, None)
            self.models[model] = read_record(self.source(MODELS, f"{model}.json"), ServedModel)
            self.catalogs += [catalog] if catalog and catalog not in self.catalogs else []

    def _events(self) -> Iterator[tuple[Any, ...]]:
        """Those whose request id dates from the period. One with a foreign id goes by its own time."""
        for path in files_since(self.folders, FEEDBACK, self.period.since):
            for _, event in records(path, Event, self.counts):
                if self.period.since <= (request_time(event.request_id) or event.time) < self.period.until:
                    yield event.request_id, event.id, event.event, event.time

    def rankings(self, connection: Database, with_open: bool = False) -> Iterator[Joined]:
        """In the order of time. Rankings whose window is still open are held back, unless `with_open`."""
        batches = stream(connection, _JOIN)
        rows = (row for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True))
        decoder = msgspec.json.Decoder(Impression)
        for (_, number, start), events in groupby(rows, itemgetter(0, 1, 2)):
            with self._files[number].open("rb") as file:
                file.seek(start)
                impression = decoder.decode(file.readline())
            is_open = impression.time >= self.period.closed_until
            self.counts["open_rankings"] += is_open
            if with_open or not is_open:
                items = self._shown(impression, (row[3:] for row in events if row[4]))
                self.counts["rankings" if items else "rankings_without_shown_items"] += 1
                if items:
                    yield Joined(
                        msgspec.structs.replace(impression, candidates=[], scores=msgspec.Raw()), items
                    )

    def _shown(self, impression: Impression, events: Iterable[tuple[str, str, float]]) -> list[Shown]:
        """A click implies a view. A repeated id's feedback goes to its first place."""
        candidates = [c if isinstance(c, Candidate) else Candidate(c) for c in impression.candidates]
        places: dict[str, int] = {}
        seen: dict[str, set[int]] = {"click": set(), "view": set()}
        for item, kind, when in events:
            places = places or {category(c.id): place for place, c in reversed(list(enumerate(candidates)))}
            if item not in places:
                self.counts["unmatched_events"] += 1
            elif places[item] in seen[kind]:
                self.counts["duplicate_events"] += 1
            elif when > impression.time + self.period.window:
                self.counts["late_events"] += 1
            else:
                seen[kind].add(places[item])
        shown = sorted(seen["view"] | seen["click"]) if seen["view"] else range(impression.top_k or 0)
        scores = msgspec.json.decode(impression.scores, type=list[_Score])
        return [
            Shown(place + 1, _detached(candidates[place]), scores[place].score, place in seen["click"])
            for place in shown
        ]


def _detached(candidate: Candidate) -> Candidate:
    """Its features are a view of the ranking's whole line, which would stay in memory with it."""
    return msgspec.structs.replace(candidate, features=candidate.features.copy())
