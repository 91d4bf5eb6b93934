"""From the loop's best weights to those that are served, and to the state for a warm start."""

from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.io.rows import LABEL, weights_of
from widerank_core.logits import POSITION_SLOTS, log_odds, sigmoid
from widerank_core.progress import say
from widerank_core.spec.schema import Spec
from widerank_core.weights import Weights
from widerank_training.dataset.examples import encode_examples
from widerank_training.dataset.plan import Plan, PreparedData
from widerank_training.model.batch import Batch
from widerank_training.model.parameters import (
    fill_untrained_values,
    is_untrained,
    load_parameters,
    save_parameters,
)
from widerank_training.trainer.hyperparameters import Hyperparameters
from widerank_training.trainer.loop import Loop
from widerank_training.trainer.progress import Progress
from widerank_training.trainer.steps import assign


@dataclass(frozen=True)
class Trained:
    prepared: PreparedData
    hyperparameters: Hyperparameters
    progress: Progress
    weights: Weights[Array]  # They score an item as if it were shown first.
    zeroed_share: float | None  # Of the wide weights that a gradient reached.
    position_logits: tuple[float, ...]


def finish(spec: Spec, prepared: PreparedData, loop: Loop) -> Trained:
    plan, trainer, best = prepared.plan, loop.trainer, loop.best
    assert best and loop.progress.best
    say(f"Kept the weights from epoch {loop.progress.best.epochs:g} of {loop.progress.curve[-1].epochs:g}")

    best.bias[0] += plan.true_logit_offset(spec.training)
    folder = prepared.state.parameters_folder
    save_parameters(folder, trainer.variables._replace(weights=best))
    accumulators = load_parameters(folder).accumulators
    zeroed_share = _zeroed_share(best.wide, accumulators.wide)
    fill_untrained_values(best, accumulators, plan.layout)
    _measure_from_first_position(best, accumulators)
    assign(trainer.average.flat(), best.flat())
    batches = map(Batch.of, encode_examples(plan.layout, prepared.tables, prepared.sample))
    best.bias[0] += _calibrating_shift(
        trainer.predictor.logits(trainer.average, batches), prepared.sample, plan
    )
    return Trained(
        prepared=prepared,
        hyperparameters=loop.hyperparameters,
        progress=loop.progress,
        weights=best._replace(positions=None),
        zeroed_share=zeroed_share,
        position_logits=() if best.positions is None else tuple(best.positions.tolist()),
    )


def _zeroed_share(wide: Array | None, accumulator: Array | None) -> float | None:
    return (
        None if wide is None or accumulator is None else float((wide[~is_untrained(accumulator)] == 0).mean())
    )


def _measure_from_first_position(weights: Weights[Array], accumulators: Weights[Array]) -> None:
    """Move the first position's logit into the bias.

    A position that was never seen takes the one above it.
    """
    if (positions := weights.positions) is None or accumulators.positions is None:
        return
    untrained = is_untrained(accumulators.positions)
    seen = np.flatnonzero(~untrained)
    nearest = seen[np.maximum(seen.searchsorted(np.arange(POSITION_SLOTS), side="right") - 1, 0)]
    if untrained[-1]:  # A row without a position then counts as first.
        nearest[-1] = seen[0]
    weights.bias[0] += positions[seen[0]]
    positions[:] = positions[nearest] - positions[seen[0]]


def _calibrating_shift(logits: Array, sample: Table, plan: Plan) -> float:
    """What to add to the bias so that the training rows' mean score is their click rate.

    Dropout and the last few batches leave it a little off. Held-out labels play no part, so the gate's
    check of the calibration stays a real one.
    """
    weights, shift = plan.normalised_weights(sample[LABEL].values, weights_of(sample)), 0.0
    for _ in range(20):
        mean = np.average(sigmoid(logits - plan.class_logit + shift), weights=weights)
        shift += (
            log_odds(plan.click_rate) - plan.class_logit - log_odds(float(np.clip(mean, 1e-12, 1 - 1e-12)))
        )
    return shift
