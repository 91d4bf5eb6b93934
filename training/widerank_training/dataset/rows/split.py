"""The split into training, validation and test rows: by time, the test rows last, or else by a hash.

Validation rows choose the crosses, the hyperparameters and when to stop. Test rows choose nothing. They alone
give the published metrics and the gate's verdict. A request's rows all go where its latest one does.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from widerank_core.column import Array, Column, Table, concat_rows, keep_rows, row_count
from widerank_core.features.vocabulary import find
from widerank_core.hashing import MISSING_KEY, uniform
from widerank_core.io.rows import LABEL, REQUEST, SAMPLING_WEIGHT, TIME
from widerank_training.dataset.rows.spill import FINGERPRINT, Spill, concat_shuffled, sampled, unit_keys

# Validation and test rows are 5% of the log each, and up to 10% each if 5% would hold under 500 clicks.
_SHARES, _CLICKS = (0.05, 0.1), 500
_ROWS_TO_PLACE_THE_CUTS = 1_000_000
_MOST_ROWS, _MOST_EXTRA_CLICKS = 200_000, 5_000
_ENOUGH_TO_JUDGE_CROSSES = 10_000

Part = Literal["training", "validation", "test"]


class Cut(NamedTuple):
    """A place in the order of time. The draw breaks ties, so rows of one time are split at random."""

    time: float = np.inf
    draw: float = 1.0

    def is_reached(self, times: Array, draws: Array) -> Array:
        reached: Array = (times > self.time) | ((times == self.time) & (draws >= self.draw))
        return reached


@dataclass(frozen=True)
class Split:
    """By default, all rows are for training."""

    validation: Cut = Cut()  # noqa: RUF009
    test: Cut = Cut()  # noqa: RUF009
    share: float = 0.0  # Of the validation rows, and likewise of the test rows.
    # By cut: the sorted requests that have rows on both sides of it.
    straddling: Mapping[Cut, Array] = field(default_factory=dict)

    @classmethod
    def of_log(cls, spill: Spill) -> "Split":
        return cls._find(spill, float(np.clip(_CLICKS / max(spill.minority_rows, 1), *_SHARES)))

    @classmethod
    def of_validation_files(cls, spill: Spill) -> "Split":
        return replace(cls._find(spill, 0.5), validation=Cut(-np.inf, 0))

    @classmethod
    def _find(cls, spill: Spill, share: float) -> "Split":
        """However small the log, each part gets a row if there is one to give."""
        looked_at = min(1.0, _ROWS_TO_PLACE_THE_CUTS / spill.rows)
        sample = concat_rows([sampled(table, looked_at) for table in spill.tables([TIME, REQUEST])])
        times, draws = _order_keys(sample)
        order = np.lexsort((draws, times))
        cuts = [Cut()]
        for held_out in (share, 2 * share):
            before = order[~cuts[-1].is_reached(times, draws)[order]]
            last = before[-1] if len(before) else order[0]
            first = order[-max(1, round(len(order) * held_out))]
            # Without times the cut is fixed, so that a row keeps its side as the log grows.
            cut = Cut(-np.inf, 1 - held_out) if np.isinf(times).all() else Cut(times[first], draws[first])
            cuts.append(min(cut, Cut(times[last], draws[last])))
        straddling = {cut: _straddling(spill, cut) for cut in cuts[1:] if {TIME, REQUEST} <= sample.keys()}
        return cls(cuts[2], cuts[1], share, straddling)

    def _is_past(self, cut: Cut, table: Table) -> Array:
        reached = cut.is_reached(*_order_keys(table))
        if cut in self.straddling:
            reached |= find(self.straddling[cut], table[REQUEST].values) >= 0
        return reached

    def is_in(self, part: Part, table: Table) -> Array:
        if part == "training":
            return ~self._is_past(self.validation, table)
        is_test = self._is_past(self.test, table)
        return is_test if part == "test" else self._is_past(self.validation, table) & ~is_test

    def sample(self, part: Part, spill: Spill, tables: Iterable[Table]) -> Table:
        """A bounded sample of the validation or test rows among the tables, in a random order.

        Clicks are what a comparison rests on. Where they are rare, more of them are kept than of the other
        rows, and `SAMPLING_WEIGHT` makes up for it.
        """
        of = self.share
        rare_label = spill.positives == spill.minority_rows
        share = spill.share_for(_MOST_ROWS, of)
        rare_share = max(share, spill.share_for(_MOST_EXTRA_CLICKS, of * spill.minority_rows / spill.rows))

        def drawn(table: Table) -> Table:
            shares = np.where(table[LABEL].values == rare_label, rare_share, share)
            if rare_share > share:
                table = table | {SAMPLING_WEIGHT: Column(rare_share / shares)}
            return keep_rows(table, self.is_in(part, table) & (table[FINGERPRINT].values <= shares * 2.0**64))

        return concat_shuffled(map(drawn, tables))


def _straddling(spill: Spill, cut: Cut) -> Array:
    def requests(is_reached: bool) -> Iterator[Array]:
        for table in spill.tables([TIME, REQUEST]):
            yield np.unique(table[REQUEST].values[cut.is_reached(*_order_keys(table)) == is_reached])

    later = np.setdiff1d(np.concatenate(list(requests(True))), MISSING_KEY)
    return np.unique(np.concatenate([earlier[find(later, earlier) >= 0] for earlier in requests(False)]))


def with_more_validation(training: Table, validation: Table) -> tuple[Table, Table]:
    """Doubles few validation rows with the training rows just before them. Both stay in a random order.

    A cross must stand out from the noise of these rows, so a small log needs all that it can spare.
    """
    rows = row_count(validation)
    if rows >= _ENOUGH_TO_JUDGE_CROSSES or SAMPLING_WEIGHT in validation:
        return training, validation
    times, draws = _order_keys(training)
    first = np.lexsort((draws, times))[-max(1, min(rows, len(times) // 8))]
    is_lent = Cut(times[first], draws[first]).is_reached(times, draws)
    if is_lent.all():
        return training, validation
    return keep_rows(training, ~is_lent), concat_shuffled([keep_rows(training, is_lent), validation])


def _order_keys(table: Table) -> tuple[Array, Array]:
    """A row without a time counts as the oldest."""
    draws = uniform(unit_keys(table), "split")
    return np.fmax(table[TIME].values if TIME in table else np.full(len(draws), np.nan), -np.inf), draws
