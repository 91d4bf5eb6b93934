"""Finding crosses: those that lower a linear model's loss on validation rows, beyond noise.

A logistic model of single features is fitted first. Each candidate cross is then given one Newton step on
what that model still gets wrong, and is measured on validation rows. The best is kept, and the search goes
on from the improved model, with triples grown from the pairs that did well.

A cross must also beat the same step for any of its parts. Otherwise it could win merely by finishing the
fit of one feature.
"""

from dataclasses import dataclass
from itertools import combinations as subsets
from itertools import islice, permutations

import numpy as np

from widerank_core.column import Array, Column, Table, concat_rows, row_count, slice_rows
from widerank_core.features.crosses import buckets, combinations, keys_for_crosses, term_counts
from widerank_core.features.field import Field
from widerank_core.io.rows import LABEL, weights_of
from widerank_core.logits import log_losses, log_odds, sigmoid

MOST_CROSSES = 8
MOST_TERMS = 48  # Per candidate, over all found crosses: the bound on their serving cost.

_TERM_BUDGET = 150_000_000  # Over all pairs. More features make for fewer rows, not for a longer search.
_MOST_FEATURES = 80
_RIDGE = 10.0
_SWEEPS = 6
_SHORTLIST = 16
_SIGMAS = 3.0
_SMALLEST_GAIN = 2e-4  # As a share of the loss.

Members = tuple[str, ...]
Terms = tuple[str | Field, ...]  # A feature's name stands for its main field.


@dataclass(frozen=True)
class Gain:
    members: Members
    share: float  # Of the validation loss.
    sigmas: float

    @property
    def helps(self) -> bool:
        return self.sigmas >= _SIGMAS and self.share >= _SMALLEST_GAIN


class _LinearModel:
    """Holds the training rows and then the validation ones, and each row's logit so far."""

    def __init__(self, fields: list[Field], training: Table, validation: Table) -> None:
        names = [name for name in training if name in validation]
        table = concat_rows([{name: part[name] for name in names} for part in (training, validation)])
        # Fields other than the main ones are fitted too, but join no cross.
        self.keys: dict[str | Field, Column] = {
            field.feature if field.is_main else field: keys_for_crosses([field], table)[field.feature]
            for field in sorted(fields, key=lambda field: not field.is_main)
        }
        self.fitted = row_count(training)
        weights = np.concatenate([weights_of(training), weights_of(validation)])
        self.labels, self.weights = table[LABEL].values, weights / weights[: self.fitted].mean()
        rate = np.average(self.labels[: self.fitted], weights=self.weights[: self.fitted])
        self._effects: dict[Terms, Array] = {}
        self._move_to(np.full(len(self.labels), log_odds(np.clip(rate, 1e-6, 1 - 1e-6))))

    def _move_to(self, logits: Array) -> None:
        self.logits, scores = logits, sigmoid(logits)
        self._gradients = self.weights * (scores - self.labels)
        self._hessians = self.weights * scores * (1 - scores)
        self._losses = log_losses(self.labels[self.fitted :], logits[self.fitted :])
        self._losses_with_part: dict[Members, Array] = {}

    def _newton_step(self, members: Terms, weights: Array | float = 0) -> tuple[Column, Array]:
        """The terms' buckets, and the change to each bucket's weight."""
        terms = combinations([self.keys[name] for name in members])
        size = min(2 * len(terms.values), 2**20)
        terms = terms.with_values(buckets(terms.values, size))
        fitted = terms.slice(0, self.fitted)
        gradients, hessians = self._gradients[: self.fitted], self._hessians[: self.fitted]
        if terms.offsets is not None:  # A row's terms all move at once, so each takes a part of the step.
            gradients, hessians = (
                np.repeat(v, fitted.lengths) for v in (gradients, hessians * fitted.lengths)
            )
        gradient = np.bincount(fitted.values, gradients, size) + _RIDGE * weights
        return terms, np.clip(-gradient / (np.bincount(fitted.values, hessians, size) + _RIDGE), -2, 2)

    def fit(self, members: Terms) -> None:
        terms, step = self._newton_step(members, self._effects.get(members, 0))
        self._effects[members] = self._effects.get(members, 0) + step
        self._move_to(self.logits + np.add.reduceat(step[terms.values], terms.starts))

    def _losses_with(self, members: Members) -> Array:
        terms, step = self._newton_step(members)
        held = terms.slice(self.fitted, len(terms))
        logits = self.logits[self.fitted :] + np.add.reduceat(step[held.values], held.starts)
        return log_losses(self.labels[self.fitted :], logits)

    def is_redundant(self, members: Members) -> bool:
        """Whether one feature decides another, as a user's id does their age."""

        def per_row(name: str) -> Array:
            return np.add.reduceat(self.keys[name].values, self.keys[name].starts)

        return any(
            len(np.unique(per_row(first) ^ per_row(second))) <= 1.01 * len(np.unique(per_row(first)))
            for first, second in permutations(members, 2)
            if self.keys[first].offsets is None
        )

    def gain(self, members: Members) -> Gain:
        weights = self.weights[self.fitted :]
        parts = [part for part in subsets(members, len(members) - 1) if part]
        for part in set(parts) - set(self._losses_with_part):
            self._losses_with_part[part] = self._losses_with(part)
        rival = min([self._losses, *map(self._losses_with_part.__getitem__, parts)], key=weights.dot)
        gains = weights * (rival - self._losses_with(members))
        noise = gains.std() / np.sqrt(len(gains)) + 1e-12
        return Gain(
            members, float(gains.sum() / (weights @ self._losses + 1e-12)), float(gains.mean() / noise)
        )


def find_crosses(fields: list[Field], training: Table, validation: Table) -> list[Gain]:
    """Both tables must be in a random order."""
    main = [field for field in fields if field.is_main]
    rows = row_count(training)

    lengths = {field.feature: training[field.feature].lengths.mean() for field in main if field.is_list}

    def cost(members: Members) -> float:
        lists = [name for name in members if name in lengths]
        return (
            float(term_counts([lists], training, rows).mean() if len(lists) > 1 else lengths[lists[0]])
            if lists
            else 1.0
        )

    names = [field.feature for field in main if cost((field.feature,)) <= MOST_TERMS]
    pairs: list[Members] = [pair for pair in subsets(names, 2) if cost(pair) <= MOST_TERMS]
    if not pairs:
        return []
    affordable = max(10_000, int(_TERM_BUDGET / sum(map(cost, pairs))))
    model = _LinearModel(
        fields,
        slice_rows(training, 0, min(rows, affordable)),
        slice_rows(validation, 0, min(row_count(validation), affordable // 2)),
    )
    if len(names) > _MOST_FEATURES:
        names = sorted(names, key=lambda name: -model.gain((name,)).share)[:_MOST_FEATURES]
        pairs = [pair for pair in pairs if set(pair) <= set(names)]
    for _ in range(_SWEEPS):
        for single in model.keys:
            model.fit((single,))

    found: list[Gain] = []
    shortlist = _best(model, pairs)
    while shortlist and len(found) < MOST_CROSSES:
        best, room = shortlist[0], MOST_TERMS - sum(cost(gain.members) for gain in found)
        candidates = {gain.members for gain in shortlist[1:]}
        if cost(best.members) <= room:
            found.append(best)
            for _ in range(_SWEEPS):
                for members in [best.members, *((name,) for name in best.members)]:
                    model.fit(members)
            if len(best.members) == 2:
                candidates |= {
                    tuple(sorted({*best.members, name})) for name in names if name not in best.members
                }
        candidates -= {gain.members for gain in found}
        shortlist = _best(model, [members for members in sorted(candidates) if cost(members) <= room])
    return found


def _best(model: _LinearModel, candidates: list[Members]) -> list[Gain]:
    helping = sorted(
        (gain for gain in map(model.gain, candidates) if gain.helps), key=lambda gain: -gain.share
    )
    return list(islice((gain for gain in helping if not model.is_redundant(gain.members)), _SHORTLIST))
