"""Users who are not one ordinary person: an id that stands for all guests, and robots."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.errors import shown
from widerank_core.features.field import Spellings
from widerank_core.hashing import MISSING_KEY
from widerank_core.io.rows import LABEL, WEIGHT, weights_of

_FEWEST_USERS = 20
_SURE_STAND_IN = re.compile(
    r"\W*(undefined|null|nil|none|nan|n/?a|unknown|anonymous|anon|guest|not[ _]set)\W*", re.IGNORECASE
)
_POSSIBLE_STAND_IN = re.compile(r"-1|[0-]+")
_ROBOT_ROWS, _ROBOT_SHARE, _ROBOT_ODDS = 100, 0.01, 30
_LARGEST_SHARE, _ENOUGH_TO_CAP = 0.2, 50


@dataclass(frozen=True)
class Users:
    keys: Array
    counts: Array  # [users, 2]: each one's negative and positive rows, by weight.

    @classmethod
    def of(cls, users: Array, labels: Array, weights: Array | float = 1.0) -> Self:
        keys, numbers = np.unique(users, return_inverse=True)
        cells = 2 * numbers + labels.astype(np.int64)
        counts = np.bincount(cells, np.broadcast_to(weights, len(cells)), 2 * len(keys)).reshape(-1, 2)
        return cls(keys[keys != MISSING_KEY], counts[keys != MISSING_KEY])

    def _times_the_busiest(self, counts: Array) -> Array:
        """Each user's count over that of the busiest ordinary one. A few may not be ordinary."""
        if len(counts) < _FEWEST_USERS:
            return np.zeros(len(counts))
        times: Array = counts / max(np.sort(counts)[-4], 1)
        return times

    def stand_ins(self, spellings: Spellings) -> dict[str, float]:
        """The ids that seem to mean "no user", each with its share of the rows that have an id."""
        rows = self.counts.sum(axis=1)
        shares = rows / max(rows.sum(), 1)
        robots = self.robots()
        found = {}
        for key, share, times in zip(self.keys.tolist(), shares, self._times_the_busiest(rows), strict=True):
            text = spellings.get(key, "")
            is_outsized = share >= 0.15 and times >= 10 and key not in robots
            is_likely = share >= 0.01 and times >= 3 and _POSSIBLE_STAND_IN.fullmatch(text)
            if text and (is_outsized or is_likely or _SURE_STAND_IN.fullmatch(text)):
                found[text] = float(share)
        return found

    def robots(self) -> dict[int, tuple[int, int]]:
        """Those with far more rows than anyone, nearly all alike. Each with its rows of either class."""
        totals = self.counts.sum(axis=0)
        found = {}
        for label in (0, 1):
            own = self.counts[:, label]
            other = self.counts[:, 1 - label]
            usual_odds = (totals[label] - own + 0.5) / (totals[1 - label] - other + 0.5)
            is_robot = (own + 0.5) / (other + 0.5) >= _ROBOT_ODDS * usual_odds
            is_robot &= own >= max(_ROBOT_ROWS, _ROBOT_SHARE * totals[label])
            is_robot &= self._times_the_busiest(own) >= 3
            for key, (negatives, positives) in zip(self.keys[is_robot], self.counts[is_robot], strict=True):
                found[int(key)] = round(negatives), round(positives)
        return found


def user_counts(tables: Iterable[Table], user: str, share: float) -> Users:
    """From `tables` that are this share of a log."""
    users, labels = zip(*((table[user].values, table[LABEL].values) for table in tables), strict=True)
    return Users.of(np.concatenate(users), np.concatenate(labels), 1 / share)


def with_capped_users(rows: Table, user: str) -> tuple[Table, list[int]]:
    """Held-out rows, weighted so that no user is over a fifth of either class; and the users who were."""
    weights = weights_of(rows)
    users = Users.of(rows[user].values, rows[LABEL].values, weights)
    if len(users.keys) < _FEWEST_USERS:
        return rows, []
    others = np.bincount(rows[LABEL].values.astype(np.int64), weights, 2) - users.counts
    allowed = np.maximum(others * _LARGEST_SHARE / (1 - _LARGEST_SHARE), _ENOUGH_TO_CAP * weights.mean())
    factors = (allowed / np.maximum(users.counts, allowed)).min(axis=1)
    if not len(capped := np.flatnonzero(factors < 1)):
        return rows, []
    lowered = rows[WEIGHT].values.copy() if WEIGHT in rows else np.ones(len(weights))
    for number in capped:
        lowered[rows[user].values == users.keys[number]] *= factors[number]
    return rows | {WEIGHT: Column(lowered)}, users.keys[capped].tolist()


def user_in_words(key: int, spellings: Spellings) -> str:
    return f"the user {shown(spellings[key])}" if key in spellings else "one user"
