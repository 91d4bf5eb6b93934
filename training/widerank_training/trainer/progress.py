"""How far a run has come, and the rule for early stopping."""

from pydantic import ConfigDict

from widerank_core.records import Record

_PATIENCE_CHECKS = 6
_PATIENCE_STEPS = 300
_REAL_GAIN = 1e-4  # As a share of the loss. Smaller gains are kept, but do not prolong the run.


class Check(Record):
    epochs: float
    training_loss: float
    validation_loss: float
    is_average: bool = False  # Whether the moving average beat the weights.


class Progress(Record):
    model_config = ConfigDict(frozen=False)

    format: int = 2
    rounds: int = 0
    summed_loss: float = 0  # Since the last check, like `summed_weight`.
    summed_weight: float = 0
    curve: list[Check] = []
    best: Check | None = None
    last_gain: Check | None = None
    stopped: bool = False

    def add_check(
        self, epochs: float, loss: float, is_average: bool, checks_per_epoch: int, steps_per_epoch: float
    ) -> bool:
        """Returns whether these are the best weights so far. None is before it has seen every row."""
        check = Check(
            epochs=epochs,
            training_loss=self.summed_loss / (self.summed_weight or 1),
            validation_loss=loss,
            is_average=is_average,
        )
        self.curve.append(check)
        self.summed_loss = self.summed_weight = 0.0
        if epochs < 1:
            return False
        if not self.best or loss < self.best.validation_loss:
            self.best = check
        if not self.last_gain or loss < self.last_gain.validation_loss * (1 - _REAL_GAIN):
            self.last_gain = check
        idle = epochs - self.last_gain.epochs
        self.stopped = (
            idle * checks_per_epoch >= _PATIENCE_CHECKS and idle * steps_per_epoch >= _PATIENCE_STEPS
        )
        return self.best is check
