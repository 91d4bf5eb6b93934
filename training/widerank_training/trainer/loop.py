"""The training loop: rounds of shuffled shards, checks on validation rows, and checkpoints."""

import math
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import numpy as np

from widerank_core.column import Array, slice_rows
from widerank_core.errors import WiderankError
from widerank_core.files import move_into_place
from widerank_core.logits import log_losses
from widerank_core.progress import progress_bar
from widerank_core.records import read_record, write_record
from widerank_core.weights import Weights
from widerank_training.dataset.examples import encode_examples
from widerank_training.dataset.masking import Masker
from widerank_training.dataset.run import Run
from widerank_training.dataset.shards import read_shard
from widerank_training.model.batch import Batch, Tensor
from widerank_training.model.parameters import load_parameters, load_weights, save_parameters, save_weights
from widerank_training.trainer.hyperparameters import Hyperparameters
from widerank_training.trainer.progress import Progress
from widerank_training.trainer.steps import Trainer, assign

_FEWEST_CHECKED_ROWS = 40_000


class Loop:
    """One run with fixed hyperparameters.

    Every random choice follows from the seed and the round's number.
    """

    def __init__(self, run: Run, hyperparameters: Hyperparameters, trainer: Trainer) -> None:
        prepared, cluster = run.prepared, trainer.cluster
        self.hyperparameters, self.trainer, self._cluster = hyperparameters, trainer, cluster
        self._training, self._prepared, self._plan = run.spec.training, prepared, prepared.plan
        self._rank, self._workers = (cluster.rank, cluster.size) if cluster else (0, 1)
        self._rounds = len(self._plan.shard_rows) // self._workers
        self._masker = Masker(
            self._plan.layout, self._plan.mask_rates, prepared.value_counts, hyperparameters.oov_prior
        )
        # A check on a quarter as many rows as were trained on since the last one costs little beside them.
        rows = max(_FEWEST_CHECKED_ROWS, sum(self._plan.shard_rows) // self._plan.checks_per_epoch // 4)
        checked = encode_examples(
            self._plan.layout, prepared.tables, slice_rows(prepared.validation, 0, rows)
        )
        self._validation = [] if self._rank else list(map(Batch.of, checked))
        self.progress = Progress()
        self.best: Weights[Array] | None = None

    def run(self, checkpoints: Path) -> None:
        """Goes on from the last checkpoint, if there is one."""
        self._restore(checkpoints)
        progress, last_round, saved_at = self.progress, self._rounds * self._training.epochs, time.monotonic()
        with ThreadPoolExecutor(1) as reader, progress_bar(self._training.epochs) as show:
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
        batch = Batch.of(replace(shard, features=self._masker(shard.features, random)))
        weights = self._plan.normalised_weights(batch.labels, batch.weights)
        return batch._replace(weights=weights), math.ceil(rows / self.hyperparameters.batch_size), random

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
        contenders = []
        # An average that has overtaken the weights mostly stays ahead, so they get only one try an epoch.
        if not progress.average_leads or self._epochs.is_integer():
            contenders.append(trainer.variables.weights)
        if decay := self.hyperparameters.average_decay:
            trainer.update_average(min(decay, len(progress.curve) / (len(progress.curve) + 3)))
            contenders.append(trainer.average)
        loss, leader = min(((self._validation_loss(of), of) for of in contenders), key=itemgetter(0))
        progress.average_leads = leader is trainer.average
        steps_per_epoch = sum(plan.shard_rows) / self.hyperparameters.batch_size
        if progress.add_check(self._epochs, loss, plan.checks_per_epoch, steps_per_epoch):
            self.best = None  # Frees the earlier copy first.
            self.best = leader.map(lambda variable: variable.numpy())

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
