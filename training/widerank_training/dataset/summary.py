"""How a run's files relate to the live version's: whether they are new, and what the gate needs of them."""

import uuid
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from widerank_core.events.records import PERIOD_KEY
from widerank_core.hashing import digest, file_digest
from widerank_core.io.paths import format_of
from widerank_core.io.rows import LABEL, TIME, WEIGHT, weights_of
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import DataSummary
from widerank_training.dataset.log import Log, log_files
from widerank_training.dataset.run import Run
from widerank_training.dataset.spill import Spill
from widerank_training.dataset.state import TrainingState


def validation_digest(spec: Spec) -> str | None:
    return digest(" ".join(map(file_digest, log_files(spec)[1])).encode()) if spec.data.validation else None


def is_validation_stale(run: Run, training: Spill, validation: Spill) -> bool:
    """Validation files that have judged the live version cannot judge one that has moved on to newer rows."""
    if not run.live:
        return False
    before, spec = run.live.manifest, run.spec
    if before.data.validation_digest:
        is_same = before.data.validation_digest == validation_digest(spec)
    else:  # Format 1 recorded only the names.
        is_same = before.spec.data.validation == spec.data.validation
    if not is_same or run.previous or not spec.time:
        return is_same and bool(run.previous)
    return _latest(training) > max(_latest(validation), TrainingState.of(run.live).seen().latest_time)


def _latest(spill: Spill) -> float:
    return max(float(np.fmax.reduce(table[TIME].values, initial=-np.inf)) for table in spill.tables([TIME]))


def summarise(run: Run, log: Log) -> DataSummary:
    sums = np.zeros(3)
    for table in log.rows.tables([WEIGHT]):
        weights = weights_of(table)
        clicked = weights[table[LABEL].values == 1]
        sums += weights.sum(), clicked.sum(), clicked @ clicked
    periods, apart = list(map(_period_of, log_files(run.spec)[0])), log.validation_files
    trained_until = run.previous.bundle.manifest.data.trained_until if run.previous else None
    for since, until in sorted(filter(None, periods)):
        if trained_until is None or since <= trained_until:  # After a gap, the rows in it are still to come.
            trained_until = max(until, trained_until or 0)
    return DataSummary(
        run=uuid.uuid4().hex,
        click_rate=sums[1] / (sums[0] or 1),
        clicks=sums[1] ** 2 / (sums[2] or 1),
        validation_digest=validation_digest(run.spec),
        tested_on_validation_files=bool(apart),
        test_rows_are_traceable=not apart or apart.repeats < 0.01 * apart.rows,
        logged_since=min(filter(None, periods))[0] if all(periods) else None,
        trained_until=trained_until,
    )


def is_all_new(data: DataSummary, earlier: DataSummary) -> bool:
    """Whether the files are rankings that were logged after the last that the earlier version has."""
    since, until = data.logged_since, earlier.trained_until
    return since is not None and until is not None and since >= until


def _period_of(path: Path) -> tuple[float, float] | None:
    """Of a file that `dataset` wrote."""
    metadata = (pq.read_schema(path).metadata or {}) if format_of(path) == "parquet" else {}
    if PERIOD_KEY not in metadata:
        return None
    since, until = map(float, metadata[PERIOD_KEY].split())
    return since, until
