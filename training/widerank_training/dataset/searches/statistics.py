"""Finding target statistics: the features and combinations whose counts tell something new.

A logistic model is fitted to the statistics of single features. A score test then ranks the pairs by what
they would add to it, and the best joins the model, if validation rows agree. Triples grow from the pairs that
are kept. Ordered statistics hold no row's own label, so the training rows are fair evidence for that test.

With a `time`, the validation rows are the latest. They drop a statistic whose values are short-lived, such as
an IP address, as counts that were frozen in training say nothing of those.
"""

from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from widerank_core.column import Array, Table, row_count, slice_rows
from widerank_core.features.crosses import keys_for_crosses
from widerank_core.features.field import Field
from widerank_core.features.layout import STATISTIC_INPUTS
from widerank_core.features.target_statistics import combination_keys, statistic_inputs
from widerank_core.io.rows import LABEL, weights_of
from widerank_core.logits import log_losses, sigmoid
from widerank_core.spec.schema import Spec
from widerank_training.dataset.encoding.count_tables import own_counts
from widerank_training.dataset.encoding.ordered_statistics import ordered_inputs
from widerank_training.dataset.rows.spill import IDENTITY
from widerank_training.metrics import shift_to_click_rate

MOST_SINGLES, MOST_COMBINATIONS = 32, 8
MOST_MIXED = 4  # Combinations of context and item features: the bound on the cost per candidate.

_KEY_BUDGET = 15_000_000  # Over all pairs. More features make for fewer rows, not for a longer search.
_MOST_ROWS = 100_000
_SHORTLIST = 24
_RIDGE = 1.0
_SIGNIFICANT = 25  # Chi-squared with 4 degrees of freedom; by chance, 1 in 20,000.
_SMALLEST_GAIN = 1e-3  # As a share of the loss.
_RARE_ROWS, _RARE_SHARE = 50, 0.02

Members = tuple[str, ...]


class _LogisticModel:
    """Holds the training rows and then the validation ones."""

    def __init__(self, fields: list[Field], training: Table, validation: Table, seed: int) -> None:
        self._keys = [keys_for_crosses(fields, part) for part in (training, validation)]
        self._seed, self._fitted, self._own = seed, row_count(training), own_counts(training)
        self._copies = _totals(training[IDENTITY].values, self._own)
        self._labels = np.append(training[LABEL].values, validation[LABEL].values)
        self._weights = np.append(weights_of(training), weights_of(validation)) / weights_of(training).mean()
        self._click_rate = float(np.clip(training[LABEL].values.mean(), 1e-6, 1 - 1e-6))
        self._inputs = np.ones((len(self._labels), 1), np.float32)
        self._coefficients = np.zeros(1)
        self.chosen: list[Members] = []
        self._fit()

    def _counts(self, members: Members) -> tuple[Array, Array]:
        keys = np.concatenate([combination_keys(members, part) for part in self._keys])
        counts = _totals(keys, self._own)[:, None]
        return counts[: self._fitted] - self._copies[:, None], counts[self._fitted :]

    def inputs(self, members: Members) -> Array:
        (others, later), random = self._counts(members), np.random.default_rng(self._seed)
        served = statistic_inputs(later[..., 0], later[..., 1], later[..., 0], self._click_rate)
        return np.concatenate([ordered_inputs(others, 1, self._click_rate, random), served])

    def is_redundant(self, members: Members) -> bool:
        """Whether a chosen part decides the rest, as a user's id does their age."""

        def distinct(of: Members) -> int:
            return len(np.unique(combination_keys(of, self._keys[0])))

        return any(
            distinct(members) <= 1.01 * distinct(part) for part in self.chosen if set(part) < set(members)
        )

    def add(self, added: list[Members]) -> None:
        self.chosen += added
        self._inputs = np.hstack([self._inputs, *map(self.inputs, added)])
        self._coefficients = np.append(self._coefficients, np.zeros(STATISTIC_INPUTS * len(added)))
        self._fit()

    def remove(self, members: Members) -> None:
        self._inputs = np.delete(self._inputs, self._columns(members), axis=1)
        self._coefficients = np.delete(self._coefficients, self._columns(members))
        self.chosen.remove(members)
        self._fit()

    def _columns(self, members: Members) -> Array:
        return 1 + STATISTIC_INPUTS * self.chosen.index(members) + np.arange(STATISTIC_INPUTS)

    def _fit(self) -> None:
        """By Newton's method."""
        inputs, labels, weights = (
            part[: self._fitted] for part in (self._inputs, self._labels, self._weights)
        )
        for _ in range(12):
            scores = sigmoid(inputs @ self._coefficients.astype(np.float32))
            self._residuals = (weights * (labels - scores)).astype(np.float32)
            self._curvatures = (weights * scores * (1 - scores)).astype(np.float32)[:, None]
            hessian = (inputs.T @ (inputs * self._curvatures)).astype(np.float64)
            self._inverse = np.linalg.inv(hessian + _RIDGE * np.eye(len(hessian)))
            self._step = self._inverse @ (self._residuals @ inputs - _RIDGE * self._coefficients)
            if (move := np.abs(inputs @ self._step.astype(np.float32)).mean()) < 1e-3:
                break
            self._coefficients += self._step / max(1, move)
        self._logits = self._inputs @ self._coefficients.astype(np.float32)
        self._loss = float(weights @ log_losses(labels, self._logits[: self._fitted]))

    def test(self, members: Members) -> "_Trial":
        """Rao's score test, and what the Newton step behind it does to the validation rows."""
        new, fitted = self.inputs(members), self._fitted
        weighted = new[:fitted] * self._curvatures
        shared = self._inputs[:fitted].T @ weighted
        information = (
            new[:fitted].T @ weighted - shared.T @ self._inverse @ shared + _RIDGE * np.eye(STATISTIC_INPUTS)
        )
        score = self._residuals @ new[:fitted] - shared.T @ self._step
        step = np.linalg.solve(information, score)
        change = new[fitted:] @ step - self._inputs[fitted:] @ (self._inverse @ shared @ step).astype(
            np.float32
        )
        return _Trial(
            members, float(score @ step), float(score @ step) / 2 / self._loss, self._later_gain(change)
        )

    def later_loss_without(self, members: Members) -> float:
        """How much the validation loss would rise, as the other coefficients made up for it."""
        own = self._columns(members)
        step = -self._inverse[:, own] @ np.linalg.solve(
            self._inverse[np.ix_(own, own)], self._coefficients[own]
        )
        return -self._later_gain(self._inputs[self._fitted :] @ step.astype(np.float32))

    def _later_gain(self, change: Array) -> float:
        """In standard errors.

        A drift in the click rate must not decide, so both means are set right first.
        """
        labels, logits, weights = (
            part[self._fitted :] for part in (self._labels, self._logits, self._weights)
        )
        before, after = (of + shift_to_click_rate(of, labels, weights) for of in (logits, logits + change))
        gains = weights * (log_losses(labels, before) - log_losses(labels, after))
        return float(gains.mean() / (gains.std() / np.sqrt(len(gains)) + 1e-12))


@dataclass(frozen=True)
class _Trial:
    members: Members
    chi_squared: float
    share: float  # Of the training loss.
    later_sigmas: float  # The gain on the validation rows, which are too few to do more than object.

    @property
    def helps(self) -> bool:
        return self.chi_squared >= _SIGNIFICANT and self.share >= _SMALLEST_GAIN and self.later_sigmas > -1


def _totals(keys: Array, own: Array) -> Array:
    """For each key, the sum of `own` over the equal keys among the first ones."""
    codes = np.unique(keys, return_inverse=True)[1]
    sums = [np.bincount(codes[: len(own)], column, codes.max() + 1) for column in own.T]
    return np.stack(sums, axis=1).astype(np.float32).take(codes, axis=0)


def find_statistics(
    spec: Spec, rows: int, fields: list[Field], training: Table, validation: Table
) -> list[Members]:
    """`training` is a sample of so many `rows`. Both tables must be in a random order."""
    fields = [field for field in fields if field.is_main and not field.is_list]
    most = min(_MOST_ROWS, _KEY_BUDGET // max(min(len(fields), MOST_SINGLES) ** 2 // 2, len(fields), 1))
    model = _LogisticModel(
        fields, slice_rows(training, 0, most), slice_rows(validation, 0, most // 2), spec.training.seed
    )
    names = [field.feature for field in fields]
    if len(names) > MOST_SINGLES:
        names = sorted(sorted(names, key=lambda name: -model.test((name,)).chi_squared)[:MOST_SINGLES])
    model.add([(name,) for name in names])
    # An embedding learns all that the counts could tell of a value that is common.
    kept: list[Members] = [
        (f.feature,) for f in fields if f.feature in names and _has_rare_values(f, training, rows)
    ]
    kept += _add_combinations(model, spec, names)
    while spec.time and kept and (worst := min((model.later_loss_without(m), m) for m in kept))[0] < 0:
        kept.remove(worst[1])
        model.remove(worst[1])
    return kept


def _has_rare_values(field: Field, sample: Table, rows: int) -> bool:
    counts = np.unique(field.cross_values(sample[field.feature].values), return_counts=True)[1]
    return bool(counts[(counts - 1) * rows / counts.sum() < _RARE_ROWS].sum() >= _RARE_SHARE * counts.sum())


def _add_combinations(model: _LogisticModel, spec: Spec, names: list[str]) -> list[Members]:
    found: list[Members] = []
    candidates: set[Members] = set(combinations(names, 2))
    while len(found) < MOST_COMBINATIONS:
        if sum(spec.side_of_all(members) == "pair" for members in found) >= MOST_MIXED:
            candidates = {members for members in candidates if spec.side_of_all(members) != "pair"}
        trials = sorted(
            map(model.test, sorted(candidates - set(found))), key=lambda trial: -trial.chi_squared
        )
        helping = (trial.members for trial in trials if trial.helps and not model.is_redundant(trial.members))
        if not (shortlist := list(islice(helping, _SHORTLIST))):
            break
        best, *others = shortlist
        found.append(best)
        model.add([best])
        candidates = set(others) | {tuple(sorted({*best, name})) for name in names if len(best) == 2}
    return found
