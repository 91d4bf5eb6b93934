"""The split into training, validation and test rows: by time, the test rows last, or else by a hash.

Validation rows choose the crosses, the hyperparameters and when to stop. Test rows choose nothing. They alone
give the published metrics and the gate's verdict.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from widerank_core.column import Array, Column, Table, concat_rows, keep_rows, row_count
from widerank_core.hashing import uniform
from widerank_core.io.rows import LABEL, SAMPLING_WEIGHT, TIME
from widerank_training.dataset.spill import FINGERPRINT, SPLIT_KEY, Spill, concat_shuffled, sampled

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
        times, draws = _order_keys(concat_rows([sampled(table, looked_at) for table in spill.tables([TIME])]))
        order, cuts = np.lexsort((draws, times)), [Cut()]
        for held_out in (share, 2 * share):
            before = order[~cuts[-1].is_reached(times, draws)[order]]
            last = before[-1] if len(before) else order[0]
            first = order[-max(1, round(len(order) * held_out))]
            # Without times the cut is fixed, so that a row keeps its side as the log grows.
            cut = Cut(-np.inf, 1 - held_out) if np.isinf(times).all() else Cut(times[first], draws[first])
            cuts.append(min(cut, Cut(times[last], draws[last])))
        return cls(cuts[2], cuts[1], share)

    def is_in(self, part: Part, table: Table) -> Array:
        keys = _order_keys(table)
        is_held_out, is_test = self.validation.is_reached(*keys), self.test.is_reached(*keys)
        chosen: Array = {"training": ~is_held_out, "validation": is_held_out & ~is_test, "test": is_test}[
            part
        ]
        return chosen

    def sample(self, part: Part, spill: Spill, tables: Iterable[Table]) -> Table:
        """A bounded sample of the validation or test rows among the tables, in a random order.

        Clicks are what a comparison rests on. Where they are rare, more of them are kept than of the other
        rows, and `SAMPLING_WEIGHT` makes up for it.
        """
        of, rare_label = self.share, spill.positives == spill.minority_rows
        share = spill.share_for(_MOST_ROWS, of)
        rare_share = max(share, spill.share_for(_MOST_EXTRA_CLICKS, of * spill.minority_rows / spill.rows))

        def drawn(table: Table) -> Table:
            shares = np.where(table[LABEL].values == rare_label, rare_share, share)
            if rare_share > share:
                table = table | {SAMPLING_WEIGHT: Column(rare_share / shares)}
            return keep_rows(table, self.is_in(part, table) & (table[FINGERPRINT].values <= shares * 2.0**64))

        return concat_shuffled(map(drawn, tables))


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
    draws = uniform(table[SPLIT_KEY].values, "split")
    return np.fmax(table[TIME].values if TIME in table else np.full(len(draws), np.nan), -np.inf), draws
