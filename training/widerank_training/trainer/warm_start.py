"""The parameters that a run starts from: new ones, or the previous version's, matched by value."""

from typing import Any

import numpy as np

from widerank_core.column import Array
from widerank_core.features.field import FIRST_VALUE_INDEX, Field
from widerank_core.features.layout import STATISTIC_INPUTS, Layout, Statistic
from widerank_core.features.vocabulary import find
from widerank_core.logits import log_odds
from widerank_core.store.bundle import Bundle
from widerank_core.store.migrations import positions_from_one
from widerank_core.weights import Layer, Weights
from widerank_training.dataset.lineage.previous import PreviousVersion
from widerank_training.dataset.plan import PreparedData
from widerank_training.dataset.run import Run
from widerank_training.model.parameters import (
    INITIAL_ACCUMULATOR,
    Parameters,
    initial_parameters,
    is_untrained,
    load_parameters,
)
from widerank_training.trainer.hyperparameters import Hyperparameters

Matches = list[tuple[Any, Any]]  # Pairs of rows now and the same rows before.
_ALL: Matches = [(..., ...)]


def starting_parameters(run: Run, hyperparameters: Hyperparameters) -> Parameters[Array]:
    spec, plan, previous = run.spec, run.prepared.plan, run.previous
    parameters = initial_parameters(spec, plan.layout, log_odds(plan.click_rate))
    if previous:
        _carry_over(parameters, previous, run.prepared)
        old_share = previous.rows_so_far / (previous.rows_so_far + plan.training_rows)
        decay_accumulators(parameters.accumulators, old_share**hyperparameters.accumulator_decay)
        parameters = with_matching_linear_slot(parameters, hyperparameters)
    parameters.weights.bias[0] -= plan.true_logit_offset(spec.training)
    return parameters


def decay_accumulators(accumulators: Weights[Array], kept: float) -> None:
    """Old accumulators count a row once per epoch, and can hold a warm start's steps back.

    The embeddings' stay whole, as their steps are large already.
    """
    for accumulator in accumulators._replace(positions=None, embeddings=None).flat()[1:]:
        # What a gradient has reached stays above its initial value; see `is_untrained`.
        lowest = np.minimum(accumulator, np.nextafter(INITIAL_ACCUMULATOR, np.float32(1)))
        np.maximum(accumulator * np.float32(kept), lowest, out=accumulator)


def with_matching_linear_slot(parameters: Parameters[Array], given: Hyperparameters) -> Parameters[Array]:
    """Set the slot from which FTRL derives exactly these wide weights.

    FTRL recomputes a weight from its slots at every step, so averaged weights, or a changed hyperparameter,
    would otherwise be undone by the first step of a warm start.
    """
    weights, accumulator, l1 = parameters.weights.wide, parameters.accumulators.wide, given.wide_l1
    if weights is None or accumulator is None or parameters.linear is None:
        return parameters
    quadratic = np.sqrt(accumulator) / given.wide_learning_rate + 2 * given.wide_l2
    linear = np.where(
        weights == 0, parameters.linear.clip(-l1, l1), -weights * quadratic - np.sign(weights) * l1
    )
    return parameters._replace(linear=linear.astype(np.float32))


def _carry_over(parameters: Parameters[Array], previous: PreviousVersion, prepared: PreparedData) -> None:
    def copy(target: Array | None, source: Array | None, matches: Matches | None) -> None:
        if target is not None and source is not None:
            for now, before in matches or ():
                target[now] = source[before]

    layout = prepared.plan.layout
    stored = _with_positions_from_one(load_parameters(previous.state.parameters_folder))
    fields = _matching_values(previous.bundle, layout, prepared.tables)
    wide = fields + _matching_crosses(previous.layout, layout) + _matching_statistics(previous.layout, layout)
    inputs = _matching_inputs(previous.layout, layout, previous.spec.model.embedding_dim)
    layers = tuple(Layer(_ALL if number else inputs, _ALL) for number in range(len(stored.weights.layers)))
    matches = Weights(bias=_ALL, positions=_ALL, wide=wide, embeddings=fields, layers=layers)
    for target, source in (
        (parameters.weights, stored.weights),
        (parameters.accumulators, stored.accumulators),
    ):
        for part in zip(target.parts(), source.parts(), matches.parts(), strict=True):
            copy(*part)
    copy(parameters.linear, stored.linear, wide)


def _with_positions_from_one(stored: Parameters[Array]) -> Parameters[Array]:
    """Slot 0 was only ever trained in format 1, on a log that counted from 0."""
    (weights, accumulators, linear), trained = stored, stored.accumulators.positions
    if weights.positions is None or trained is None or is_untrained(trained)[0]:
        return stored
    trained = np.append(INITIAL_ACCUMULATOR, positions_from_one(trained)[1:])
    weights = weights._replace(positions=positions_from_one(weights.positions))
    return Parameters(weights, accumulators._replace(positions=trained), linear)


def _matching_values(bundle: Bundle, layout: Layout, tables: dict[str, Array]) -> Matches:
    earlier_fields = {(field.feature, field.kind): field for field in bundle.manifest.layout.fields}
    matches: Matches = []
    for field in layout.fields:
        if earlier := earlier_fields.get((field.feature, field.kind)):
            now = before = np.arange(field.size if field.encodes_like(earlier) else FIRST_VALUE_INDEX)
            if field.table != earlier.table:
                places = find(bundle.vocabulary(earlier.table), tables[field.table])
                now = np.append(now, np.flatnonzero(places >= 0) + FIRST_VALUE_INDEX)
                before = np.append(before, places[places >= 0] + FIRST_VALUE_INDEX)
            matches.append((now + field.offset, before + earlier.offset))
    return matches


def _matching_crosses(earlier: Layout, layout: Layout) -> Matches:
    offsets = {frozenset(cross.features): cross.offset for cross in earlier.crosses}
    kept = ((cross, offsets.get(frozenset(cross.features))) for cross in layout.crosses)
    return [(slice(c.offset, c.offset + c.size), slice(at, at + c.size)) for c, at in kept if at is not None]


def _matching_statistics(earlier: Layout, layout: Layout) -> Matches:
    offsets, inputs = {_name_of(s): s.offset for s in earlier.statistics}, np.arange(STATISTIC_INPUTS)
    return [
        (s.offset + inputs, offsets[_name_of(s)] + inputs)
        for s in layout.statistics
        if _name_of(s) in offsets
    ]


def _name_of(source: Field | Statistic) -> object:
    if isinstance(source, Statistic):
        return source.counter or frozenset(source.features)
    return source.feature, source.kind


def _matching_inputs(earlier: Layout, layout: Layout, embedding_dim: int) -> Matches:
    """The rows of the first layer's kernel."""
    before, now = (
        {
            (_name_of(i.source), i.dimension, i.is_dense): at
            for at, i in enumerate(of.deep_inputs(embedding_dim))
        }
        for of in (earlier, layout)
    )
    shared = now.keys() & before.keys()
    return [([now[key] for key in shared], [before[key] for key in shared])]
