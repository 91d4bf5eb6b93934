"""What `train` and `init` notice about single columns, each with a count and an example."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from widerank_core.column import Array, Column, Table, keep_rows, row_count
from widerank_core.errors import shown
from widerank_core.features.feature import Feature
from widerank_core.features.field import Spellings
from widerank_core.hashing import uniform
from widerank_core.io.rows import LABEL
from widerank_training.dataset.spill import SPLIT_KEY
from widerank_training.metrics import auc

_FEWEST_ROWS = 50
_MOST_BINS = 256
_NEARLY_ALL = 0.95
_SUSPECT_AUC, _LEAKING_AUC = 0.97, 0.995
_FEWEST_OF_A_CLASS = 10
_OTHER_KINDS = {
    r"-?[0-9]*\.[0-9]+(e[+-]?[0-9]+)?": "for an embedding, make its type vector",
    r".+[:=]-?[0-9]*\.[0-9]+": "for values with weights, set its weight_separator",
}
_CHECKED_ROWS, _EXTRA_ROWS_OF_A_CLASS = 50_000, 1_000


@dataclass(frozen=True)
class Finding:
    kind: Literal["missing", "distinct", "leak", "kind"]
    text: str


def checked_rows(sample: Table) -> Table:
    """The first rows of a sample in a random order, with more of a class that is rare among them."""
    kept = np.arange(row_count(sample)) < _CHECKED_ROWS
    for label in (0, 1):
        kept[np.flatnonzero(sample[LABEL].values == label)[:_EXTRA_ROWS_OF_A_CLASS]] = True
    return keep_rows(sample, kept)


def halves_of(rows: Table) -> Array:
    """0 or 1 for each row. Copies are in the same half, or they would give each other's label away."""
    return (uniform(rows[SPLIT_KEY].values, "halves") < 0.5).astype(np.int64)


def leaking_features(features: Mapping[str, Feature], rows: Table) -> set[str]:
    """Those that alone give the label away, which nothing that is known before the click does."""
    labels, halves = rows[LABEL].values, halves_of(rows)
    if not _FEWEST_OF_A_CLASS <= labels.sum() <= len(labels) - _FEWEST_OF_A_CLASS:
        return set()
    rates = {
        name: _click_rates_from_other_half(f, rows[name], labels, halves) for name, f in features.items()
    }
    return {name for name in features if (auc(labels, rates[name]) or 0) >= _LEAKING_AUC}


def check_feature(
    feature: Feature, column: Column, labels: Array, halves: Array, known: Spellings
) -> Finding | None:
    rows, missing = len(column), feature.is_missing(column)
    present = np.flatnonzero(~missing)

    def example(among: Array) -> str:
        values = (feature.to_raw(column.slice(row, row + 1), known) for row in among[:200].tolist())
        value = next((value for value in values if value is not None), None)
        return "a missing value" if value is None else shown(value[0] if isinstance(value, list) else value)

    if rows >= _FEWEST_ROWS:
        rates = _click_rates_from_other_half(feature, column, labels, halves)
        if (auc(labels, rates) or 0) >= _SUSPECT_AUC:
            right = (rates > (labels.mean() + 0.5) / 2) == (labels == 1)
            return Finding(
                "leak",
                f"looks like a leak: alone, it gives the label away in {right.sum():,} of {rows:,} rows "
                f"(such as {example(np.flatnonzero(right & (labels == 1)))}, which is positive)",
            )
        unusual = differs_from_the_usual(feature.value_keys(column))
        if _all_positive_beyond_chance(labels[unusual], labels.mean()):
            return Finding(
                "leak",
                f"looks like a leak: all {unusual.sum():,} of {rows:,} rows in which it does not have its "
                f"usual value (such as {example(np.flatnonzero(unusual))}) are positive",
            )
    if missing.mean() >= _NEARLY_ALL:
        others = (
            f"the others hold values such as {example(present)}" if len(present) else "it is always empty"
        )
        return Finding("missing", f"is missing in {missing.sum():,} of {rows:,} rows; {others}")
    if (
        feature.is_categorical
        and column.offsets is not None
        and (advice := _other_kind(list(known.values())))
    ):
        return Finding("kind", f"holds values such as {example(present)}, each its own category; {advice}")
    if feature.is_id and len(present) >= _FEWEST_ROWS:
        distinct = len(np.unique(column.values[present]))
        if distinct >= _NEARLY_ALL * len(present):
            return Finding(
                "distinct",
                f"has {distinct:,} distinct values in {len(present):,} rows (such as {example(present)}), "
                "like a row id, so there is little to learn from it",
            )
    return None


def _other_kind(values: list[str]) -> str | None:
    """For a list whose values are mostly floats, or end in one."""
    for pattern, advice in _OTHER_KINDS.items():
        if (
            len(values) >= _FEWEST_ROWS
            and sum(bool(re.fullmatch(pattern, v)) for v in values) > len(values) / 2
        ):
            return advice
    return None


def differs_from_the_usual(keys: Column) -> Array:
    values = keys.values[keys.starts]
    distinct, counts = np.unique(values, return_counts=True)
    differs: Array = values != distinct[counts.argmax()]
    return differs


def _all_positive_beyond_chance(labels: Array, click_rate: float) -> bool:
    """Whether these rows are all positive, as those with a purchase are: it is only known after the click."""
    return bool(len(labels) >= 20 and labels.all() and click_rate ** len(labels) < 1e-9)


def _click_rates_from_other_half(feature: Feature, column: Column, labels: Array, halves: Array) -> Array:
    """For each row, the click rate of its value in the other half of the rows."""
    values = feature.bins(column, min(_MOST_BINS, max(4, len(column) // 20)))
    codes, owners = np.unique(values, return_inverse=True)[1], column.owners
    cells, size = 2 * codes + halves[owners], 2 * codes.max() + 2
    clicks, counts = np.bincount(cells, labels[owners], size), np.bincount(cells, minlength=size)
    rates: Array = np.maximum.reduceat(((clicks + labels.mean()) / (counts + 1))[cells ^ 1], column.starts)
    return rates
