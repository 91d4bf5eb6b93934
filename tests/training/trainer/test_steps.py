"""The optimisers, against arithmetic that is worked out here."""

import numpy as np
import pytest

from widerank_core.features.kinds.category import HashedField
from widerank_core.features.layout import Layout
from widerank_core.logits import sigmoid
from widerank_core.spec.loading import spec_from_mapping
from widerank_training.model.batch import Batch
from widerank_training.model.parameters import initial_parameters, is_untrained
from widerank_training.model.runtime import tf
from widerank_training.trainer.hyperparameters import Hyperparameters
from widerank_training.trainer.steps import Trainer, assign
from widerank_training.trainer.warm_start import decay_accumulators, with_matching_linear_slot

SPEC = spec_from_mapping(
    {"label": "y", "item": {"x": "category"}, "model": {"embedding_dim": 2, "hidden": [3]}}
)
LAYOUT = Layout(fields=(HashedField(feature="x", side="item", size=6),))
GIVEN = Hyperparameters(batch_size=4, wide_learning_rate=0.5, wide_l1=0.45, wide_l2=2, embedding_l2=3)
INDICES = np.array([2, 2, 3, 4], np.int32)
LABELS, WEIGHTS = np.array([[1, 1, 0, 1], [1, 2, 1, 0.1]], np.float32)


def after_one_step(parameters, weights=WEIGHTS):
    nothing = np.zeros((4, 0), np.float32)
    batch = Batch(INDICES[:, None], nothing, nothing, np.zeros(4, np.int32), LABELS, weights, (), ())
    trainer = Trainer(LAYOUT, parameters.map(tf.Variable))
    trainer.train(batch, 1, GIVEN, np.random.default_rng(0))
    return trainer.variables.weights.map(np.asarray)


def test_the_moving_average_of_a_large_table():
    layout = Layout(fields=(HashedField(feature="x", side="item", size=1_200_000),))
    random, parameters = np.random.default_rng(0), initial_parameters(SPEC, layout, 0.0)
    parameters.weights.wide[:] = 1
    trainer = Trainer(layout, parameters.map(tf.Variable))
    moved = parameters.weights.map(lambda array: random.integers(3, size=array.shape).astype(np.float32))
    assign(trainer.variables.weights.flat(), moved.flat())
    trainer.update_average(0.75)
    for average, before, now in zip(
        trainer.average.flat(), parameters.weights.flat(), moved.flat(), strict=True
    ):
        expected = (0.75 * before + 0.25 * now) * (now != 0 if now is moved.wide else 1)
        np.testing.assert_allclose(average.numpy(), expected, atol=1e-6)


def test_decay_spares_the_embeddings_and_the_record_of_what_was_trained():
    accumulators = initial_parameters(SPEC, LAYOUT, 0.0).accumulators
    accumulators.wide[:2] = 8, 0.2
    accumulators.embeddings[0] = accumulators.layers[0].kernel[0] = 8
    decay_accumulators(accumulators, 0.25)
    parts = (accumulators.wide, accumulators.layers[0].kernel, accumulators.embeddings)
    assert [part.flat[0] for part in parts] == [2, 2, 8]
    assert is_untrained(accumulators.wide).tolist() == [False, False, True, True, True, True]


def test_one_joint_step_with_repeated_indices():
    parameters = initial_parameters(SPEC, LAYOUT, 0.0)
    before = parameters.weights
    first, output = before.layers
    first.bias[:] = 0.1
    after = after_one_step(parameters)

    inputs = before.embeddings[INDICES]
    hidden = np.maximum(inputs @ first.kernel + first.bias, 0)
    by_logit = WEIGHTS * (sigmoid((hidden @ output.kernel)[:, 0]) - LABELS)
    by_hidden = by_logit[:, None] * output.kernel.T * (hidden > 0)

    def adagrad(weights, gradient, rate):
        return pytest.approx(weights - rate * gradient / np.sqrt(0.1 + gradient**2), abs=1e-6)

    assert after.layers[0].kernel == adagrad(first.kernel, inputs.T @ by_hidden, GIVEN.layer_learning_rate)
    by_row = np.zeros((6, 2))
    np.add.at(by_row, INDICES, by_hidden @ first.kernel.T)
    by_row[2:5] += 3 * before.embeddings[2:5]
    assert after.embeddings == adagrad(before.embeddings, by_row, GIVEN.embedding_learning_rate)

    z = np.bincount(INDICES, by_logit, 6)
    ftrl = -np.sign(z) * np.maximum(np.abs(z) - 0.45, 0) / (np.sqrt(0.1 + z**2) / 0.5 + 2 * 2)
    assert after.wide == pytest.approx(ftrl, abs=1e-6)
    assert after.wide[2] > 0 == after.wide[4]


def test_carried_wide_weights_survive_a_step():
    parameters, tiny = initial_parameters(SPEC, LAYOUT, 0.0), np.full(4, 1e-4, np.float32)
    parameters.weights.wide[2:4] = 2.0, -1.0
    assert abs(after_one_step(parameters, tiny).wide[2]) < 0.01
    matched = with_matching_linear_slot(parameters, GIVEN)
    assert after_one_step(matched, tiny).wide[2:4] == pytest.approx([2, -1], abs=1e-3)
