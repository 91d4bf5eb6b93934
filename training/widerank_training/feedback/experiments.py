"""`experiment report`: each arm's figures, and the lift in click rate.

One user's impressions are not independent, so the user is the unit: each arm's click rate is a ratio of
per-user sums, and its variance comes from the delta method.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any, get_args

import numpy as np

from widerank_core.column import Array
from widerank_core.errors import WiderankError
from widerank_core.events.join import Join, Period, Shown
from widerank_core.events.records import Arm
from widerank_core.io.database import database, insert_rows
from widerank_core.logits import POSITION_SLOTS

_Z_95 = NormalDist().inv_cdf(0.975)
_FEWEST_CLICKING_USERS = 5
_PER_USER = (
    "SELECT sum(shown)::DOUBLE, sum(clicks)::DOUBLE, sum(expected) FROM rankings WHERE arm = $1 GROUP BY unit"
)


@dataclass(frozen=True)
class Users:
    """One arm's totals for each of its users."""

    impressions: Array
    clicks: Array

    @property
    def click_rate(self) -> float:
        return float(self.clicks.sum() / self.impressions.sum())

    @property
    def variance_of_log_rate(self) -> float:
        residuals, users = self.clicks - self.click_rate * self.impressions, len(self.clicks)
        return float(residuals @ residuals * users / (users - 1) / self.clicks.sum() ** 2)


def lift(control: Users, treatment: Users) -> dict[str, Any]:
    """The relative change in click rate, with a 95% interval."""
    known = control.clicks.any() and treatment.impressions.any()
    ratio = treatment.click_rate / control.click_rate if known else None
    if (
        ratio is None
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
    interval = [ratio * math.exp(sign * _Z_95 * error) - 1 for sign in (-1, 1)]
    return {"lift": ratio - 1, "lift_interval": interval, "p_value": p_value, "significant": p_value < 0.05}


def experiment_report(roots: Sequence[Path], period: Period, number: int | None) -> dict[str, Any]:
    """Rankings whose window is still open count with the clicks that they have so far, in both arms alike."""
    join = Join(roots, period)
    versions: dict[str, set[int]] = {arm: set() for arm in get_args(Arm)}
    with database() as source, database() as totals:
        join.index(source)
        number = number or max(join.experiments, default=0)
        if number not in join.experiments:
            known = ", ".join(map(str, sorted(join.experiments))) or "none"
            raise WiderankError(
                f"the logs hold no ranking of {f'experiment {number}' if number else 'an experiment'} (they "
                f"have: {known}). A request takes part only if it sends the feature that --by names"
            )

        def rows() -> Iterator[tuple[Any, ...]]:
            for ranking in join.rankings(source, with_open=True):
                impression, items = ranking.impression, ranking.items
                if (assignment := impression.assignment) and assignment.experiment == number:
                    versions[assignment.arm].add(impression.version)
                    by_position = join.models[impression.model].position_logits
                    expected = sum(_as_shown(item, by_position) for item in items)
                    yield (
                        assignment.arm,
                        assignment.unit,
                        len(items),
                        sum(item.clicked for item in items),
                        expected,
                    )

        totals.execute(
            "CREATE TABLE rankings (arm VARCHAR, unit VARCHAR, shown BIGINT, clicks BIGINT, expected DOUBLE)"
        )
        insert_rows(totals, "rankings", rows())
        per_user = {arm: list(totals.execute(_PER_USER, [arm]).fetchnumpy().values()) for arm in versions}
    arms = {arm: {"versions": sorted(versions[arm])} | _figures(*sums) for arm, sums in per_user.items()}
    compared = lift(*(Users(np.asarray(shown), np.asarray(clicks)) for shown, clicks, _ in per_user.values()))
    return {"experiment": number, "arms": arms} | compared | dict(join.counts)


def _as_shown(item: Shown, position_logits: Sequence[float]) -> float:
    """A score is for the first place; this is the click probability where the item really was."""
    odds = math.exp(position_logits[min(item.position, POSITION_SLOTS - 2)]) if position_logits else 1
    return item.score * odds / (1 - item.score + item.score * odds)


def _figures(shown: Any, clicks: Any, expected: Any) -> dict[str, Any]:
    return {
        "users": len(shown),
        "impressions": int(shown.sum()),
        "clicks": int(clicks.sum()),
        "click_rate": float(clicks.sum() / shown.sum()) if len(shown) else None,
        "calibration": float(expected.sum() / clicks.sum()) if clicks.any() else None,
    }
