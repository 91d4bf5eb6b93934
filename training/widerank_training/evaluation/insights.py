"""What a trained model relies on: features, coverage, and the crosses that it memorised."""

from functools import reduce
from itertools import product
from operator import xor

import numpy as np

from widerank_core.column import Array, Table, row_count, slice_rows
from widerank_core.features.crosses import buckets, combinations, keys_for_crosses, split_by_cross_terms
from widerank_core.features.encoder import coverage_by_feature
from widerank_core.features.field import MISSING_INDEX, OOV_INDEX, Field
from widerank_core.features.layout import Layout
from widerank_core.inference.onnx_model import OnnxModel
from widerank_core.records import Record
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Rates
from widerank_training.dataset.spellings import SpellingsByFeature
from widerank_training.evaluation.evaluate import Evaluator

_IMPORTANCE_SCORES = 200_000  # Over all features.
_STRONGEST = 15


def coverage_rates(model: OnnxModel, rows: Table) -> dict[str, Rates]:
    return {
        name: Rates(missing=(states == MISSING_INDEX).mean(), unknown=(states == OOV_INDEX).mean())
        for name, states in coverage_by_feature(model.layout.fields, model.vocabularies, rows).items()
    }


def importances(spec: Spec, model: Evaluator, rows: Table) -> dict[str, float]:
    """Permutation importance: how much the log loss rises, as a share, when a feature is shuffled."""
    count = min(row_count(rows), max(1_000, _IMPORTANCE_SCORES // len(spec.features)))
    rows, swapped = slice_rows(rows, 0, count), np.roll(np.arange(count), 1)  # The rows' order is random.
    loss = model.loss(rows)
    rises = {name: model.loss(rows | {name: rows[name].take(swapped)}) / loss - 1 for name in spec.features}
    return dict(sorted(rises.items(), key=lambda pair: -pair[1]))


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
