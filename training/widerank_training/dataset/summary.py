"""How a run's files relate to the live version's: whether they are new, and what the gate needs of them."""

import uuid
from collections import defaultdict

import numpy as np

from widerank_core.column import Array
from widerank_core.hashing import digest, file_digest
from widerank_core.io.parquet import logged_period
from widerank_core.io.rows import LABEL, TIME, WEIGHT, weights_of
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import ClickRate, DataSummary
from widerank_training.dataset.rows.log import SERVED_AT, Log, log_files
from widerank_training.dataset.rows.spill import Spill
from widerank_training.dataset.run import Run

_DAY = 86_400
_SMALLEST_DAY = 0.02  # As a share of the rows. A smaller one cannot move the scores much.


def is_validation_stale(run: Run, training: Spill, validation: Spill) -> bool:
    """Validation files from the past cannot judge a model that has moved on to newer rows."""
    if not run.earlier_versions:
        return False
    if run.spec.time:
        (first, last), (_, validated) = _time_span(training), _time_span(validation)
        if validated < (first + last) / 2:
            return True
    training_files, validation_files = log_files(run.spec)
    if all(map(logged_period, training_files)) and not any(map(logged_period, validation_files)):
        return True
    trained_on, judged_on = _digests(run.spec)
    return any(
        # Format 1 recorded only the files' names.
        before.data.validation_digest == judged_on and before.data.training_digest != trained_on
        if before.data.run
        else before.spec.data.validation == run.spec.data.validation and bool(run.previous)
        for before in run.earlier_versions
    )


def _digests(spec: Spec) -> list[str]:
    """Of the training files and of the validation files. They only matter if there are any of the latter."""
    files = log_files(spec) if spec.data.validation else ([], [])
    return [digest(" ".join(map(file_digest, paths)).encode()) for paths in files]


def _time_span(spill: Spill) -> tuple[float, float]:
    ends = [(np.fmin.reduce(t[TIME].values), np.fmax.reduce(t[TIME].values)) for t in spill.tables([TIME])]
    return float(np.fmin.reduce(ends, axis=None)), float(np.fmax.reduce(ends, axis=None))


def _click_rates(spill: Spill) -> tuple[ClickRate, dict[int, ClickRate]]:
    """Of all the rows, and by the end of each day."""
    by_day: dict[float, Array] = defaultdict(lambda: np.zeros(3))
    for table in spill.tables([WEIGHT, TIME, SERVED_AT]):
        weights, times = weights_of(table), table.get(TIME) or table.get(SERVED_AT)
        days, codes = np.unique(
            np.nan_to_num(times.values // _DAY + 1) if times else weights * 0, return_inverse=True
        )
        sums = [np.bincount(codes, part) for part in (weights, weights * table[LABEL].values, weights**2)]
        for day, of_day in zip(days.tolist(), np.transpose(sums), strict=True):
            by_day[day] += of_day

    def rate(weight: float, clicks: float, squares: float) -> ClickRate:
        return ClickRate(rate=clicks / (weight or 1), rows=weight**2 / (squares or 1))

    total = np.sum(list(by_day.values()), axis=0)
    fair = {day: sums for day, sums in by_day.items() if day and sums[0] >= _SMALLEST_DAY * total[0]}
    return rate(*total), {int(day * _DAY): rate(*sums) for day, sums in sorted(fair.items())}


def summarise(run: Run, log: Log) -> DataSummary:
    (click_rate, by_day), (training_digest, validation_digest) = _click_rates(log.rows), _digests(run.spec)
    periods, apart = list(map(logged_period, log_files(run.spec)[0])), log.validation_files
    trained_until = run.previous.bundle.manifest.data.trained_until if run.previous else None
    for since, until in sorted(filter(None, periods)):
        if trained_until is None or since <= trained_until:  # After a gap, the rows in it are still to come.
            trained_until = max(until, trained_until or 0)
    return DataSummary(
        run=uuid.uuid4().hex,
        click_rate=click_rate,
        click_rates_by_day=by_day,
        training_digest=training_digest,
        validation_digest=validation_digest,
        tested_on_validation_files=bool(apart),
        test_rows_are_traceable=not apart or apart.repeats < 0.01 * apart.rows,
        logged_since=min(filter(None, periods))[0] if all(periods) else None,
        trained_until=trained_until,
    )


def is_all_new(data: DataSummary, earlier: DataSummary) -> bool:
    """Whether the files are rankings that were logged after the last that the earlier version has."""
    since, until = data.logged_since, earlier.trained_until
    return since is not None and until is not None and since >= until
