"""What a trained model relies on: features, coverage, and the crosses that it memorised."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import xor

import numpy as np

from widerank_core.column import Array, Table, keep_rows, row_count, slice_rows
from widerank_core.features.crosses import buckets, combinations, keys_for_crosses, split_by_cross_terms
from widerank_core.features.encoder import coverage_by_feature
from widerank_core.features.field import MISSING_INDEX, OOV_INDEX, Field
from widerank_core.features.layout import Layout
from widerank_core.features.target_statistics import NUMBER_SHIFT, CountTable
from widerank_core.io.rows import weights_of
from widerank_core.model.onnx_model import OnnxModel
from widerank_core.records import Record
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Rates
from widerank_training.dataset.rows.spellings import SpellingsByFeature
from widerank_training.evaluation.evaluate import Evaluator, Logits, measure_rows
from widerank_training.metrics import Metrics

_IMPORTANCE_SCORES = 200_000  # Over all features.
_FIRST_GROUPS, _MOST_SHUFFLES = 64, 112
_STRONGEST = 15


def coverage_rates(model: OnnxModel, rows: Table) -> dict[str, Rates]:
    return {
        name: Rates(missing=(states == MISSING_INDEX).mean(), unknown=(states == OOV_INDEX).mean())
        for name, states in coverage_by_feature(model.layout.fields, model.vocabularies, rows).items()
    }


def new_and_returning(spec: Spec, model: OnnxModel, rows: Table, logits: Logits) -> list[tuple[str, Metrics]]:
    """A user or an item is new if training saw it too rarely to learn it."""
    found = []
    for noun, name in (("users", spec.user_id or spec.group), ("items", spec.item_id)):
        fields = [field for field in model.layout.vocabularies if field.feature == name and not field.is_list]
        if name and fields:
            states = coverage_by_feature(fields, model.vocabularies, rows)[name]
            noun = noun if name in (spec.user_id, spec.item_id) or "user" in name.lower() else "values"
            for age, chosen in (("Returning", states > OOV_INDEX), ("New", states == OOV_INDEX)):
                if weights_of(part := keep_rows(rows, chosen)).any():
                    found.append((f"{age} {noun} ({name})", measure_rows(part, logits.take(chosen))))
    return found


def importances(spec: Spec, model: Evaluator, rows: Table) -> dict[str, float]:
    """Permutation importance: how much the log loss rises, as a share, when a feature is shuffled.

    Each shuffle scores every feature again. To keep that linear, many features are shuffled in groups, and
    the group that matters most is split further. Those that were never shuffled alone are left out.
    """
    count = min(row_count(rows), max(400, _IMPORTANCE_SCORES // len(spec.features)))
    rows, swapped = slice_rows(rows, 0, count), np.roll(np.arange(count), 1)  # The rows' order is random.
    loss, rises, names, shuffles = model.loss(rows), {}, tuple(spec.features), 0
    while names and shuffles < _MOST_SHUFFLES:
        parts = min(len(names), 4 if shuffles else _FIRST_GROUPS)
        for group in (names[first::parts] for first in range(parts)):
            rises[group] = model.loss(rows | {name: rows[name].take(swapped) for name in group}) / loss - 1
        shuffles += parts
        names = max((group for group in rises if len(group) > 1), key=rises.__getitem__, default=())
        rises.pop(names, None)
    return {
        group[0]: rises[group] for group in sorted(rises, key=lambda group: -rises[group]) if len(group) == 1
    }


@dataclass(frozen=True)
class _ShuffledCounts(CountTable):
    """Each row gets the next row's counts for these statistics."""

    numbers: tuple[int, ...] = ()

    def places(self, keys: Array) -> Array:
        return super().places(
            np.where(np.isin(keys >> NUMBER_SHIFT, self.numbers), np.roll(keys, 1, axis=0), keys)
        )


def statistic_importances(
    model: OnnxModel, position_logits: Sequence[float], rows: Table
) -> list[tuple[str | None, float]]:
    """The same for the target statistics: first of all together, which has no name, and then of each."""
    if not (statistics := model.layout.target_statistics):
        return []
    rows = slice_rows(rows, 0, max(1_000, _IMPORTANCE_SCORES // len(statistics) // 2))

    def loss(*numbers: int) -> float:
        counts = _ShuffledCounts(model.counts.keys, model.counts.counts, numbers)
        return Evaluator(
            OnnxModel(model.graphs, model.layout, model.vocabularies, counts).logits, position_logits
        ).loss(rows)

    usual = loss()
    each = sorted(((s.name, loss(s.number) / usual - 1) for s in statistics), key=lambda pair: -pair[1])
    return [(None, loss(*range(len(statistics))) / usual - 1), *each]


class Memorised(Record):
    conditions: list[str]
    logit: float


def strongest_crosses(
    spec: Spec, layout: Layout, wide: Array, sample: Table, spellings: SpellingsByFeature
) -> list[Memorised]:
    """A weight belongs to a hash bucket. It is put into words by the bucket's most common combination."""
    found = []
    for cross in layout.crosses:
        fields = layout.joined_by([cross])
        rows = next(split_by_cross_terms(sample, [cross.features], row_count(sample)))
        keys = keys_for_crosses(fields, rows)
        terms = combinations(list(keys.values()))
        distinct, firsts, counts = np.unique(terms.values, return_index=True, return_counts=True)
        by_count = np.argsort(-counts, kind="stable")
        places, winners = np.unique(buckets(distinct, cross.size)[by_count], return_index=True)
        weights, owners = wide[cross.offset + places], terms.owners
        for at in np.argsort(-np.abs(weights))[: 2 * _STRONGEST].tolist():
            term = by_count[winners[at]]
            row = int(owners[firsts[term]])
            conditions = _conditions(
                spec, fields, slice_rows(rows, row, row + 1), int(distinct[term]), spellings
            )
            if weights[at] and conditions:
                found.append(Memorised(conditions=conditions, logit=float(weights[at])))
    return sorted(found, key=lambda memorised: -abs(memorised.logit))[:_STRONGEST]


def _conditions(
    spec: Spec, fields: list[Field], row: Table, term: int, spellings: SpellingsByFeature
) -> list[str]:
    """The values of one row that make up a term; nothing if the text of one of them was not kept."""
    keys = keys_for_crosses(fields, row)
    choices = [enumerate(keys[field.feature].values.tolist()) for field in fields]
    chosen = next(pick for pick in product(*choices) if reduce(xor, (key for _, key in pick)) == term)
    conditions = []
    for field, (place, _) in zip(fields, chosen, strict=True):
        name, column = field.feature, row[field.feature]
        is_missing = spec.features[name].is_missing(column)[0]
        words = (
            "is missing" if is_missing else field.describe(column.values[place : place + 1], spellings[name])
        )
        if words is None:
            return []
        conditions.append(f"{name} {words}")
    return conditions
