"""What a trained model relies on: features, coverage, and the crosses that it memorised."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import xor

import numpy as np

from widerank_core.bundle import Rates
from widerank_core.column import Array, Table, row_count, slice_rows
from widerank_core.crosses import buckets, combinations
from widerank_core.encoding import Encoder, computed_rows, keys_for_crosses, pieces
from widerank_core.layout import FIRST_VALUE_ROW, MISSING_ROW, UNKNOWN_ROW, Field, Layout
from widerank_core.network import Network
from widerank_core.spec import Spec
from widerank_core.values import MISSING_KEY
from widerank_training.judging.scored import Judged
from widerank_training.preparing.spellings import Spellings

_PIECE_ROWS = 50_000
_IMPORTANCE_SCORES = 200_000  # Over all features.
_STRONGEST = 15


def coverage_rates(network: Network, rows: Table) -> dict[str, Rates]:
    encoder = Encoder(Layout(fields=network.layout.fields))
    parts = [
        encoder.coverage(encoder(piece, network.vocabularies)) for piece in pieces(rows, [], _PIECE_ROWS)
    ]
    return {
        name: Rates(missing=(states == MISSING_ROW).mean(), unknown=(states == UNKNOWN_ROW).mean())
        for name, states in zip(encoder.features, np.concatenate(parts).T, strict=True)
    }


def importances(spec: Spec, model: Judged, rows: Table) -> dict[str, float]:
    """How much the log loss rises, as a share, when a feature's values are swapped between rows."""
    count = min(row_count(rows), max(1_000, _IMPORTANCE_SCORES // len(spec.features)))
    rows, swapped = slice_rows(rows, 0, count), np.roll(np.arange(count), 1)  # The rows' order is random.
    loss = model.loss(rows)
    rises = {name: model.loss(rows | {name: rows[name].take(swapped)}) / loss - 1 for name in spec.features}
    return dict(sorted(rises.items(), key=lambda pair: -pair[1]))


@dataclass(frozen=True)
class Memorised:
    conditions: list[str]
    logit: float


def strongest_crosses(layout: Layout, wide: Array, sample: Table, spellings: Spellings) -> list[Memorised]:
    """A weight belongs to a hash bucket. It is put into words by the bucket's most common combination."""
    found = []
    for cross in layout.crosses:
        fields = layout.joined_by([cross])
        rows = next(pieces(sample, [cross.features], row_count(sample)))
        keys = keys_for_crosses(fields, rows)
        terms = combinations(list(keys.values()))
        distinct, firsts, counts = np.unique(terms.values, return_index=True, return_counts=True)
        by_count = np.argsort(-counts, kind="stable")
        places, winners = np.unique(buckets(distinct, cross.size)[by_count], return_index=True)
        weights, owners = wide[cross.offset + places], terms.owners
        for at in np.argsort(-np.abs(weights))[: 2 * _STRONGEST].tolist():
            term = by_count[winners[at]]
            row = int(owners[firsts[term]])
            conditions = _conditions(fields, slice_rows(rows, row, row + 1), int(distinct[term]), spellings)
            if weights[at] and conditions:
                found.append(Memorised(conditions, float(weights[at])))
    return sorted(found, key=lambda memorised: -abs(memorised.logit))[:_STRONGEST]


def _conditions(fields: list[Field], row: Table, term: int, spellings: Spellings) -> list[str]:
    """The values of one row that make up a term; nothing if the text of one of them was not kept."""
    keys = keys_for_crosses(fields, row)
    choices = [enumerate(keys[field.feature].values.tolist()) for field in fields]
    chosen = next(pick for pick in product(*choices) if reduce(xor, (key for _, key in pick)) == term)
    words = [
        _in_words(field, row[field.feature].values[place : place + 1], spellings[field.feature])
        for field, (place, _) in zip(fields, chosen, strict=True)
    ]
    return [] if None in words else list(filter(None, words))


def _in_words(field: Field, value: Array, known: dict[int, str]) -> str | None:
    name = field.feature
    if field.kind in ("vocabulary", "hashed"):
        if value[0] == MISSING_KEY:
            return f"{name} is missing"
        text = known.get(int(value[0]))
        return text and f"{name} {'includes' if field.is_list else 'is'} {text}"
    place = int(computed_rows(field, value)[0]) - FIRST_VALUE_ROW
    if place < 0:
        return f"{name} is missing"
    if field.kind == "hour":
        return f"{name} is from {place}:00 to {place}:59 UTC"
    low, high = field.bounds[place : place + 2]
    limits = [f"at least {low:g}"] * bool(np.isfinite(low)) + [f"below {high:g}"] * bool(np.isfinite(high))
    return f"{name} is {' and '.join(limits) or 'any number'}"
