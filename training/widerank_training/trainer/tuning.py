"""Hyperparameter tuning: training with each candidate in turn, on one machine."""

import shutil
from pathlib import Path

from widerank_core.progress import say
from widerank_core.records import Record, read_record, write_record
from widerank_training.dataset.run import Run
from widerank_training.metrics import RETRAINING_NOISE
from widerank_training.model.runtime import tf
from widerank_training.trainer.hyperparameters import ROWS_TO_SEARCH_WITH, Hyperparameters
from widerank_training.trainer.loop import Loop
from widerank_training.trainer.steps import Trainer, assign
from widerank_training.trainer.warm_start import starting_parameters


class Trial(Record):
    hyperparameters: Hyperparameters
    validation_loss: float
    rows: int

    @property
    def standing(self) -> float:
        """The search has shown that the statistics tell something, so noise alone must not drop them."""
        return self.validation_loss * (1 if self.hyperparameters.uses_statistics else 1 + RETRAINING_NOISE)


class Trials(Record):
    """Those done so far, so that a resumed search does not repeat them."""

    format: int = 2
    done: tuple[Trial, ...] = ()


class Tuner:
    """The search is limited by rows and not by the clock, so the choice is the same on every run."""

    def __init__(self, run: Run) -> None:
        self._run, self._record = run, run.prepared.folder / "trials.json"
        self._done = list(read_record(self._record, Trials).done) if self._record.exists() else []
        self._trainer: Trainer | None = None

    def best_of(
        self, options: list[Hyperparameters], also_without_statistics: bool
    ) -> tuple[Hyperparameters, Path]:
        """The best candidate, and the folder that holds its trial's last checkpoint."""
        for number, option in enumerate(options):
            if (
                number
                and sum(trial.rows for trial in self._done[:number]) * (number + 1) / number
                > ROWS_TO_SEARCH_WITH
            ):
                break
            self._try(option, f"Hyperparameters {number + 1} of at most {len(options)}")
        if also_without_statistics:
            self._try(
                self._done[self._best].hyperparameters.but(uses_statistics=False),
                "The best without target statistics",
            )
        return self._done[self._best].hyperparameters, self._folder(self._best)

    @property
    def _best(self) -> int:
        return min(range(len(self._done)), key=lambda number: self._done[number].standing)

    def _folder(self, number: int) -> Path:
        return self._run.prepared.folder / f"trial-{number}"

    def _try(self, option: Hyperparameters, title: str) -> None:
        if any(trial.hyperparameters == option for trial in self._done):
            return
        run, number, start = self._run, len(self._done), starting_parameters(self._run, option)
        if self._trainer:
            assign(self._trainer.variables.flat(), start.flat())
        self._trainer = self._trainer or Trainer(run.prepared.plan.layout, start.map(tf.Variable))
        del start
        loop = Loop(run, option, self._trainer)
        loop.run(self._folder(number))
        assert loop.progress.best
        loss = loop.progress.best.validation_loss
        self._done.append(Trial(hyperparameters=option, validation_loss=loss, rows=loop.rows_trained))
        if self._best == number:
            loop.save(self._folder(number))
        write_record(self._record, Trials(done=tuple(self._done)))
        for worse in set(range(number + 1)) - {self._best}:
            shutil.rmtree(self._folder(worse), ignore_errors=True)
        say(f"{title}: validation log loss {loss:.4f}")
