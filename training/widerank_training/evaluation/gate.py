"""The quality check that a version must pass to replace the live one."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table, concat_rows, keep_rows, take_rows
from widerank_core.hashing import MISSING_KEY
from widerank_core.io.rows import GROUP, LABEL, labelled_sources, weights_of
from widerank_core.logits import log_losses, log_odds, sigmoid
from widerank_core.progress import say
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import TRAINING_STATE, Bundle, Rates
from widerank_training.dataset.log import log_files, spill_files
from widerank_training.dataset.plan import PreparedData
from widerank_training.dataset.spill import ROW
from widerank_training.dataset.state import TrainingState
from widerank_training.evaluation.evaluate import Evaluator

FEWEST_ROWS, FEWEST_OF_A_CLASS = 200, 10
STANDARD_ERRORS = 2.0
# Two runs on the same data differ by about this share of the loss, which a large log would call significant.
RETRAINING_NOISE = 0.002
CALIBRATION_RANGE = (0.75, 1.33)
MISSING_JUMP = 0.2
_FEWEST_GROUPS = 10


@dataclass
class Verdict:
    figures: dict[str, float] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Evidence:
    """Labelled rows. Those of one cluster, such as a user's, are not independent."""

    labels: Array
    weights: Array
    clusters: Array

    @classmethod
    def of(cls, rows: Table) -> "Evidence":
        clusters = np.arange(len(rows[LABEL]))
        if GROUP in rows:
            keys = rows[GROUP].values
            grouped = np.where(keys == MISSING_KEY, clusters.astype(np.uint64), keys)
            distinct, codes = np.unique(grouped, return_inverse=True)
            clusters = codes if len(distinct) >= _FEWEST_GROUPS else clusters
        return cls(rows[LABEL].values, weights_of(rows), clusters)

    def mean(self, values: Array) -> tuple[float, float]:
        """The weighted mean, and how far noise could have moved it."""
        mean = float(np.average(values, weights=self.weights))
        sums = np.bincount(self.clusters, self.weights * (values - mean))
        error = math.sqrt(sums @ sums * len(sums) / max(len(sums) - 1, 1)) / self.weights.sum()
        return mean, STANDARD_ERRORS * float(error)

    @property
    def positives(self) -> int:
        return int(self.labels[self.weights > 0].sum())

    @property
    def is_enough(self) -> bool:
        rows = int(np.count_nonzero(self.weights))
        return rows >= FEWEST_ROWS and FEWEST_OF_A_CLASS <= self.positives <= rows - FEWEST_OF_A_CLASS

    def base_rate_losses(self) -> Array:
        return log_losses(self.labels, np.array(log_odds(self.mean(self.labels)[0])))

    def shows_signal(self, logits: Array) -> bool:
        gain, noise = self.mean(self.base_rate_losses() - log_losses(self.labels, logits))
        return gain > noise


def compare(evidence: Evidence, logits: Array, live_logits: Array) -> Verdict:
    rows = len(evidence.labels)
    if not evidence.is_enough:
        reason = (
            f"too few rows to judge it: {rows:,} held-out rows ({evidence.positives:,} positive) are new to "
            f"both versions, and the check needs {FEWEST_ROWS}, with {FEWEST_OF_A_CLASS} of each class"
        )
        return Verdict({"rows": rows}, [reason])
    losses, live_losses = (log_losses(evidence.labels, values) for values in (logits, live_logits))
    loss, live_loss, base_loss = (
        evidence.mean(v)[0] for v in (losses, live_losses, evidence.base_rate_losses())
    )
    scores, rate = sigmoid(logits), evidence.mean(evidence.labels)[0]
    calibration = evidence.mean(scores)[0] / rate
    figures = {"rows": rows, "log_loss": loss, "live_log_loss": live_loss, "base_rate_log_loss": base_loss}
    verdict = Verdict(figures | {"calibration": calibration})
    if not evidence.shows_signal(logits):
        verdict.refusals.append(
            f"it does not beat the constant base rate beyond noise (log loss {loss:.4f} against "
            f"{base_loss:.4f})"
        )
    harm, noise = evidence.mean(losses - live_losses)
    if harm > noise + RETRAINING_NOISE * live_loss:
        verdict.refusals.append(
            f"it is worse than the live version beyond noise (log loss {loss:.4f} against {live_loss:.4f})"
        )
    low, high = CALIBRATION_RANGE
    # If the calibration were at the nearest bound, this difference would be zero.
    excess, noise = evidence.mean(scores - np.clip(calibration, low, high) * evidence.labels)
    if abs(excess) > noise:
        verdict.refusals.append(f"its calibration is {calibration:.2f}, outside {low} to {high}")
    return verdict


def missing_jumps(rates: Mapping[str, Rates], live_rates: Mapping[str, Rates]) -> list[str]:
    return [
        f"{name} is missing in {rates[name].missing:.0%} of held-out rows, against {live.missing:.0%} for "
        "the live version"
        for name, live in live_rates.items()
        if name in rates and rates[name].missing - live.missing > MISSING_JUMP
    ]


def run_gate(
    spec: Spec, prepared: PreparedData, new: tuple[Bundle, Evaluator], live: tuple[Bundle, Evaluator]
) -> Verdict:
    rows = prepared.held_out
    live_rows = _as_read_by(live[0].manifest.spec, spec, prepared)
    unseen = np.ones(len(rows[LABEL]), bool)
    if prepared.plan.held_out_is_traceable:
        for bundle, table in ((new[0], rows), (live[0], live_rows)):
            unseen &= TrainingState(bundle.folder / TRAINING_STATE).seen().surely_unseen(table)
    else:
        say("Warning: many validation rows are identical, so the gate trusts that no version trained on any.")
    rows, live_rows = keep_rows(rows, unseen), keep_rows(live_rows, unseen)
    verdict = compare(Evidence.of(rows), new[1].logits(rows), live[1].logits(live_rows))
    verdict.refusals += missing_jumps(new[0].manifest.rates, live[0].manifest.rates)
    return verdict


def _as_read_by(live: Spec, spec: Spec, prepared: PreparedData) -> Table:
    """The held-out rows with the live version's features. A column that the log no longer has is missing."""

    def reading(of: Spec) -> object:
        return {name: feature.reading for name, feature in of.features.items()}, of.time, of.position

    if reading(live) == reading(spec):
        return prepared.held_out
    live = live.model_copy(update={"data": spec.data, "label": spec.label, "weight": None, "group": None})
    sources = {
        name: replace(source, required=name == LABEL) for name, source in labelled_sources(live).items()
    }
    training, validation = log_files(spec)
    wanted = prepared.held_out[ROW].values
    with tempfile.TemporaryDirectory(dir=prepared.folder) as scratch:
        spill = spill_files(Path(scratch) / "rows", validation or training, live, sources)
        rows = concat_rows([keep_rows(table, np.isin(table[ROW].values, wanted)) for table in spill.tables()])
    return take_rows(rows, rows[ROW].values.searchsorted(wanted))
