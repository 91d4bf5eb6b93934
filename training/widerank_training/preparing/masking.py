"""Hiding some values in training, so that "unknown" and "missing" are trained like any other row.

A value seen `count` times stands in for an unknown one with probability prior / (prior + count), because
new values resemble rare ones. Where a feature has next to no real missing or unknown values, a small
share of all its values is hidden as well. Crosses of a hidden value are left out, as they would be new too.
"""

from collections.abc import Mapping

import numpy as np

from widerank_core.column import Array, Column, Table, row_count
from widerank_core.layout import FIRST_VALUE_ROW, MISSING_ROW, UNKNOWN_ROW, Layout, Stored

CROSSES_KEPT = "crosses kept"
_ENOUGH_REAL_ROWS = 50
_MANY_NEWCOMERS = 0.1


class MaskRates(Stored):
    """The shares of one feature's values that are hidden whatever their counts."""

    missing: float
    unknown: float


def mask_rates(
    features: list[str], coverage: Array, categorical: set[str], rows: int
) -> dict[str, MaskRates]:
    share = float(np.clip(200 / rows, 0.001, 0.02))
    return {
        name: MaskRates(
            missing=share * ((column == MISSING_ROW).sum() < _ENOUGH_REAL_ROWS),
            unknown=share * (name in categorical and (column == UNKNOWN_ROW).sum() < _ENOUGH_REAL_ROWS),
        )
        for name, column in zip(features, coverage.T, strict=True)
    }


def with_newcomers(rates: MaskRates, training: Array, later: Array) -> MaskRates:
    """Where later rows bring many new values, such as new users, training meets more unknown ones too."""
    excess = float((later == UNKNOWN_ROW).mean() - (training == UNKNOWN_ROW).mean())
    return rates if excess < _MANY_NEWCOMERS else MaskRates(missing=rates.missing, unknown=excess / 4)


def row_counts(layout: Layout, counts: Mapping[str, Array]) -> Array:
    """For each table row, how often its value was seen; infinite for rows that rarity must not hide."""
    by_row = np.full(layout.field_rows, np.inf, np.float32)
    for field in layout.vocabularies:
        if field.feature in counts:
            by_row[field.offset + FIRST_VALUE_ROW : field.offset + field.size] = counts[field.feature]
    return by_row


class Masker:
    def __init__(self, layout: Layout, rates: Mapping[str, MaskRates], counts: Array, prior: float) -> None:
        self._layout, self._rates = layout, rates
        self._to_unknown = prior / (prior + counts)
        for field in layout.fields:
            rows = self._to_unknown[field.offset : field.offset + field.size]
            rows[FIRST_VALUE_ROW:] += rates[field.feature].unknown
        singles = layout.singles
        self._features = list(dict.fromkeys(field.feature for field in singles))
        self._feature_of = [self._features.index(field.feature) for field in singles]
        self._offsets = np.array([field.offset for field in singles], np.int32)
        self._to_missing = np.array([rates[field.feature].missing for field in singles], np.float32)
        self._numbers = [singles.index(field) for field in layout.numbers]

    def __call__(self, table: Table, random: np.random.Generator) -> Table:
        count, rows = row_count(table), table["rows"].values
        draws = random.random((count, len(self._features)), np.float32).take(self._feature_of, axis=1)
        missing, unknown = 1 - draws <= self._to_missing, draws < self._to_unknown.take(rows)
        hidden_fields = missing | unknown
        hidden = dict(zip((f.feature for f in self._layout.singles), hidden_fields.T, strict=True))
        masked = {
            "rows": Column(np.where(hidden_fields, self._offsets + (unknown & ~missing), rows)),
            "quantiles": Column(
                np.where(missing[:, self._numbers], np.float32(0.5), table["quantiles"].values)
            ),
        }
        for number, field in enumerate(self._layout.lists):
            column = table[f"list {number}"]
            emptied = hidden[field.feature] = random.random(count) < self._rates[field.feature].missing
            unknown = random.random(len(column.values), np.float32) < self._to_unknown.take(column.values)
            values = np.where(unknown, field.offset + UNKNOWN_ROW, column.values)
            kept = np.repeat(~emptied, column.lengths)
            values[column.starts[emptied]], kept[column.starts] = field.offset + MISSING_ROW, True
            masked[f"list {number}"] = Column.of_lists(values[kept], np.where(emptied, 1, column.lengths))
        kept = np.ones((count, len(self._layout.crosses)), np.float32)
        for number, cross in enumerate(self._layout.crosses):
            kept[np.any([hidden[name] for name in cross.features], axis=0), number] = 0
        return table | masked | {CROSSES_KEPT: Column(kept)}
