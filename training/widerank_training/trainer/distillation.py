"""Distillation: serving a narrow student in place of the trained layers, which are wider than serving needs.

A student keeps the embeddings and the wide part, and learns the teacher's deep logit. Most of its rows join a
context to another row's item, as a request's candidates do.

A training row's values are all in the vocabularies and the counts, but a request brings new ones, as the test
rows do. So the student also learns from half of the test rows, and is judged on the other half. Their labels
are not used. In both steps some rows become newcomers, such as a new user or an empty context.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from widerank_core.column import Array, Table, concat_rows, row_count, slice_rows, take_rows
from widerank_core.features.feature import Feature
from widerank_core.features.layout import Layout
from widerank_core.features.target_statistics import CountTable
from widerank_core.io.rows import LABEL
from widerank_core.logits import log_losses, sigmoid
from widerank_core.progress import say
from widerank_core.spec.schema import Spec
from widerank_core.weights import Layer, Weights
from widerank_training.dataset.encoding.examples import encode_examples
from widerank_training.dataset.rows.spill import FINGERPRINT, content_hashes
from widerank_training.model.batch import Batch, Tensor
from widerank_training.model.runtime import tf
from widerank_training.model.wide_and_deep import deep_input, logits
from widerank_training.trainer.newcomers import Newcomers
from widerank_training.trainer.student import deep_logits, fit_student

STUDENTS = ((32, 16), (64, 32), (128, 64))
LOSS_TOLERANCE, CLICKS_TOLERANCE = 0.001, 0.01
NEWCOMER_TOLERANCE = 0.03  # Of the mean score, in each of their cases.

_DIRECTIONS = 128  # Of the teacher's first layer. A student sees only these, which makes its steps cheap.
_MOST_ROWS, _MOST_PRODUCTS, _ROWS_AT_ONCE = 240_000, 10**11, 8_192
_PAIRINGS = 8  # Of each stored row, at most.
_JUDGED_NEWCOMERS = 2_000
_JUDGED_ROWS, _CONTEXTS, _CANDIDATES, _TOP = 20_000, 100, 200, 10


@dataclass(frozen=True)
class Teacher:
    spec: Spec
    layout: Layout
    tables: Mapping[str, Array]
    counts: CountTable
    weights: Weights[Array]

    def paired(self, contexts: Table, context_rows: Array, items: Table, item_rows: Array) -> Table:
        return take_rows(contexts, context_rows) | take_rows(
            {name: items[name] for name in self.spec.item}, item_rows
        )


class _Rows:
    """Some rows as the teacher sees them."""

    def __init__(self, teacher: Teacher, tensors: Weights[Tensor], rows: Table) -> None:
        inputs = []
        rest = []
        for examples in encode_examples(teacher.layout, teacher.tables, teacher.counts, rows):
            batch, small, _ = tf.nest.map_structure(tf.convert_to_tensor, Batch.of(examples)).gather(
                teacher.layout, tensors
            )
            inputs.append(deep_input(teacher.layout, small.embeddings, batch).numpy())
            rest.append(
                np.broadcast_to(
                    logits(teacher.layout, small._replace(embeddings=None), batch), len(inputs[-1])
                )
            )
        (kernel, bias), *upper = teacher.weights.layers
        self.first = np.concatenate(inputs) @ kernel  # All that the teacher knows of a row.
        self.deep = deep_logits(upper, np.maximum(self.first + bias, 0))
        self.rest = np.concatenate(rest)
        self.logits: Array = self.deep + self.rest


def distilled(teacher: Teacher, training: Table, test: Table) -> Weights[Array] | None:
    """The weights with the smallest student that is good enough, if one is wanted."""
    spec = teacher.spec
    weights = teacher.weights
    wanted = spec.export.distill
    if wanted is None:
        wanted = spec.training.recipe != "paper" and "auto"
    sizes = (
        [wanted]
        if isinstance(wanted, tuple)
        else [s for s in STUDENTS if wanted and 2 * sum(s) <= sum(spec.model.hidden)]
    )
    if not (sizes and weights.layers):
        return None
    tensors = weights.map(tf.convert_to_tensor)
    random = np.random.default_rng(spec.training.seed)
    half = row_count(test) // 2
    unseen = slice_rows(test, 0, max(half, 1))
    judged = slice_rows(test, half, min(half + _JUDGED_ROWS, row_count(test)))
    newcomers = Newcomers(spec)
    pairings = _pairings(teacher, training, unseen, random)
    lessons = (_Rows(teacher, tensors, newcomers.mixed_into(rows, random)) for rows in pairings)
    centre, projection = _main_directions((first := next(lessons)).first)
    inputs, targets, totals = (
        np.concatenate(parts)
        for parts in zip(
            *(((r.first - centre) @ projection, r.deep, r.logits) for r in chain([first], lessons)),
            strict=True,
        )
    )
    held_out = _Rows(teacher, tensors, judged)
    candidates, is_new = _rankings(teacher, training, judged)
    ranked = _Rows(teacher, tensors, candidates)
    cases = newcomers.cases(slice_rows(judged, 0, min(_JUDGED_NEWCOMERS, row_count(judged))))
    cold = {name: _Rows(teacher, tensors, rows) for name, rows in cases.items()}

    def logits_of(student: list[Layer[Array]], rows: _Rows) -> Array:
        found: Array = rows.rest + deep_logits(student, (rows.first - centre) @ projection)
        return found

    for hidden in sizes:
        student = fit_student(inputs, targets, sigmoid(totals), hidden, random)
        loss = _added_loss(held_out.logits, logits_of(student, held_out))
        clicks = _lost_clicks(ranked.logits, logits_of(student, ranked), is_new)
        errors = {
            name: float(sigmoid(logits_of(student, rows)).sum() / sigmoid(rows.logits).sum() - 1)
            for name, rows in cold.items()
        }
        worst = max(errors, key=lambda name: abs(errors[name]))
        figures = (
            f"a student of {'-'.join(map(str, hidden))} adds {loss:.3%} to the expected log loss, "
            f"its top ten lose {clicks:.2%} of the clicks, and for {worst} its mean score is off by "
            f"{errors[worst]:+.1%}"
        )
        is_good = (
            loss <= LOSS_TOLERANCE and clicks < CLICKS_TOLERANCE and abs(errors[worst]) <= NEWCOMER_TOLERANCE
        )
        if isinstance(wanted, tuple) or is_good:
            say(f"Distilled: {figures}")
            kernel = projection @ student[0].kernel
            own_first = Layer(weights.layers[0].kernel @ kernel, student[0].bias - centre @ kernel)
            return weights._replace(layers=(own_first, *student[1:]))
    say(f"Serving the trained layers, as even {figures}")
    return None


def _pairings(
    teacher: Teacher, training: Table, unseen: Table, random: np.random.Generator
) -> Iterator[Table]:
    """In parts that are each a third the log's own pairs. Half of the contexts and items are `unseen`."""
    rows = concat_rows(
        [
            {name: of[name] for name in (*teacher.spec.features, LABEL, FINGERPRINT)}
            for of in (training, unseen)
        ]
    )
    seen, count = row_count(training), row_count(rows)
    products = sum(layer.kernel.size for layer in teacher.weights.layers)
    total = min(_MOST_ROWS, _PAIRINGS * count, _MOST_PRODUCTS // products)

    def drawn(size: int) -> Array:
        return np.where(
            random.random(size) < 0.5, random.integers(seen, size=size), random.integers(seen, count, size)
        )

    for start in range(0, total, _ROWS_AT_ONCE):
        contexts = drawn(size := min(_ROWS_AT_ONCE, total - start))
        yield teacher.paired(
            rows, contexts, rows, np.where(random.random(size) < 1 / 3, contexts, drawn(size))
        )


def _main_directions(values: Array) -> tuple[Array, Array]:
    """Their mean, and a projection on their principal components. It evens out half of their scales."""
    centre = values.mean(axis=0)
    variances, directions = np.linalg.eigh(
        ((values - centre).T @ (values - centre)).astype(np.float64) / len(values)
    )
    variances = np.maximum(variances[-_DIRECTIONS:], 1e-3 * variances[-1] + 1e-12)
    directions = directions[:, -_DIRECTIONS:]
    projection = directions / variances**0.25 / np.sqrt(np.sqrt(variances).sum())
    return centre, (4 * projection).astype(np.float32)


def _rankings(teacher: Teacher, training: Table, judged: Table) -> tuple[Table, Array]:
    """Held-out contexts, each with the same distinct items; and which of these pairs no stored row has."""
    spec = teacher.spec

    def hashes(rows: Table, side: dict[str, Feature]) -> Array:
        return content_hashes({name: rows[name] for name in (*side, LABEL)}, side)

    items = np.sort(np.unique(hashes(training, spec.item), return_index=True)[1])[:_CANDIDATES]
    contexts = np.arange(min(_CONTEXTS, row_count(judged)))
    rows = teacher.paired(judged, contexts.repeat(len(items)), training, np.tile(items, len(contexts)))
    known = np.append(*(hashes(of, spec.features) for of in (training, judged)))
    return rows, ~np.isin(hashes(rows, spec.features), known).reshape(len(contexts), len(items))


def _added_loss(teacher_logits: Array, student_logits: Array) -> float:
    """As a share, if the teacher's scores are the truth.

    Labels would add noise.
    """
    scores = sigmoid(teacher_logits)
    return float(log_losses(scores, student_logits).sum() / log_losses(scores, teacher_logits).sum() - 1)


def _lost_clicks(teacher_logits: Array, student_logits: Array, is_new: Array) -> float:
    """The share of the teacher's expected clicks in its top ten that the student's top ten lack."""
    scores = sigmoid(teacher_logits).reshape(is_new.shape) * is_new
    best, chosen = (
        np.take_along_axis(
            scores, np.where(is_new, -of.reshape(is_new.shape), np.inf).argsort(axis=1)[:, :_TOP], axis=1
        ).sum()
        for of in (teacher_logits, student_logits)
    )
    return float(1 - chosen / best) if best else 0.0
