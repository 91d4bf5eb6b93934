"""Crosses: one hashed term for each combination of their features' values.

Every value has a 64-bit cross key, salted by its feature's name. A combination is the XOR of its keys, so
the order of the features does not matter, and nothing depends on vocabulary rows.
"""

from collections.abc import Sequence
from functools import cache, reduce

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.hashing import GOLDEN, text_key
from widerank_core.layout import CrossField

_HALF = np.uint64(32)


def cross_keys(feature: str, column: Column) -> Column:
    """Salt a feature's category keys or bucket numbers."""
    return column.with_values(column.values.view(np.uint64) * _salt(feature))


@cache
def _salt(feature: str) -> np.uint64:
    return np.uint64(text_key(feature) | 1)


def combinations(members: Sequence[Column]) -> Column:
    """The key of each combination, row by row. A member with one row is shared by all rows."""
    return reduce(_combine, sorted(members, key=len))


def _combine(left: Column, right: Column) -> Column:
    if left.offsets is None and right.offsets is None:
        return Column(left.values ^ right.values)
    if len(left) == 1:
        values = (right.values[:, None] ^ left.values).ravel()
        offsets = np.arange(len(right) + 1) if right.offsets is None else right.offsets
        return Column(values, offsets * len(left.values))
    if left.offsets is None or right.offsets is None:
        single, multiple = (left, right) if left.offsets is None else (right, left)
        return multiple.with_values(multiple.values ^ np.repeat(single.values, multiple.lengths))
    partners = right.take(left.owners)
    return Column.of_lists(
        partners.values ^ np.repeat(left.values, partners.lengths), left.lengths * right.lengths
    )


def buckets(keys: Array, count: int) -> Array:
    """Spread combination keys evenly over `count` buckets."""
    spread = keys * GOLDEN
    spread >>= _HALF
    spread *= np.uint64(count)
    spread >>= _HALF
    return spread.view(np.int64)


def cross_rows(cross: CrossField, keys: Table) -> Column:
    """The wide table's row for each of a cross's terms."""
    terms = combinations([keys[feature] for feature in cross.features])
    rows = buckets(terms.values, cross.size)
    rows += cross.offset
    return terms.with_values(rows)


def term_counts(crosses: Sequence[Sequence[str]], table: Table, rows: int) -> Array:
    """How many cross terms each row will have, found without making them."""
    total = np.zeros(rows)
    for features in crosses:
        lists = [table[name].lengths for name in features if table[name].offsets is not None]
        total += reduce(np.multiply, lists, np.ones(1))
    return total
