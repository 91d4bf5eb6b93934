"""Totals and a bounded sample of the training rows."""

from dataclasses import dataclass, field

from widerank_core.column import Table, row_count
from widerank_core.errors import WiderankError
from widerank_core.io.layouts import TWO_FILES
from widerank_core.io.rows import LABEL, weights_of
from widerank_core.io.table_files import read_tables
from widerank_core.spec.schema import Label
from widerank_training.dataset.rows.log import Log
from widerank_training.dataset.rows.spill import sampled

_SAMPLE_ROWS = 300_000


@dataclass
class Totals:
    sampled_share: float
    rows: int = 0
    positives: int = 0
    weight: float = 0.0
    positive_weight: float = 0.0
    samples: list[Table] = field(default_factory=list)

    @classmethod
    def for_log(cls, log: Log) -> "Totals":
        carried = sum(map(row_count, read_tables(log.carried)))
        return cls(log.rows.share_for(_SAMPLE_ROWS, 1 + carried / log.rows.rows))

    def add(self, table: Table) -> None:
        labels, weights = table[LABEL].values, weights_of(table)
        self.rows += row_count(table)
        self.positives += int(labels.sum())
        self.weight += float(weights.sum())
        self.positive_weight += float(weights[labels == 1].sum())
        self.samples.append(sampled(table, self.sampled_share))

    @property
    def class_weights(self) -> tuple[float, float]:
        negatives = self.rows - self.positives
        return (self.weight - self.positive_weight) / negatives, self.positive_weight / self.positives

    def check_classes(self, label: Label) -> None:
        if not self.rows:
            raise WiderankError("the log has too few rows to train on")
        if self.positives in (0, self.rows):
            side, example = ("positive", label.positive) if self.positives else ("negative", label.negative)
            raise WiderankError(
                f"column {label.column} has a single class: all {self.rows:,} training rows are "
                f"{side} (such as {example[0]}). A model needs both positive and negative rows. {TWO_FILES}"
            )
        if not 0 < self.positive_weight < self.weight:
            raise WiderankError("all positive rows, or all negative rows, have a weight of 0")
