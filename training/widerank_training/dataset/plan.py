"""What preparation leaves in a run's folder. Resumed runs and other workers start from it."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.features.layout import Layout
from widerank_core.features.target_statistics import CountTable
from widerank_core.files import map_array
from widerank_core.io.table_files import read_table
from widerank_core.records import Record, read_record
from widerank_core.spec.schema import Training
from widerank_core.store.bundle import TRAINING_STATE, DataSummary, read_vocabulary
from widerank_training.dataset.encoding.masking import MaskRates
from widerank_training.dataset.lineage.state import TrainingState
from widerank_training.dataset.rows.spellings import SpellingsByFeature


class Plan(Record):
    format: int = 2
    layout: Layout
    training_rows: int
    click_rate: float  # Of all training rows, by weight.
    # The mean weight of negative and of positive rows. Training divides by them and makes up for it in the
    # bias, as for `negative_rate`: a model that memorises a few heavy rows would score new ones too high.
    class_weights: tuple[float, float]
    shard_rows: tuple[int, ...]
    checks_per_epoch: int
    wide_terms: float  # Values and cross terms in the mean row.
    mask_rates: dict[str, MaskRates]
    spellings: SpellingsByFeature
    data: DataSummary

    @property
    def class_logit(self) -> float:
        return math.log(self.class_weights[1] / self.class_weights[0])

    def normalised_weights(self, labels: Array, weights: Array) -> Array:
        normalised: Array = (weights / np.where(labels == 1, *self.class_weights[::-1])).astype(np.float32)
        return normalised

    def true_logit_offset(self, training: Training) -> float:
        """From a trained logit to a true one. Keeping a share w of negatives divides the odds by w."""
        return math.log(training.negative_rate) + self.class_logit


@dataclass(frozen=True)
class PreparedData:
    folder: Path

    @property
    def plan_file(self) -> Path:
        return self.folder / "plan.json"

    @property
    def shards(self) -> Path:
        return self.folder / "shards"

    @property
    def trained(self) -> Path:
        """Becomes a version, once it is exported. Until then it has no graphs, and so no metrics."""
        return self.folder / "trained"

    @property
    def refit(self) -> "PreparedData":
        """The same log with its validation rows among the training rows."""
        return PreparedData(self.folder / "refit")

    @property
    def final(self) -> "PreparedData":
        return self.refit if self.refit.plan_file.exists() else self

    @property
    def state(self) -> TrainingState:
        return TrainingState(self.trained / TRAINING_STATE)

    @cached_property
    def plan(self) -> Plan:
        return read_record(self.plan_file, Plan)

    @cached_property
    def sample(self) -> Table:
        """A bounded sample of the training rows, in a random order."""
        return read_table(self.folder / "sample")

    @cached_property
    def validation(self) -> Table:
        return read_table(self.state.sample_file("validation"))

    @cached_property
    def tables(self) -> dict[str, Array]:
        return {
            field.table: read_vocabulary(self.trained, field.table) for field in self.plan.layout.vocabularies
        }

    @cached_property
    def counts(self) -> CountTable:
        return CountTable.load(self.trained)

    @property
    def value_counts(self) -> Array:
        return map_array(self.folder / "value-counts.npy")
