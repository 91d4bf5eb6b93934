"""Crosses, the paper's cross-product transformations: a hashed term for each combination of values.

Every value has a 64-bit cross key, salted by its feature's name. A combination is the XOR of its keys, so
the order of the features does not matter, and nothing depends on a vocabulary.
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce

import numpy as np

from widerank_core.column import Array, Column, Table, row_count, slice_rows
from widerank_core.features.field import Field
from widerank_core.features.layout import CrossField
from widerank_core.hashing import GOLDEN, text_key

_HALF = np.array(32, np.uint64)
_TERMS_PER_PIECE = 2_000_000


def keys_for_crosses(fields: Sequence[Field], table: Table) -> Table:
    keys = {}
    for field in fields:
        column = table[field.feature]
        values = field.cross_values(column.values)
        keys[field.feature] = Column(_salted(field.feature, values), column.offsets)
    return keys


def cross_keys(feature: str, column: Column) -> Column:
    return column.with_values(_salted(feature, column.values))


def _salted(feature: str, keys_or_buckets: Array) -> Array:
    salted: Array = keys_or_buckets.view(np.uint64) * cross_salt(feature)
    return salted


@cache
def cross_salt(feature: str) -> Array:
    return np.array(text_key(feature) | 1, np.uint64)


def combinations(members: Sequence[Column]) -> Column:
    """The key of each combination, row by row. A member with one row is shared by all rows."""
    return members[0] if len(members) == 1 else reduce(_combine, sorted(members, key=len))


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
    partners = left.take(right.owners)  # In the same order as for one row above, which masking relies on.
    values = partners.values ^ np.repeat(right.values, partners.lengths)
    return Column.of_lists(values, left.lengths * right.lengths)


def buckets(keys: Array, count: int) -> Array:
    """Spread combination keys evenly over `count` buckets."""
    spread = keys * GOLDEN
    if count.bit_count() == 1:  # The usual size, and the same result in one step.
        spread >>= 65 - count.bit_length()
    else:
        spread >>= _HALF
        spread *= np.uint64(count)
        spread >>= _HALF
    return spread.view(np.int64)


def cross_indices(cross: CrossField, keys: Table) -> Column:
    """The wide table's index for each of a cross's terms."""
    terms = combinations([keys[feature] for feature in cross.features])
    return terms.with_values(_wide_indices(cross, terms.values))


def cross_grid(cross: CrossField, context: Table, items: Table) -> Column:
    """The same for one context and many items, as [the context's combinations, the items' combinations].

    The offsets are the items', and so divide the grid's columns.
    """
    shared = combinations([context[name] for name in cross.features if name in context])
    own = combinations([items[name] for name in cross.features if name in items])
    return own.with_values(_wide_indices(cross, shared.values[:, None] ^ own.values))


def _wide_indices(cross: CrossField, terms: Array) -> Array:
    indices = buckets(terms, cross.size)
    indices += cross.offset
    return indices


def term_counts(crosses: Sequence[Sequence[str]], table: Table, rows: int) -> Array:
    """How many cross terms each row will have, found without making them."""
    total = np.zeros(rows)
    for features in crosses:
        lists = [table[name].lengths for name in features if table[name].offsets is not None]
        total += reduce(np.multiply, lists, np.ones(1))
    return total


def split_by_cross_terms(table: Table, crosses: Sequence[Sequence[str]], most_rows: int) -> Iterator[Table]:
    """Cut a table into runs of rows whose cross terms fit in a modest amount of memory."""
    rows = row_count(table)
    totals = np.concatenate([[0], term_counts(crosses, table, rows).cumsum()])
    start = 0
    while start < rows:
        fitting = int(totals.searchsorted(totals[start] + _TERMS_PER_PIECE, side="right")) - 1
        stop = min(max(fitting, start + 1), start + most_rows)
        yield slice_rows(table, start, stop)
        start = stop
