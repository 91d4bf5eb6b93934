"""What preparation leaves in a run's folder. Resumed runs and other workers start from it."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.files import map_array, read_record, read_table
from widerank_core.layout import Layout, Stored
from widerank_core.spec import Training
from widerank_training.preparing.masking import MaskRates
from widerank_training.preparing.spellings import Spellings


class Plan(Stored):
    format: int = 1
    layout: Layout
    training_rows: int
    held_out_rows: int
    click_rate: float  # Of all training rows, by weight.
    # The mean weight of negative and of positive rows. Training divides by them and makes up for it in the
    # bias, as for `negative_rate`: a model that memorises a few heavy rows would score new ones too high.
    class_weights: tuple[float, float]
    shard_rows: tuple[int, ...]
    checks_per_epoch: int
    wide_terms: float  # Values and cross terms in the mean row.
    mask_rates: dict[str, MaskRates]
    spellings: Spellings
    # False for validation files with so many identical rows that content does not tell rows apart.
    held_out_is_traceable: bool

    @property
    def class_logit(self) -> float:
        return math.log(self.class_weights[1] / self.class_weights[0])

    def evened(self, labels: Array, weights: Array) -> Array:
        evened: Array = (weights / np.where(labels == 1, *self.class_weights[::-1])).astype(np.float32)
        return evened

    def true_logit_offset(self, training: Training) -> float:
        """From a trained logit to a true one. Keeping a share w of negatives divides the odds by w."""
        return math.log(training.negative_rate) + self.class_logit


@dataclass(frozen=True)
class Prepared:
    folder: Path

    @property
    def plan_file(self) -> Path:
        return self.folder / "plan.json"

    @property
    def shards(self) -> Path:
        return self.folder / "shards"

    @property
    def state(self) -> Path:
        """Becomes the version's training state."""
        return self.folder / "state"

    @cached_property
    def plan(self) -> Plan:
        return read_record(self.plan_file, Plan)

    @cached_property
    def sample(self) -> Table:
        """A bounded sample of the training rows, in a random order."""
        return read_table(self.folder / "sample")

    @cached_property
    def held_out(self) -> Table:
        """A bounded sample of the held-out rows, in a random order."""
        return read_table(self.folder / "held-out")

    @cached_property
    def tables(self) -> dict[str, Array]:
        return {f.table: np.load(self.folder / f"{f.table}.npy") for f in self.plan.layout.vocabularies}

    @property
    def row_counts(self) -> Array:
        return map_array(self.folder / "row-counts.npy")
