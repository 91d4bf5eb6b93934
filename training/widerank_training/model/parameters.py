"""The weights with their optimisers' slots: their initial values, and their files."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from widerank_core.column import Array
from widerank_core.features.field import FIRST_VALUE_INDEX
from widerank_core.features.layout import Layout
from widerank_core.files import map_array, save_array
from widerank_core.logits import POSITION_SLOTS
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Bundle
from widerank_core.weights import Layer, Weights
from widerank_training.dataset.lineage.state import TrainingState

T = TypeVar("T")
U = TypeVar("U")

INITIAL_ACCUMULATOR = np.float32(0.1)
_EMBEDDING_DEVIATION = np.float32(0.01)
_ACCUMULATOR_SUFFIX, _LINEAR_FILE = ".squares", "wide.linear.npy"


class Parameters(NamedTuple, Generic[T]):
    weights: Weights[T]
    accumulators: Weights[T]  # Sums of squared gradients, which both AdaGrad and FTRL keep.
    linear: T | None  # FTRL's other slot, for the wide table.

    def flat(self) -> list[T]:
        return [
            *self.weights.flat(),
            *self.accumulators.flat(),
            *([] if self.linear is None else [self.linear]),
        ]

    def map(self, function: Callable[[T], U]) -> "Parameters[U]":
        linear = None if self.linear is None else function(self.linear)
        return Parameters(self.weights.map(function), self.accumulators.map(function), linear)


def initial_parameters(spec: Spec, layout: Layout, bias: float) -> Parameters[Array]:
    """Glorot-uniform layers, small random embeddings, and zeros elsewhere."""
    random, model, layers, embeddings = np.random.default_rng(spec.training.seed), spec.model, [], None
    if model.has_deep:
        for inputs, outputs in pairwise([len(layout.deep_inputs(model.embedding_dim)), *model.hidden, 1]):
            limit = np.sqrt(6 / (inputs + outputs))
            kernel = random.uniform(-limit, limit, (inputs, outputs)).astype(np.float32)
            layers.append(Layer(kernel, np.zeros(outputs, np.float32)))
        embeddings = random.standard_normal((layout.embedding_rows, model.embedding_dim), np.float32)
        embeddings *= _EMBEDDING_DEVIATION
    weights: Weights[Array] = Weights(
        bias=np.array([bias], np.float32),
        positions=np.zeros(POSITION_SLOTS, np.float32) if spec.position else None,
        wide=np.zeros(layout.wide_rows, np.float32) if model.has_wide else None,
        embeddings=embeddings,
        layers=tuple(layers),
    )
    accumulators = weights.map(lambda array: np.full_like(array, INITIAL_ACCUMULATOR))
    return Parameters(weights, accumulators, None if weights.wide is None else np.zeros_like(weights.wide))


def is_untrained(accumulator: Array) -> Array:
    """For each row, whether no gradient has reached it."""
    unreached: Array = accumulator.reshape(len(accumulator), -1).max(axis=1) <= INITIAL_ACCUMULATOR
    return unreached


def _files(folder: Path, layers: int, suffix: str) -> Weights[Path]:
    """These names are part of the stored format."""
    names = tuple(Layer(f"kernel-{number}", f"bias-{number}") for number in range(layers))
    return Weights("bias", "positions", "wide", "embeddings", names).map(
        lambda name: folder / f"{name}{suffix}.npy"
    )


def save_weights(folder: Path, weights: Weights[Any], suffix: str = "") -> None:
    """Arrays or variables. Variables are read one at a time, so that no two large copies exist at once."""
    for path, part in zip(_files(folder, len(weights.layers), suffix).flat(), weights.parts(), strict=True):
        if part is not None:
            save_array(path, np.asarray(part))


def load_weights(folder: Path, suffix: str = "") -> Weights[Array]:
    files = _files(folder, len(list(folder.glob("kernel-*[0-9].npy"))), suffix)
    return files.like([cast(Array, map_array(path) if path.exists() else None) for path in files.flat()])


def save_parameters(folder: Path, parameters: Parameters[Any]) -> None:
    save_weights(folder, parameters.weights)
    save_weights(folder, parameters.accumulators, _ACCUMULATOR_SUFFIX)
    if parameters.linear is not None:
        save_array(folder / _LINEAR_FILE, np.asarray(parameters.linear))


def load_parameters(folder: Path) -> Parameters[Array]:
    linear = map_array(folder / _LINEAR_FILE) if (folder / _LINEAR_FILE).exists() else None
    return Parameters(load_weights(folder), load_weights(folder, _ACCUMULATOR_SUFFIX), linear)


def fill_untrained_values(weights: Weights[Array], accumulators: Weights[Array], layout: Layout) -> None:
    """A hash bucket, weekday or listed value that training never saw gets its field's fallback."""
    # The wide table's where there is one: the paper's recipe gives a number no embedding to train.
    accumulator = accumulators.embeddings if accumulators.wide is None else accumulators.wide
    assert accumulator is not None
    untrained = is_untrained(accumulator)
    for field in layout.fields:
        first = field.offset + FIRST_VALUE_INDEX
        end = field.offset + field.size - field.dense_width * field.is_linear
        indices = first + np.flatnonzero(untrained[first:end])
        for table in (weights.wide, weights.embeddings):
            if table is not None:
                table[indices] = table[field.offset + field.fallback_index]


def served_weights(bundle: Bundle) -> Weights[Array]:
    """A version's stored weights as they are exported: for an item that is shown first, and calibrated."""
    stored = load_parameters(TrainingState.of(bundle).parameters_folder)
    weights = stored.weights._replace(bias=np.array([bundle.manifest.bias], np.float32), positions=None).map(
        np.array
    )
    fill_untrained_values(weights, stored.accumulators, bundle.manifest.layout)
    for part in [weights.wide, *(weights.layers[-1] if weights.layers else ())]:
        if part is not None:
            part *= np.float32(bundle.manifest.logit_scale)
    return weights
