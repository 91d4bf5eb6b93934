"""The training loop: rounds of shuffled shards, checks on held-out rows, early stopping and checkpoints."""

import math
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from widerank_core.column import Array, Column, slice_rows
from widerank_core.encoding import Encoder
from widerank_core.errors import WiderankError
from widerank_core.files import move_into_place, read_record, write_record
from widerank_core.layout import Stored
from widerank_core.logits import log_losses
from widerank_core.spec import Spec
from widerank_core.vocabulary import ArrayVocabularies
from widerank_training.fitting.cluster import Cluster
from widerank_training.fitting.model import Model
from widerank_training.fitting.network import to_inputs
from widerank_training.fitting.settings import Settings
from widerank_training.logs.rows import LABEL, POSITION, WEIGHT
from widerank_training.preparing.masking import Masker
from widerank_training.preparing.plan import Prepared
from widerank_training.preparing.shards import encode_pieces, read_shard
from widerank_training.state import Arrays, load_arrays, save_arrays

_FEWEST_CHECKED_ROWS = 40_000
_PATIENCE_CHECKS = 6
_PATIENCE_STEPS = 300
_REAL_GAIN = 1e-4  # As a share of the loss. Smaller gains are kept, but do not prolong the run.


class Check(Stored):
    epochs: float
    training_loss: float
    held_out_loss: float


class Progress(Stored):
    format: int = 1
    rounds: int = 0
    rows: int = 0  # That this worker has trained on.
    summed_loss: float = 0  # Since the last check, like `summed_weight`.
    summed_weight: float = 0
    curve: tuple[Check, ...] = ()
    average_leads: bool = False
    best: Check | None = None
    last_gain: Check | None = None
    stopped: bool = False


class Loop:
    """One run with fixed settings. Every random choice follows from the seed and the round's number."""

    def __init__(
        self, spec: Spec, prepared: Prepared, settings: Settings, model: Model, cluster: Cluster | None = None
    ) -> None:
        self._spec, self._prepared, self._settings, self._model = spec, prepared, settings, model
        self._plan, self._cluster = prepared.plan, cluster
        self._rank, self._workers = (cluster.rank, cluster.size) if cluster else (0, 1)
        self._rounds = len(self._plan.shard_rows) // self._workers
        self._masker = Masker(
            self._plan.layout, self._plan.mask_rates, prepared.row_counts, settings.unknown_prior
        )
        encoder, vocabularies = Encoder(self._plan.layout), ArrayVocabularies(prepared.tables)
        # A check on a quarter as many rows as were trained on since the last one costs little beside them.
        rows = max(_FEWEST_CHECKED_ROWS, sum(self._plan.shard_rows) // self._plan.checks_per_epoch // 4)
        checked = slice_rows(prepared.held_out, 0, rows)
        self._held_out = [] if self._rank else list(encode_pieces(encoder, vocabularies, checked))
        self.progress = Progress()
        self.best: Arrays = {}

    def run(self, show: Callable[[float, str], None], checkpoints: Path | None = None) -> None:
        if checkpoints:
            self._restore(checkpoints)
        last_round, saved_at = self._rounds * self._spec.training.epochs, time.monotonic()
        with ThreadPoolExecutor(1) as reader:
            upcoming = reader.submit(self._load, self.progress.rounds)
            while self.progress.rounds < last_round and not self.progress.stopped:
                loaded = upcoming.result()
                if self.progress.rounds + 1 < last_round:
                    upcoming = reader.submit(self._load, self.progress.rounds + 1)
                self._train_round(*loaded)
                if self.progress.rounds % (self._rounds // self._plan.checks_per_epoch) == 0:
                    self._check_together()
                loss = (
                    f", held-out log loss {self.progress.curve[-1].held_out_loss:.4f}"
                    if self.progress.curve
                    else ""
                )
                show(self._epochs, f"Epoch {self._epochs:.2f}{loss}")
                due = time.monotonic() - saved_at >= self._spec.training.checkpoint_seconds
                if checkpoints and due and self._rank == 0:
                    self.save(checkpoints)
                    saved_at = time.monotonic()

    @property
    def _epochs(self) -> float:
        return self.progress.rounds / self._rounds

    def _advance(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)

    def _first_shard(self, round_number: int) -> int:
        epoch, place = divmod(round_number, self._rounds)
        return (
            int(np.random.default_rng([self._spec.training.seed, epoch]).permutation(self._rounds)[place])
            * self._workers
        )

    def _load(self, round_number: int) -> tuple[dict[str, Any], int, np.random.Generator]:
        """This worker's shard, and the number of steps that all workers take on theirs."""
        seed, (epoch, place) = self._spec.training.seed, divmod(round_number, self._rounds)
        first = self._first_shard(round_number)
        steps = math.ceil(
            sum(self._plan.shard_rows[first : first + self._workers]) / self._settings.batch_size
        )
        random = np.random.default_rng([seed, epoch, place, self._rank])
        table = self._masker(read_shard(self._prepared.shards, first + self._rank, seed, epoch), random)
        table[WEIGHT] = Column(self._plan.evened(table[LABEL].values, table[WEIGHT].values))
        return to_inputs(self._plan.layout, table), steps, random

    def _train_round(self, inputs: dict[str, Any], steps: int, random: np.random.Generator) -> None:
        loss = self._model.train(inputs, steps, self._settings, random)
        _demand_finite(loss)
        self._advance(
            rounds=self.progress.rounds + 1,
            rows=self.progress.rows + len(inputs["labels"]),
            summed_loss=self.progress.summed_loss + loss,
            summed_weight=self.progress.summed_weight + float(inputs["weights"].sum()),
        )

    def _check_together(self) -> None:
        if self._rank == 0:
            self._check()
        if self._cluster:
            self._advance(stopped=bool(self._cluster.from_chief("stop" * self.progress.stopped)))

    def _check(self) -> None:
        progress, model = self.progress, self._model
        losses = {}
        # An average that has overtaken the weights mostly stays ahead, so they get only one try an epoch.
        if not progress.average_leads or self._epochs.is_integer():
            losses[False] = self._held_out_loss(average=False)
        if self._settings.averaging:
            checks = len(progress.curve)
            model.update_average(min(self._settings.averaging, checks / (checks + 3)))
            losses[True] = self._held_out_loss(average=True)
        average = min(losses, key=losses.__getitem__)
        training_loss = progress.summed_loss / (progress.summed_weight or 1)
        check = Check(epochs=self._epochs, training_loss=training_loss, held_out_loss=losses[average])
        self._advance(
            curve=(*progress.curve, check), summed_loss=0.0, summed_weight=0.0, average_leads=average
        )
        if check.epochs < 1:  # No model is kept that has not seen every row.
            return
        if not progress.best or check.held_out_loss < progress.best.held_out_loss:
            for name, weight in (model.average if average else model.weights).items():
                self.best.pop(name, None)
                self.best[name] = weight.numpy()
            self._advance(best=check)
        if not progress.last_gain or check.held_out_loss < progress.last_gain.held_out_loss * (
            1 - _REAL_GAIN
        ):
            self._advance(last_gain=check)
        else:
            idle = check.epochs - progress.last_gain.epochs
            idle_steps = idle * sum(self._plan.shard_rows) / self._settings.batch_size
            patient = idle * self._plan.checks_per_epoch < _PATIENCE_CHECKS or idle_steps < _PATIENCE_STEPS
            self._advance(stopped=not patient)

    def _held_out_loss(self, average: bool) -> float:
        def joined(name: str) -> Array:
            return np.concatenate([table[name].values for table in self._held_out])

        logits = self._model.logits(self._held_out, average) + self._plan.true_logit_offset(
            self._spec.training
        )
        if self._spec.position:
            logits += (self._model.average if average else self._model.weights)["positions"].numpy()[
                joined(POSITION)
            ]
        _demand_finite(float(logits.sum()))
        return float(np.average(log_losses(joined(LABEL), logits), weights=joined(WEIGHT)))

    def save(self, checkpoints: Path) -> None:
        if (checkpoints / str(self.progress.rounds)).exists():
            return
        draft = checkpoints / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        try:
            for name, variables in (("variables", self._model.variables), ("average", self._model.average)):
                save_arrays(draft / name, ((key, variable.numpy()) for key, variable in variables.items()))
            save_arrays(draft / "best", self.best.items())
            write_record(draft / "progress.json", self.progress)
            move_into_place(draft, checkpoints / str(self.progress.rounds))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for older in _saved(checkpoints)[:-1]:
            shutil.rmtree(older)

    def _restore(self, checkpoints: Path) -> None:
        for latest in _saved(checkpoints)[-1:]:
            self.progress = read_record(latest / "progress.json", Progress)
            own_shards = (self._first_shard(number) + self._rank for number in range(self.progress.rounds))
            self._advance(rows=sum(self._plan.shard_rows[shard] for shard in own_shards))
            self._model.assign(load_arrays(latest / "variables"))
            self._model.assign(load_arrays(latest / "average"), average=True)
            self.best = {name: np.array(array) for name, array in load_arrays(latest / "best").items()}


def _saved(checkpoints: Path) -> list[Path]:
    return sorted(checkpoints.glob("[0-9]*"), key=lambda folder: int(folder.name))


def _demand_finite(value: float) -> None:
    if not abs(value) < 1e30:
        raise WiderankError(
            "training diverged: the loss is NaN or infinite. Lower the learning rates under training.adagrad "
            "and training.ftrl, or check the row weights"
        )
