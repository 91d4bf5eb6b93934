"""The gate: the quality checks that a version must pass to go live. They use its test rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table, concat_rows, keep_rows, row_count, take_rows
from widerank_core.errors import WiderankError
from widerank_core.io.labelled import labelled_sources
from widerank_core.io.rows import LABEL, weights_of
from widerank_core.logits import log_losses, sigmoid
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.progress import say
from widerank_core.sources.resolver import as_time
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Bundle, ClickRate, Manifest, Rates, Verdict
from widerank_training.dataset.lineage.state import TrainingState
from widerank_training.dataset.rows.log import log_files, spill_files
from widerank_training.dataset.rows.spill import ROW, has_duplicates
from widerank_training.dataset.summary import is_all_new
from widerank_training.evaluation.comparison import differences
from widerank_training.evaluation.evaluate import Evaluator, Logits, measure_rows, on_equal_terms
from widerank_training.evaluation.evidence import FEWEST_OF_A_CLASS, FEWEST_ROWS, STANDARD_ERRORS, Evidence
from widerank_training.metrics import RETRAINING_NOISE

CALIBRATION_RANGE = (0.75, 1.33)
CLICK_RATE_FACTOR = 2.0
MISSING_JUMP = 0.2


def run_gate(new: LoadedVersion, live: LoadedVersion | None, scratch: Path) -> Verdict:
    rows = TrainingState.of(new.bundle).sample("test", new.spec)
    leaks = [
        f"{name} {reason}. Remove it from the spec; or, if it is known before the click, "
        "give it `known_before: true`"
        for name, reason in new.manifest.data.leaks.items()
    ]
    if not live:
        return Verdict(refusals=(*leaks, *miscalibration(Evidence.of(rows), _logits(new, rows).as_shown)))
    live_rows = _as_read_by(live, new.manifest, rows, scratch)
    unseen = _is_new_to_both(new.bundle, rows, live.bundle, live_rows)
    rows, live_rows = keep_rows(rows, unseen), keep_rows(live_rows, unseen)
    logits, live_logits = _logits(new, rows), _logits(live, live_rows)
    is_any = weights_of(rows).any()
    if is_any:
        logits, live_logits = on_equal_terms(rows, logits, live_logits)
    verdict = compare(Evidence.of(rows), logits.as_shown, live_logits.as_shown)
    rates = dict(new.manifest.rates)
    if new.spec.anonymous != live.spec.anonymous:  # Then its guests are missing on purpose.
        rates.pop(str(new.spec.user_id), None)
    return Verdict(
        against=live.version,
        refusals=(
            *leaks,
            *click_rate_jump(new.manifest, live.bundle, new.version),
            *verdict.refusals,
            *missing_jumps(rates, live.manifest.rates),
        ),
        figures=verdict.figures,
        metrics=measure_rows(rows, logits) if is_any else {},
        live_metrics=measure_rows(rows, live_logits) if is_any else {},
        differences=differences(rows, logits, live_logits) if is_any else {},
    )


def compare(evidence: Evidence, logits: Array, live_logits: Array) -> Verdict:
    rows = len(evidence.labels)
    if not evidence.is_enough:
        reason = (
            f"too few rows to judge it: {rows:,} test rows ({evidence.positives:,} positive) are new to both "
            f"versions, and the check needs {FEWEST_ROWS}, with {FEWEST_OF_A_CLASS} of each class"
        )
        return Verdict(figures={"rows": rows}, refusals=(reason,))
    losses, live_losses = (log_losses(evidence.labels, values) for values in (logits, live_logits))
    loss, live_loss, base_loss = (
        evidence.mean(v)[0] for v in (losses, live_losses, evidence.base_rate_losses())
    )
    figures = {"rows": rows, "log_loss": loss, "live_log_loss": live_loss, "base_rate_log_loss": base_loss}
    figures["calibration"] = evidence.mean(sigmoid(logits))[0] / evidence.mean(evidence.labels)[0]
    refusals = []
    if not evidence.shows_signal(logits):
        refusals.append(
            f"it does not beat the constant base rate beyond noise (log loss {loss:.4f} against "
            f"{base_loss:.4f})"
        )
    harm, noise = evidence.mean(losses - live_losses)
    if harm > noise + RETRAINING_NOISE * live_loss:
        refusals.append(
            f"it is worse than the live version beyond noise (log loss {loss:.4f} against {live_loss:.4f})"
        )
    return Verdict(figures=figures, refusals=(*refusals, *miscalibration(evidence, logits)))


def miscalibration(evidence: Evidence, logits: Array) -> list[str]:
    scores = sigmoid(logits)
    low, high = CALIBRATION_RANGE
    mean_score = evidence.mean(scores)[0]
    rate = evidence.mean(evidence.labels)[0]
    calibration = mean_score / rate if rate else math.inf
    # If the calibration were at the nearest bound, this difference would be zero.
    bound = min(max(calibration, low), high)
    excess, noise = evidence.mean(scores - bound * evidence.labels)
    # A few rows can show less spread than their scores promise, most of all if none of them is a click.
    promised = (
        math.sqrt(bound * np.square(evidence.weights) @ (scores * (1 - scores))) / evidence.weights.sum()
    )
    if low <= calibration <= high or abs(excess) <= max(noise, STANDARD_ERRORS * promised):
        return []
    return [f"its calibration (mean score / click rate) is {calibration:.2g}, outside {low} to {high}"]


def click_rate_jump(new: Manifest, live: Bundle, version: int) -> list[str]:
    """A model of a log that has lost its clicks is right about that log, and passes every other check.

    Each new day is checked too, or a bad one would pass once good ones had diluted it.
    """
    before = live.manifest.data.click_rate
    data = new.data
    known_until = max(live.manifest.data.trained_until or 0, TrainingState.of(live).seen().latest_time)
    days = [
        end for end, rate in data.click_rates_by_day.items() if end > known_until and _differ(rate, before)
    ]
    if days:
        found = data.click_rates_by_day[days[-1]]
        since = f"{as_time(days[-1] - 1):%Y-%m-%d}T23:59:59Z"
        rows = f"on {as_time(days[-1] - 1):%Y-%m-%d} (UTC), its log's"
    elif _differ(found := data.click_rate, before):
        rows = "its log's"
        since = ""
    else:
        return []
    return [
        f"{rows} click rate is {found.rate:.3%}, against {before.rate:.3%} for the live version. If that "
        f"change is real, run `widerank promote {version}`. If clicks or impressions were lost, skip the bad "
        f"days with `widerank daily --since T`{since and f', such as T = {since}'}"
    ]


def _differ(found: ClickRate, before: ClickRate) -> bool:
    """By more than `CLICK_RATE_FACTOR`, beyond the noise in both."""
    if not (before.rate and found.rows):
        return False
    bound = min(max(found.rate, before.rate / CLICK_RATE_FACTOR), before.rate * CLICK_RATE_FACTOR)
    variance = bound / found.rows + bound**2 / (before.rate * before.rows)
    return abs(found.rate - bound) > STANDARD_ERRORS * math.sqrt(variance)


def missing_jumps(rates: Mapping[str, Rates], live_rates: Mapping[str, Rates]) -> list[str]:
    return [
        f"{name} is missing in {rates[name].missing:.0%} of test rows, against {live.missing:.0%} for "
        "the live version"
        for name, live in live_rates.items()
        if name in rates and rates[name].missing - live.missing > MISSING_JUMP
    ]


def _logits(version: LoadedVersion, rows: Table) -> Logits:
    return Evaluator(version.model.logits, version.manifest.position_logits).logits(rows)


def _is_new_to_both(new: Bundle, rows: Table, live: Bundle, live_rows: Table) -> Array:
    data = new.manifest.data
    live_data = live.manifest.data
    is_same_run = data.run is not None and data.run == live_data.run
    if not data.test_rows_are_traceable and not has_duplicates(rows):
        say("Warning: many validation rows are identical, so the gate trusts that no version trained on any.")
    elif not is_same_run and (data.tested_on_validation_files or not is_all_new(data, live_data)):
        seen, live_seen = (TrainingState.of(bundle).seen() for bundle in (new, live))
        unseen: Array = seen.is_unseen(rows) & live_seen.is_unseen(live_rows)
        return unseen
    return np.ones(row_count(rows), bool)


def _as_read_by(version: LoadedVersion, new: Manifest, rows: Table, scratch: Path) -> Table:
    """The test rows with the live version's features. A column that the log no longer has is missing."""

    def reading(of: Spec) -> object:
        return {name: feature.parser_id for name, feature in of.features.items()}, of.time, of.position

    if reading(version.spec) == reading(new.spec):
        return rows
    live = version.spec.model_copy(
        update={
            "data": new.spec.data,
            "label": new.spec.label,
            "weight": None,
            "group": None,
            "request": new.spec.request,
        }
    )
    sources = {
        name: replace(source, required=name == LABEL or name in new.spec.features)
        for name, source in labelled_sources(live).items()
    }
    files = log_files(new.spec)[new.data.tested_on_validation_files]
    wanted = rows[ROW].values
    spill = spill_files(scratch / "rows", files, live, sources, version.live_state).rows
    again = concat_rows([keep_rows(table, np.isin(table[ROW].values, wanted)) for table in spill.tables()])
    if row_count(again) == len(wanted):
        again = take_rows(again, again[ROW].values.searchsorted(wanted))
        if np.array_equal(again[LABEL].values, rows[LABEL].values):
            return again
    raise WiderankError("its features differ, and the files that hold the test rows have changed")
