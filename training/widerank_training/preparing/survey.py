"""One pass over a run's rows: totals, bounded samples, and what the next run and the gate will need."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from widerank_core.column import Table, keep_rows, row_count
from widerank_core.errors import WiderankError
from widerank_core.files import append_table, read_tables
from widerank_core.spec import Label
from widerank_training.logs.rows import LABEL, weights_of
from widerank_training.preparing.log import Log
from widerank_training.preparing.seen import SeenRows
from widerank_training.preparing.spill import gathered, sampled
from widerank_training.preparing.split import HELD_OUT_SHARE

_SAMPLE_ROWS = 300_000
_HELD_OUT_ROWS = 200_000


@dataclass
class Survey:
    log: Log
    seen: SeenRows
    held_out_file: Path  # Takes all held-out rows, for the next warm start.
    training_rows: int = 0
    held_out_rows: int = 0
    positives: int = 0
    weight: float = 0.0
    positive_weight: float = 0.0
    _samples: list[Table] = field(default_factory=list)

    def training_tables(self) -> Iterator[Table]:
        """The pass itself. Whoever else needs every training row can read along."""
        self.held_out_file.touch()
        carried = sum(map(row_count, self.log.carried_rows([])))
        share = self.log.rows.share_for(_SAMPLE_ROWS, 1 + carried / self.log.rows.rows)
        for table in self.log.rows.tables():
            held = self.log.split.holds_out(table)
            if held.any():
                append_table(self.held_out_file, keep_rows(table, held))
                self.held_out_rows += int(held.sum())
            yield self._noted(keep_rows(table, ~held), share)
        yield from (self._noted(table, share) for table in self.log.carried_rows())
        if self.log.validation:
            self.held_out_rows = self.log.validation.rows

    def _noted(self, table: Table, sampled_share: float) -> Table:
        labels, weights = table[LABEL].values, weights_of(table)
        self.training_rows += row_count(table)
        self.positives += int(labels.sum())
        self.weight += float(weights.sum())
        self.positive_weight += float(weights[labels == 1].sum())
        self.seen.add(table)
        self._samples.append(sampled(table, sampled_share))
        return table

    @property
    def class_weights(self) -> tuple[float, float]:
        negatives = self.training_rows - self.positives
        return (self.weight - self.positive_weight) / negatives, self.positive_weight / self.positives

    def sample(self) -> Table:
        samples, self._samples = self._samples, []
        return gathered(samples)

    def held_out(self) -> Table:
        if apart := self.log.validation:
            tables, share = apart.tables(), apart.share_for(_HELD_OUT_ROWS)
        else:
            tables, share = (
                read_tables(self.held_out_file),
                self.log.rows.share_for(_HELD_OUT_ROWS, HELD_OUT_SHARE),
            )
        held_out = gathered(sampled(table, share) for table in tables)
        if not weights_of(held_out).any():
            raise WiderankError("every held-out row has a weight of 0, so no model can be validated")
        return held_out

    def check_classes(self, label: Label) -> None:
        if not self.training_rows:
            raise WiderankError(f"the log has only {self.log.rows.rows} row(s), too few to train on")
        if self.positives in (0, self.training_rows):
            side, example = ("positive", label.positive) if self.positives else ("negative", label.negative)
            raise WiderankError(
                f"column {label.column} has a single class: all {self.training_rows:,} training rows are "
                f"{side} (such as {example[0]}). A model needs both positive and negative rows"
            )
        if not 0 < self.positive_weight < self.weight:
            raise WiderankError("all positive rows, or all negative rows, have a weight of 0")
