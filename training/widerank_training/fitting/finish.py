"""From the loop's best weights to what is exported, and to the state that a warm start continues from."""

from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Table, slice_rows
from widerank_core.encoding import Encoder
from widerank_core.logits import log_odds, position_slots, sigmoid
from widerank_core.spec import Spec
from widerank_core.vocabulary import ArrayVocabularies
from widerank_core.weights import Weights
from widerank_training.fitting import arrays
from widerank_training.fitting.loop import Check, Loop
from widerank_training.fitting.model import Model
from widerank_training.fitting.settings import Settings
from widerank_training.logs.rows import LABEL, POSITION, weights_of
from widerank_training.preparing.plan import Prepared
from widerank_training.preparing.shards import encode_pieces
from widerank_training.state import TrainingState, save_arrays

PARITY_ROWS = 5_000


@dataclass(frozen=True)
class Trained:
    prepared: Prepared
    settings: Settings
    curve: tuple[Check, ...]
    best: Check
    weights: Weights
    zeroed_share: float | None  # Of the wide weights that a gradient reached.
    position_logits: tuple[float, ...]
    parity_rows: Table
    parity_logits: Array  # TensorFlow's, which the exported graphs must reproduce.


def finish(spec: Spec, prepared: Prepared, settings: Settings, model: Model, loop: Loop) -> Trained:
    assert loop.progress.best
    layout, best = prepared.plan.layout, loop.best
    best["bias"] = best["bias"] + np.float32(prepared.plan.true_logit_offset(spec.training))
    folder = TrainingState(prepared.state).arrays_folder
    save_arrays(folder, best.items())
    save_arrays(
        folder, ((name, variable.numpy()) for name, variable in model.variables.items() if "." in name)
    )

    # The wide table first: the paper's recipe gives a number's rows no embedding to train.
    table = "wide" if spec.model.has_wide else "embeddings"
    is_untrained = arrays.untrained(model.variables[f"{table}.squares"].numpy())
    zeroed_share = float((best["wide"][~is_untrained] == 0).mean()) if spec.model.has_wide else None
    arrays.fill_untrained_rows(best, layout, is_untrained)
    by_position = np.zeros(0)
    if spec.position:
        unseen = arrays.untrained(model.variables["positions.squares"].numpy())
        first, by_position = arrays.position_logits(best["positions"], unseen)
        best["bias"] += first
    model.assign(best)

    def logits(rows: Table) -> Array:
        return model.logits(encode_pieces(Encoder(layout), ArrayVocabularies(prepared.tables), rows))

    sample, plan = prepared.sample, prepared.plan
    as_shown = logits(sample) + (by_position[position_slots(sample[POSITION].values)] if spec.position else 0)
    best["bias"] += _level_shift(
        as_shown - plan.class_logit,
        plan.evened(sample[LABEL].values, weights_of(sample)),
        float(sigmoid(np.array(log_odds(plan.click_rate) - plan.class_logit))),
    )
    model.assign({"bias": best["bias"]})
    parity_rows = slice_rows(prepared.held_out, 0, PARITY_ROWS)
    return Trained(
        prepared=prepared,
        settings=settings,
        curve=loop.progress.curve,
        best=loop.progress.best,
        weights=arrays.for_export(best, float(best["bias"][0])),
        zeroed_share=zeroed_share,
        position_logits=tuple(by_position.tolist()),
        parity_rows=parity_rows,
        parity_logits=logits(parity_rows),
    )


def _level_shift(logits: Array, weights: Array, click_rate: float) -> float:
    """What to add to the bias so that the training rows' mean score is their click rate.

    Dropout and the last few batches leave it a little off. Held-out labels play no part, so the gate's
    check of the calibration stays a real one.
    """
    shift = 0.0
    for _ in range(20):
        mean = np.average(sigmoid(logits + shift), weights=weights)
        shift += log_odds(click_rate) - log_odds(float(np.clip(mean, 1e-12, 1 - 1e-12)))
    return shift
