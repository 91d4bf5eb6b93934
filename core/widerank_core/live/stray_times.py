"""Noticing a few rows whose times lie far past the rest of a log.

A live state is as of its log's last time. So one mistyped year would age every history and counter away.
"""

import time
from collections import Counter

import numpy as np

from widerank_core.errors import WiderankError
from widerank_core.io.log_file import LogFile
from widerank_core.io.rows import TIME, ParsedBatch
from widerank_core.sources.resolver import as_time

_HOUR = 3600
_SHORTEST_GAP, _SURE_GAP = 24, 30 * 24  # In hours. Between them, a gap must outlast the log before it.
_TIMES_THE_USUAL_GAP = 10
_FEW = 0.01


class StrayTimes:
    def __init__(self) -> None:
        self._rows_by_hour: Counter[float] = Counter()
        self._latest = -np.inf
        self._place: tuple[LogFile, int] | None = None

    def add(self, batch: ParsedBatch) -> None:
        times = np.fmax(batch.table[TIME].values, -np.inf)
        hours, counts = np.unique(times[np.isfinite(times)] // _HOUR, return_counts=True)
        self._rows_by_hour.update(dict(zip(hours.tolist(), counts.tolist(), strict=True)))
        if times.max() > self._latest:
            self._latest = float(times.max())
            self._place = batch.file, batch.first_row + int(times.argmax())

    def check(self) -> None:
        if not self._place:
            return
        hours, counts = np.array(sorted(self._rows_by_hour.items())).T
        later_rows = counts.sum() - counts.cumsum()[:-1]  # After each gap.
        first = counts.cumsum().searchsorted(_FEW * counts.sum())  # Early strays do no harm.
        hours = hours[first:]
        later_rows = later_rows[first:]
        gaps = np.diff(hours)
        usual_gaps = np.maximum.accumulate(np.append(0, gaps))[:-1]
        is_long = gaps > np.clip(hours[:-1] - hours[0], _SHORTEST_GAP, _SURE_GAP)
        is_future = hours[1:] > time.time() / _HOUR + _SHORTEST_GAP
        is_few = later_rows <= np.where(is_future, 0.5, _FEW) * counts.sum()
        for gap in np.flatnonzero(is_long & is_few & (gaps > _TIMES_THE_USUAL_GAP * usual_gaps))[:1]:
            file, row = self._place
            raise WiderankError(
                f"{file.locate(row)}: its time is {as_time(self._latest):%Y-%m-%d}, but all except "
                f"{later_rows[gap]:,.0f} row(s) end on {as_time(hours[gap] * _HOUR):%Y-%m-%d}. Histories and "
                "counters would be served as if that much time had passed; mend or remove those rows"
            )
