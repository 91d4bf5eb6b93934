"""Measuring a model on labelled rows, for `evaluate`, the gate and the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Column, Table, concat_rows, row_count
from widerank_core.errors import WiderankError
from widerank_core.io.labelled import labelled_sources, read_labelled
from widerank_core.io.rows import GROUP, LABEL, POSITION, SAMPLING_WEIGHT, TIME, WEIGHT, open_logs, weights_of
from widerank_core.live.replay import Replay
from widerank_core.logits import log_losses, position_slots
from widerank_core.progress import progress_bar
from widerank_core.spec.schema import Spec
from widerank_training.dataset.unfamiliar import UnfamiliarValues
from widerank_training.metrics import Metrics, measure

_LOGIT = "#logit"


@dataclass(frozen=True)
class Evaluator:
    """Scores each row at the position where it was shown."""

    first_place_logits: Callable[[Table], Array]
    position_logits: Sequence[float] = ()

    def logits(self, rows: Table) -> Array:
        logits = self.first_place_logits(rows)
        if self.position_logits and POSITION in rows:
            logits += np.array(self.position_logits)[position_slots(rows[POSITION].values)]
        return logits

    def loss(self, rows: Table) -> float:
        return float(np.average(log_losses(rows[LABEL].values, self.logits(rows)), weights=weights_of(rows)))


def measure_rows(rows: Table, logits: Array) -> Metrics:
    metrics = measure(
        rows[LABEL].values, logits, weights_of(rows), rows[GROUP].values if GROUP in rows else None
    )
    if SAMPLING_WEIGHT in rows and GROUP in rows:  # NDCG has no weights to undo the downsampling.
        metrics["ndcg"] = None
    return metrics


def evaluate(
    paths: Sequence[Path], spec: Spec, model: Evaluator, watch: UnfamiliarValues, replay: Replay
) -> Metrics:
    sources = {
        name: source for name, source in labelled_sources(spec).items() if name != TIME
    } | replay.sources()
    parts, count = [], 0
    with progress_bar(None) as show:
        for batch in read_labelled(open_logs(paths, spec, sources), spec.label, sources):
            kept = {name: batch.table[name] for name in (LABEL, WEIGHT, GROUP) if name in batch.table}
            parts.append(kept | {_LOGIT: Column(model.logits(batch.table))})
            watch.add_batch(batch)
            count += row_count(kept)
            show(count, f"Scored {count:,} rows")
    if not any(weights_of(part).any() for part in parts):
        raise WiderankError(f"{paths[0]} has no rows{' with a weight above 0' if count else ''}")
    watch.warn()
    rows = concat_rows(parts)
    return measure_rows(rows, rows[_LOGIT].values)
