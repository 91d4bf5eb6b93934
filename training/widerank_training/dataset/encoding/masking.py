"""Masking some values in training, so that "unknown" and "missing" are trained like any other index.

A value seen `count` times stands in for an out-of-vocabulary one with probability prior / (prior + count),
because new values resemble rare ones. Where a feature has next to no real missing or unknown values, a small
share of all its values is masked as well. The cross terms of a masked value are left out, as they would be
new too. So are its target statistics, unless it was masked for being rare: a rare value's counts are known.

Numbers can be jittered: moved to a nearby bucket. That smooths their weights, which a small log cannot fit
one by one. A number's quantile stays exact.
"""

from collections.abc import Mapping

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.features.crosses import combinations
from widerank_core.features.encoder import Encoded
from widerank_core.features.field import FIRST_VALUE_INDEX, MISSING_INDEX, OOV_INDEX, Field
from widerank_core.features.layout import STATISTIC_INPUTS, Layout
from widerank_core.features.target_statistics import NEW_VALUE
from widerank_core.records import Record
from widerank_core.spec.schema import Spec

_ENOUGH_REAL_ROWS = 50
_MANY_NEWCOMERS = 0.1


class MaskRates(Record):
    """The shares of one feature's values that are masked whatever their counts."""

    missing: float
    unknown: float


def mask_rates(
    spec: Spec, training: Mapping[str, Array], later: Mapping[str, Array], rows: int
) -> dict[str, MaskRates]:
    """From each feature's coverage, in a sample of the training rows and in validation rows."""
    share, rates = float(np.clip(200 / rows, 0.001, 0.02)), {}
    for name in training:
        feature = spec.features[name]
        is_missing, is_unknown = training[name] == MISSING_INDEX, training[name] == OOV_INDEX
        unknown = share * (feature.is_categorical and is_unknown.sum() < _ENOUGH_REAL_ROWS)
        # Where later rows bring many new values, such as new users, training meets more unknown ones too.
        newcomers = float((later[name] == OOV_INDEX).mean() - is_unknown.mean())
        if spec.time and feature.is_id and newcomers >= _MANY_NEWCOMERS:
            unknown = newcomers / 4
        rates[name] = MaskRates(missing=share * (is_missing.sum() < _ENOUGH_REAL_ROWS), unknown=unknown)
    return rates


def counts_by_index(layout: Layout, counts: Mapping[str, Array]) -> Array:
    """How often the value at each index was seen. Infinite where rarity must not mask it."""
    by_index = np.full(layout.embedding_rows, np.inf, np.float32)
    for field in layout.vocabularies:
        if field.feature in counts:
            by_index[field.offset + FIRST_VALUE_INDEX : field.offset + field.size] = counts[field.feature]
    return by_index


class Masker:
    def __init__(
        self, layout: Layout, rates: Mapping[str, MaskRates], counts: Array, prior: float, jitter: float
    ) -> None:
        self._layout, self._rates = layout, rates
        self._to_unknown = prior / (prior + counts)  # The probability, by index.
        for field in layout.fields:
            self._to_unknown[field.offset + FIRST_VALUE_INDEX : field.offset + field.size] += rates[
                field.feature
            ].unknown
        singles = layout.singles
        self._features = list(dict.fromkeys(field.feature for field in singles))
        self._feature_of = [self._features.index(field.feature) for field in singles]
        self._offsets = np.array([field.offset for field in singles], np.int32)
        self._to_missing = np.array([rates[field.feature].missing for field in singles], np.float32)
        self._dense_fields = layout.places_of_dense
        self._missing_dense = np.array([field.missing_dense for field in layout.dense], np.float32)
        self._jitter = jitter
        self._ordered = [place for place, field in enumerate(singles) if field.ordered_values]
        self._ordered_values = np.array([singles[place].ordered_values for place in self._ordered], np.int32)
        self._to_new = np.array([rates[field.feature].unknown for field in singles], np.float32)
        # [single-valued fields, statistics]: which are members of which.
        self._members = np.array(
            [[f.feature in s.features and not s.counter for s in layout.statistics] for f in singles],
            np.float32,
        )

    def __call__(self, encoded: Encoded, random: np.random.Generator) -> Encoded:
        # One draw serves all the fields of a feature.
        draws = random.random((len(encoded), len(self._features)), np.float32).take(self._feature_of, axis=1)
        missing, unknown = 1 - draws <= self._to_missing, draws < self._to_unknown.take(encoded.indices)
        indices = np.where(missing | unknown, self._offsets + (unknown & ~missing), encoded.indices)
        if self._jitter:
            indices[:, self._ordered] = self._jittered(indices[:, self._ordered], random)
        dense = np.where(missing[:, self._dense_fields], self._missing_dense, encoded.dense)
        # For each feature, 1 for each of its values that is masked.
        flags = (missing | unknown).T.astype(np.uint64)
        masked = {
            field.feature: Column(flag) for field, flag in zip(self._layout.singles, flags, strict=True)
        }
        lists = []
        for field, column in zip(self._layout.lists, encoded.lists, strict=True):
            values, masked[field.feature] = self._mask_list(field, column, random)
            lists.append(values)
        crosses = []
        for cross, terms in zip(self._layout.crosses, encoded.crosses, strict=True):
            # Combined as the terms were, with a bit for each member, the flags are 0 where none is masked.
            members = [
                masked[name].with_values(masked[name].values << bit)
                for bit, name in enumerate(cross.features)
            ]
            crosses.append(terms.keep_values(combinations(members).values == 0))
        statistics = encoded.statistics
        if self._layout.statistics:
            is_new = (missing | (draws < self._to_new)) @ self._members > 0
            statistics = np.where(
                is_new[..., None], NEW_VALUE, statistics.reshape(*is_new.shape, STATISTIC_INPUTS)
            ).reshape(statistics.shape)
        return Encoded(indices, dense, lists, crosses, statistics)

    def _jittered(self, indices: Array, random: np.random.Generator) -> Array:
        firsts, values = self._offsets[self._ordered] + FIRST_VALUE_INDEX, self._ordered_values
        moves = (2 * random.random(indices.shape, np.float32) - 1) * (self._jitter * values).astype(
            np.float32
        )
        # A move past either end is reflected, so that the outer buckets do not collect them.
        places = np.abs(indices - firsts + 0.5 + moves)
        places = np.minimum(values - np.abs(values - places), values - 1).astype(np.int32)
        return np.where(indices < firsts, indices, firsts + places)

    def _mask_list(self, field: Field, column: Column, random: np.random.Generator) -> tuple[Column, Column]:
        """A list becomes missing as a whole, and unknown value by value."""
        emptied = random.random(len(column)) < self._rates[field.feature].missing
        unknown = random.random(len(column.values), np.float32) < self._to_unknown.take(column.values)
        values, dropped = (
            np.where(unknown, field.offset + OOV_INDEX, column.values),
            emptied.repeat(column.lengths),
        )
        flags = column.with_values((unknown | dropped).astype(np.uint64))
        values[column.starts[emptied]], dropped[column.starts] = field.offset + MISSING_INDEX, False
        weights = column.weights
        if weights is not None:
            weights = np.where(values == field.offset + MISSING_INDEX, np.float32(1), weights)
        return Column(values, column.offsets, weights).keep_values(~dropped), flags
