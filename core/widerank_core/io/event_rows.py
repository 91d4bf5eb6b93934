"""A log with a row for each event, read as one with a row for each impression.

A click belongs to the latest view of its item by its user, or within its request. The view's row becomes the
positive one, and the click's own row is left out. A click that has no view stands for its own impression.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from widerank_core.column import Array, row_count
from widerank_core.features.crosses import combinations, cross_keys
from widerank_core.features.kinds.category import Category
from widerank_core.io.database import Database, database, insert
from widerank_core.io.labelled import labels
from widerank_core.io.log_file import LogFile
from widerank_core.io.output import as_texts
from widerank_core.io.rows import LABEL, TIME, Source, read_batches
from widerank_core.spec.schema import Spec

# Among the events of one moment, the views come first.
_MATCH = """
    CREATE TABLE matched AS
    SELECT row, label, last_value(if(label = 0, row, NULL) IGNORE NULLS) OVER (
        PARTITION BY pair ORDER BY time NULLS FIRST, if(time IS NULL, 0, label), row
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS view
    FROM events"""
_WITHOUT_A_VIEW = """
    SELECT coalesce(avg((view IS NULL)::INT) FILTER (label = 1), 1),
           coalesce(avg((view IS NULL)::INT) FILTER (label = 0), 0)
    FROM matched"""
_LEFT_OUT = "SELECT row FROM matched WHERE label IS NULL OR (label = 1 AND view IS NOT NULL) ORDER BY row"
_CLICKED = "SELECT DISTINCT view FROM matched WHERE label = 1 AND view IS NOT NULL ORDER BY view"


def as_impressions(files: Sequence[LogFile], spec: Spec, doubt: float = 0.5) -> list[LogFile]:
    """The files as they are, unless their rows are events.

    In a log of events, a click comes after a view of the same item. Among impressions, a click does so no
    more often than any other row. So clicks must lack a view under `doubt` times as often as views do.
    """
    sources = _sources(spec)
    wanted = [source.column for source in sources.values()]
    logs = [file for file in files if not file.holds_impressions and None not in map(file.find, wanted)]
    if not logs:
        return list(files)
    with database() as connection:
        ends = _insert_events(connection, logs, sources)
        connection.execute(_MATCH)
        ((lone_clicks, lone_views),) = connection.execute(_WITHOUT_A_VIEW).fetchall()
        if lone_clicks >= doubt * lone_views:
            return list(files)
        left_out = np.asarray(connection.execute(_LEFT_OUT).fetchnumpy()["row"])
        clicked = np.asarray(connection.execute(_CLICKED).fetchnumpy()["view"])
    read: dict[LogFile, LogFile] = {}
    for file, start, end in zip(logs, [0, *ends], ends, strict=False):
        own = (rows[(rows >= start) & (rows < end)] - start for rows in (left_out, clicked))
        read[file] = ImpressionFile(file, spec.label.column, spec.label.positive[0], *own)
    return [read.get(file, file) for file in files]


def _sources(spec: Spec) -> dict[str, Source]:
    ids = filter(None, [spec.request or spec.user_id, spec.item_id])
    sources = {name: Source(name, Category().parse_cells) for name in ids}
    sources[LABEL] = Source(spec.label.column, lambda cells: cells.apply(partial(labels, spec.label)))
    if spec.time:
        sources[TIME] = Source(spec.time.column, spec.time.feature.parse_cells)
    return sources


def _insert_events(connection: Database, files: Sequence[LogFile], sources: dict[str, Source]) -> list[int]:
    """Rows are numbered across the files. Returns the number after each file's last."""
    connection.execute("CREATE TABLE events (row BIGINT, pair UBIGINT, time DOUBLE, label FLOAT)")
    rows = 0
    ends = []
    for file in files:
        for batch in read_batches(file, sources):
            table = batch.table
            count = row_count(table)
            pairs = combinations([cross_keys(name, table[name]) for name in table.keys() - {LABEL, TIME}])
            times = table[TIME].values if TIME in table else np.full(count, np.nan)
            nullable = (pa.array(values, from_pandas=True) for values in (times, table[LABEL].values))
            insert(connection, "events", np.arange(rows, rows + count), pairs.values, *nullable)
            rows += count
        ends.append(rows)
    return ends


class ImpressionFile(LogFile):
    """`left_out` and `clicked` are sorted rows of `log`. A clicked row's label becomes `positive`."""

    def __init__(self, log: LogFile, label: str, positive: str, left_out: Array, clicked: Array) -> None:
        self._log = log
        self._label = log.require(label)
        self._positive = positive
        self._left_out = left_out
        self._clicked = clicked
        self._partition_values = []
        self.path = log.path
        self.decimal = log.decimal
        self.nested = log.nested
        self.columns = log.columns
        self.types = [pa.string() if at == self._label else kind for at, kind in enumerate(log.types)]

    def _own_batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        first_row = 0
        for arrays in self._log.batches(places):
            count = len(arrays[0])
            if self._label in places:
                labels = np.array(as_texts(arrays[places.index(self._label)]), object)
                labels[_marked(self._clicked, first_row, count)] = self._positive
                arrays[places.index(self._label)] = pa.array(labels, pa.string())
            is_kept = ~_marked(self._left_out, first_row, count)
            yield [array.filter(is_kept) for array in arrays]
            first_row += count

    def remarks(self) -> list[str]:
        return [
            "The log has a row for each event, so each click counts for the view before it, and other events "
            "are left out. If each row is an impression, set label.rows to impressions."
        ]

    def locate(self, row: int) -> str:
        kept_before = self._left_out - np.arange(len(self._left_out))
        return self._log.locate(row + int(kept_before.searchsorted(row, side="right")))


def _marked(rows: Array, first_row: int, count: int) -> Array:
    marks = np.zeros(count, bool)
    start, stop = rows.searchsorted([first_row, first_row + count])
    marks[rows[start:stop] - first_row] = True
    return marks
