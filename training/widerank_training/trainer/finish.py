"""From the loop's best weights to those that are served, and to the state for a warm start."""

from dataclasses import dataclass

import numpy as np

from widerank_core.batching import batched
from widerank_core.column import Array
from widerank_core.logits import POSITION_SLOTS
from widerank_core.weights import Weights
from widerank_training.dataset.encoding.count_tables import counts_without
from widerank_training.dataset.encoding.examples import encode_examples
from widerank_training.dataset.plan import PreparedData
from widerank_training.dataset.run import Run
from widerank_training.metrics import shift_to_click_rate
from widerank_training.model.parameters import (
    fill_untrained_values,
    is_untrained,
    load_parameters,
    save_parameters,
)
from widerank_training.trainer.calibration import Calibration
from widerank_training.trainer.hyperparameters import Hyperparameters
from widerank_training.trainer.loop import Loop
from widerank_training.trainer.progress import Progress
from widerank_training.trainer.steps import assign

_ROWS_FOR_THE_BIAS = 300_000


@dataclass(frozen=True)
class Trained:
    prepared: PreparedData
    hyperparameters: Hyperparameters
    progress: Progress  # Of the run that had validation rows.
    wide: Array | None
    bias: float  # It scores an item as if it were shown first.
    logit_scale: float
    zeroed_share: float | None  # Of the wide weights that a gradient reached.
    position_logits: tuple[float, ...]


def validation_logits(run: Run, loop: Loop, were_counted: bool = False) -> Array:
    """Of the settled weights. If the rows `were_counted` in the statistics, they are taken out again."""
    prepared = run.prepared
    layout = prepared.plan.layout
    rows = prepared.validation
    counts = counts_without(prepared.counts, layout, rows) if were_counted else prepared.counts
    examples = encode_examples(layout, prepared.tables, counts, rows)
    return loop.trainer.predictor.logits(loop.trainer.average, map(loop.as_batch, examples))


def finish(run: Run, loop: Loop, progress: Progress, calibration: Calibration) -> Trained:
    best = loop.best
    scale, shift = calibration
    assert best
    accumulators = load_parameters(run.prepared.state.parameters_folder).accumulators
    return Trained(
        prepared=run.prepared,
        hyperparameters=loop.hyperparameters,
        progress=progress,
        wide=None if best.wide is None else best.wide * scale,
        bias=float(best.bias[0]) * scale + shift,
        logit_scale=scale,
        zeroed_share=_zeroed_share(best.wide, accumulators.wide),
        position_logits=() if best.positions is None else tuple((best.positions * scale).tolist()),
    )


def settle(run: Run, loop: Loop) -> None:
    """Store the best weights, make them fit to serve, and load them into the trainer's `average`."""
    plan = run.prepared.plan
    trainer = loop.trainer
    best = loop.best
    assert best
    offset = plan.true_logit_offset(run.spec.training)
    folder = run.prepared.state.parameters_folder
    best.bias[0] += offset
    if not loop.hyperparameters.uses_statistics and best.layers:  # Their inputs were 0 in training.
        inputs = plan.layout.deep_inputs(run.spec.model.embedding_dim)
        best.layers[0].kernel[[part.source in plan.layout.target_statistics for part in inputs]] = 0
    save_parameters(folder, trainer.variables._replace(weights=best))
    accumulators = load_parameters(folder).accumulators
    fill_untrained_values(best, accumulators, plan.layout)
    _measure_from_first_position(best, accumulators)
    assign(trainer.average.flat(), best.flat())
    batches = next(batched(loop.unmasked_batches(), lambda batch: len(batch.labels), _ROWS_FOR_THE_BIAS))
    labels, weights = np.hstack([(batch.labels, batch.weights) for batch in batches])
    logits = trainer.predictor.logits(trainer.average, batches) - offset
    best.bias[0] += shift_to_click_rate(logits, labels, plan.normalised_weights(labels, weights))
    trainer.average.bias.assign(best.bias)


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
