"""The training loop: rounds of shuffled shards, checks on validation rows, and checkpoints."""

import math
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from widerank_core.column import Array, slice_rows
from widerank_core.errors import WiderankError
from widerank_core.features.layout import STATISTIC_INPUTS
from widerank_core.features.target_statistics import statistic_inputs
from widerank_core.files import move_into_place
from widerank_core.logits import log_losses
from widerank_core.progress import progress_bar
from widerank_core.records import read_record, write_record
from widerank_core.weights import Weights
from widerank_training.dataset.encoding.examples import Examples, encode_examples
from widerank_training.dataset.encoding.masking import Masker
from widerank_training.dataset.encoding.ordered_statistics import ordered_inputs
from widerank_training.dataset.encoding.shards import read_shard
from widerank_training.dataset.run import Run
from widerank_training.metrics import RETRAINING_NOISE
from widerank_training.model.batch import Batch, Tensor
from widerank_training.model.parameters import load_parameters, load_weights, save_parameters, save_weights
from widerank_training.trainer.hyperparameters import Hyperparameters
from widerank_training.trainer.progress import Check, Progress
from widerank_training.trainer.steps import Trainer, assign

_FEWEST_CHECKED_ROWS = 40_000


class Loop:
    """One run with fixed hyperparameters. Every random choice follows from the seed and the round's number.

    A refit has no rows to validate on. It goes on `until` the point that was best in the trial.
    """

    def __init__(
        self, run: Run, hyperparameters: Hyperparameters, trainer: Trainer, until: Check | None = None
    ) -> None:
        prepared, cluster = run.prepared, trainer.cluster
        self.hyperparameters, self.trainer, self._cluster = hyperparameters, trainer, cluster
        self._training, self._prepared, self._plan = run.spec.training, prepared, prepared.plan
        self._rank, self._workers = (cluster.rank, cluster.size) if cluster else (0, 1)
        self._rounds = len(self._plan.shard_rows) // self._workers
        self._masker = Masker(
            self._plan.layout,
            self._plan.mask_rates,
            prepared.value_counts,
            hyperparameters.oov_prior,
            hyperparameters.bucket_jitter,
        )
        # A check on a quarter as many rows as were trained on since the last one costs little beside them.
        rows = max(_FEWEST_CHECKED_ROWS, sum(self._plan.shard_rows) // self._plan.checks_per_epoch // 4)
        checked = encode_examples(
            self._plan.layout, prepared.tables, prepared.counts, slice_rows(prepared.validation, 0, rows)
        )
        self._until, self._validation = (
            until,
            [] if self._rank or until else list(map(self.as_batch, checked)),
        )
        self.progress = Progress()
        self.best: Weights[Array] | None = None

    def run(self, checkpoints: Path) -> None:
        """Goes on from the last checkpoint, if there is one."""
        self._restore(checkpoints)
        epochs = self._until.epochs if self._until else self._training.epochs
        progress, last_round, saved_at = self.progress, round(self._rounds * epochs), time.monotonic()
        with ThreadPoolExecutor(1) as reader, progress_bar(epochs) as show:
            upcoming = reader.submit(self._load, progress.rounds)
            while progress.rounds < last_round and not progress.stopped:
                loaded = upcoming.result()
                if progress.rounds + 1 < last_round:
                    upcoming = reader.submit(self._load, progress.rounds + 1)
                self._train_round(*loaded)
                if progress.rounds % (self._rounds // self._plan.checks_per_epoch) == 0:
                    self._check_together()
                loss = (
                    f", validation log loss {progress.curve[-1].validation_loss:.4f}"
                    if progress.curve
                    else ""
                )
                show(self._epochs, f"Epoch {self._epochs:.2f}{loss}")
                if self._rank == 0 and time.monotonic() - saved_at >= self._training.checkpoint_seconds:
                    self.save(checkpoints)
                    saved_at = time.monotonic()
        if self._until and self._rank == 0:
            self._keep(self.trainer.average if self._until.is_average else self.trainer.variables.weights)

    @property
    def rows_trained(self) -> int:
        """By this worker."""
        return sum(
            self._plan.shard_rows[self._first_shard(n) + self._rank] for n in range(self.progress.rounds)
        )

    @property
    def _epochs(self) -> float:
        return self.progress.rounds / self._rounds

    def _first_shard(self, round_number: int) -> int:
        epoch, place = divmod(round_number, self._rounds)
        order = np.random.default_rng([self._training.seed, epoch]).permutation(self._rounds)
        return int(order[place]) * self._workers

    def _load(self, round_number: int) -> tuple[Batch, int, np.random.Generator]:
        """This worker's shard, and the number of steps that all workers take on theirs."""
        seed, (epoch, place) = self._training.seed, divmod(round_number, self._rounds)
        first = self._first_shard(round_number)
        rows = sum(self._plan.shard_rows[first : first + self._workers])
        random = np.random.default_rng([seed, epoch, place, self._rank])
        shard = read_shard(self._prepared.shards, self._plan.layout, first + self._rank, seed, epoch)
        layout = self._plan.layout
        statistics = ordered_inputs(
            self._other_counts(shard), len(layout.target_statistics), layout.click_rate, random
        )
        features = replace(shard.features, statistics=statistics)
        batch = self.as_batch(replace(shard, features=self._masker(features, random)))
        weights = self._plan.normalised_weights(batch.labels, batch.weights)
        return batch._replace(weights=weights), math.ceil(rows / self.hyperparameters.batch_size), random

    def _other_counts(self, shard: Examples) -> Array:
        return shard.other_counts.reshape(len(shard.labels), len(self._plan.layout.statistics), 2)

    def unmasked_batches(self) -> Iterator[Batch]:
        """The training rows, with the statistics of all the other rows."""
        for number in range(len(self._plan.shard_rows)):
            shard = read_shard(self._prepared.shards, self._plan.layout, number, 0, 0)
            rows, clicks = np.moveaxis(self._other_counts(shard), -1, 0)
            statistics = statistic_inputs(rows, clicks, rows, self._plan.layout.click_rate)
            yield self.as_batch(replace(shard, features=replace(shard.features, statistics=statistics)))

    def as_batch(self, examples: Examples) -> Batch:
        if not self.hyperparameters.uses_statistics:
            examples.features.statistics[:, : STATISTIC_INPUTS * len(self._plan.layout.target_statistics)] = 0
        return Batch.of(examples)

    def _train_round(self, examples: Batch, steps: int, random: np.random.Generator) -> None:
        loss = self.trainer.train(examples, steps, self.hyperparameters, random)
        _demand_finite(loss)
        self.progress.rounds += 1
        self.progress.summed_loss += loss
        self.progress.summed_weight += float(examples.weights.sum())

    def _check_together(self) -> None:
        if self._rank == 0:
            self._check()
        if self._cluster:
            self.progress.stopped = self._cluster.chief_decides(self.progress.stopped)

    def _check(self) -> None:
        """Validate the weights and their moving average, and keep the better if it is the best so far."""
        progress, trainer, plan = self.progress, self.trainer, self._plan
        checks = progress.rounds * plan.checks_per_epoch // self._rounds - 1
        if decay := self.hyperparameters.average_decay:
            trainer.update_average(min(decay, checks / (checks + 3)))
        if self._until:
            return
        loss, leader = (self._validation_loss(trainer.average) if decay else math.inf), trainer.average
        # The raw weights are noisy, so they must win clearly. Once overtaken, they get one try an epoch.
        if not (checks and progress.curve[-1].is_average) or self._epochs.is_integer():
            own = self._validation_loss(trainer.variables.weights)
            loss, leader = (
                (own, trainer.variables.weights) if own * (1 + RETRAINING_NOISE) < loss else (loss, leader)
            )
        steps_per_epoch = sum(plan.shard_rows) / self.hyperparameters.batch_size
        if progress.add_check(
            self._epochs, loss, leader is trainer.average, plan.checks_per_epoch, steps_per_epoch
        ):
            self._keep(leader)

    def _keep(self, variables: Weights[Tensor]) -> None:
        self.best = None  # Frees the earlier copy first.
        self.best = variables.map(lambda variable: variable.numpy())

    def _validation_loss(self, variables: Weights[Tensor]) -> float:
        logits = self.trainer.predictor.logits(variables, self._validation)
        logits += self._plan.true_logit_offset(self._training)
        _demand_finite(float(logits.sum()))
        labels, weights = np.hstack([(batch.labels, batch.weights) for batch in self._validation])
        return float(np.average(log_losses(labels, logits), weights=weights))

    def save(self, checkpoints: Path) -> None:
        if (checkpoints / str(self.progress.rounds)).exists():
            return
        draft = checkpoints / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        try:
            save_parameters(draft / "variables", self.trainer.variables)
            save_weights(draft / "average", self.trainer.average)
            if self.best:
                save_weights(draft / "best", self.best)
            write_record(draft / "progress.json", self.progress)
            move_into_place(draft, checkpoints / str(self.progress.rounds))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for older in _saved(checkpoints)[:-1]:
            shutil.rmtree(older)

    def _restore(self, checkpoints: Path) -> None:
        for latest in _saved(checkpoints)[-1:]:
            self.progress = read_record(latest / "progress.json", Progress)
            assign(self.trainer.variables.flat(), load_parameters(latest / "variables").flat())
            assign(self.trainer.average.flat(), load_weights(latest / "average").flat())
            self.best = load_weights(latest / "best").map(np.array) if self.progress.best else None


def _saved(checkpoints: Path) -> list[Path]:
    return sorted(checkpoints.glob("[0-9]*"), key=lambda folder: int(folder.name))


def _demand_finite(value: float) -> None:
    if not abs(value) < 1e30:
        raise WiderankError(
            "training diverged: the loss is NaN or infinite. Lower the learning rates under training.adagrad "
            "and training.ftrl, or check the row weights"
        )
