"""`experiment report`: each arm's figures, and the lift in the rate of clicks or of another event.

One user's impressions are not independent, so the user is the unit: each arm's rate is a ratio of per-user
sums, and its variance comes from the delta method.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any, get_args

import numpy as np

from widerank_core.batching import batched
from widerank_core.column import Array
from widerank_core.errors import WiderankError
from widerank_core.events.join import Join, Period
from widerank_core.events.log_folder import log_folders
from widerank_core.events.records import Arm, ServedModel
from widerank_core.events.shown import Shown
from widerank_core.io.database import Database, database, insert_rows
from widerank_core.logits import POSITION_SLOTS
from widerank_core.spec.schema import CLICK
from widerank_training.metrics import Z_95

_BATCH_BYTES = 2**25
_FEWEST_CLICKING_USERS = 5
_TOTALS = ("impressions", "clicks", "expected_positives", "positives", "conversions", "value")
_PER_USER = "SELECT sum(COLUMNS(* EXCLUDE (arm, unit))) FROM rankings WHERE arm = $1 GROUP BY unit"


@dataclass(frozen=True)
class Users:
    """One arm's totals for each of its users."""

    impressions: Array
    clicks: Array  # Or whatever else is measured.

    @property
    def click_rate(self) -> float:
        return float(self.clicks.sum() / self.impressions.sum())

    @property
    def variance_of_log_rate(self) -> float:
        residuals = self.clicks - self.click_rate * self.impressions
        users = len(self.clicks)
        return float(residuals @ residuals * users / (users - 1) / self.clicks.sum() ** 2)


def lift(control: Users, treatment: Users) -> dict[str, Any]:
    """The relative change in click rate, with a 95% interval."""
    known = control.clicks.sum() > 0 and treatment.impressions.any()
    ratio = treatment.click_rate / control.click_rate if known else None
    if (
        not ratio
        or ratio < 0
        or min(np.count_nonzero(arm.clicks) for arm in (control, treatment)) < _FEWEST_CLICKING_USERS
    ):
        return {
            "lift": None if ratio is None else ratio - 1,
            "lift_interval": None,
            "p_value": None,
            "significant": False,
        }
    error = math.sqrt(control.variance_of_log_rate + treatment.variance_of_log_rate) or 1e-12
    p_value = 2 * NormalDist().cdf(-abs(math.log(ratio)) / error)
    interval = [ratio * math.exp(sign * Z_95 * error) - 1 for sign in (-1, 1)]
    return {"lift": ratio - 1, "lift_interval": interval, "p_value": p_value, "significant": p_value < 0.05}


def experiment_report(
    roots: Sequence[str], period: Period, number: int | None, event: str | None = None
) -> dict[str, Any]:
    """Rankings whose window is still open count with the events that they have so far, in both arms alike."""
    versions: dict[str, set[int]] = {arm: set() for arm in get_args(Arm)}
    with log_folders(roots) as folders, database() as source, database() as totals:
        join = Join(folders, period)
        join.index(source)
        join.require_event(event or CLICK)
        number = _chosen(number, join.experiments)
        join.keep_experiment(source, number)
        if len(join.stores) > 1:
            raise WiderankError(
                f"several stores ran an experiment {number} in these logs; name one with --store"
            )
        totals.execute(
            f"CREATE TABLE rankings (arm VARCHAR, unit VARCHAR, {' DOUBLE, '.join(_TOTALS)} DOUBLE)"
        )
        rankings = join.rankings(source, with_open=True)
        for batch in batched(rankings, lambda ranking: ranking.line_bytes, _BATCH_BYTES):
            rows = []
            for ranking in batch:
                impression = ranking.impression
                assert impression.assignment
                arm = impression.assignment.arm
                versions[arm].add(impression.version)
                sums = _totals(ranking.items, join.models[impression.model], event)
                rows.append((arm, impression.assignment.unit, *sums))
            insert_rows(totals, "rankings", rows)
        per_user = [_per_user(totals, arm) for arm in versions]
    control, treatment = per_user
    arms = {
        arm: {"versions": sorted(versions[arm])} | _figures(sums, event)
        for arm, sums in zip(versions, per_user, strict=True)
    }
    measured = "conversions" if event else "clicks"
    compared = lift(*(Users(sums["impressions"], sums[measured]) for sums in (control, treatment)))
    if event:
        by_value = lift(*(Users(np.ones(len(sums["value"])), sums["value"]) for sums in (control, treatment)))
        compared |= {"event": event} | {f"value_{name}": figure for name, figure in by_value.items()}
    return {"experiment": number, "arms": arms} | compared | dict(join.counts)


def _chosen(number: int | None, logged: set[int]) -> int:
    if (number := number or max(logged, default=0)) not in logged:
        known = ", ".join(map(str, sorted(logged))) or "none"
        raise WiderankError(
            f"the logs hold no ranking of {f'experiment {number}' if number else 'an experiment'} (they "
            f"have: {known}). A request takes part only if it sends the feature that --by names"
        )
    return number


def _per_user(totals: Database, arm: str) -> dict[str, Array]:
    columns = totals.execute(_PER_USER, [arm]).fetchnumpy().values()
    return dict(zip(_TOTALS, map(np.asarray, columns), strict=True))


def _totals(items: Shown, model: ServedModel, event: str | None) -> tuple[float, ...]:
    """In the order of `_TOTALS`."""
    values = items.events.get(event or "", {}).values()
    expected = sum(map(partial(_as_shown, model.position_logits), items.scores, items.positions))
    predicted_event = event if model.spec.is_label_event_unclear else model.spec.label_event
    positives = len(items.events.get(predicted_event or "", ()))
    return len(items), len(items.events.get(CLICK, ())), expected, positives, len(values), sum(values, 0.0)


def _as_shown(position_logits: Sequence[float], score: float, position: int) -> float:
    """A score is for the first place; this is the click probability where the item really was."""
    odds = math.exp(position_logits[min(position, POSITION_SLOTS - 2)]) if position_logits else 1
    return score * odds / (1 - score + score * odds)


def _figures(per_user: dict[str, Array], event: str | None) -> dict[str, Any]:
    users = len(per_user["value"])
    shown, clicks, expected, positives, conversions, value = (float(per_user[name].sum()) for name in _TOTALS)
    figures = {
        "users": users,
        "impressions": int(shown),
        "clicks": int(clicks),
        "click_rate": clicks / shown if users else None,
        "calibration": expected / positives if positives else None,
    }
    if event:
        figures["conversions"] = int(conversions)
        figures["conversion_rate"] = conversions / shown if users else None
        figures["value"] = value
        figures["value_per_user"] = value / users if users else None
    return figures
