"""Hyperparameter tuning: training with each candidate in turn, on one machine."""

import math
import shutil
from pathlib import Path

from widerank_core.progress import say
from widerank_core.records import Record, read_record, write_record
from widerank_training.dataset.run import Run
from widerank_training.model.runtime import tf
from widerank_training.trainer.hyperparameters import ROWS_TO_SEARCH_WITH, Hyperparameters
from widerank_training.trainer.loop import Loop
from widerank_training.trainer.steps import Trainer, assign
from widerank_training.trainer.warm_start import starting_parameters


class Trials(Record):
    """The validation loss of each candidate tried so far, so that a resumed search does not repeat them."""

    format: int = 1
    losses: tuple[float, ...] = ()
    rows: int = 0

    @property
    def best(self) -> int:
        return self.losses.index(min(self.losses))


def tune(run: Run, options: list[Hyperparameters]) -> tuple[Hyperparameters, Path]:
    """The best candidate, and the folder that holds its trial's last checkpoint.

    The search is limited by rows and not by the clock, so the choice is the same on every run.
    """
    prepared, trainer = run.prepared, None
    record = prepared.folder / "trials.json"
    trials = read_record(record, Trials) if record.exists() else Trials()
    for number, option in list(enumerate(options))[len(trials.losses) :]:
        if number and trials.rows * (number + 1) / number > ROWS_TO_SEARCH_WITH:
            break
        if trainer:
            assign(trainer.variables.flat(), starting_parameters(run, option).flat())
        trainer = trainer or Trainer(prepared.plan.layout, starting_parameters(run, option).map(tf.Variable))
        loop, checkpoints = Loop(run, option, trainer), prepared.folder / f"trial-{number}"
        loop.run(checkpoints)
        assert loop.progress.best
        loss = loop.progress.best.validation_loss
        if loss < min(trials.losses, default=math.inf):
            loop.save(checkpoints)
        trials = Trials(losses=(*trials.losses, loss), rows=trials.rows + loop.rows_trained)
        write_record(record, trials)
        for earlier in set(range(number + 1)) - {trials.best}:
            shutil.rmtree(prepared.folder / f"trial-{earlier}", ignore_errors=True)
        say(f"Hyperparameters {number + 1} of at most {len(options)}: validation log loss {loss:.4f}")
    return options[trials.best], prepared.folder / f"trial-{trials.best}"
