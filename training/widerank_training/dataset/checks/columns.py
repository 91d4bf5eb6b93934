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
from widerank_training.dataset.rows.spill import unit_keys
from widerank_training.metrics import auc

_FEWEST_ROWS = 50
_MOST_BINS = 256
_NEARLY_ALL = 0.95
_SUSPECT_AUC, _LEAKING_AUC = 0.97, 0.995
_FEWEST_OF_A_CLASS = 10
_EXCEPTIONS = 0.02  # To a funnel, as a share of those that chance would give.
_OTHER_KINDS = {
    r"-?[0-9]*\.[0-9]+(e[+-]?[0-9]+)?": "for an embedding, make its type vector",
    r".+[:=]-?[0-9]*\.[0-9]+": "for values with weights, set its weight_separator",
}
_CHECKED_ROWS, _EXTRA_ROWS_OF_A_CLASS = 50_000, 1_000


@dataclass(frozen=True)
class Finding:
    kind: Literal["missing", "distinct", "leak", "earlier step", "later step", "kind"]
    text: str


def checked_rows(sample: Table) -> Table:
    """The first rows of a sample in a random order, with more of a class that is rare among them."""
    kept = np.arange(row_count(sample)) < _CHECKED_ROWS
    for label in (0, 1):
        kept[np.flatnonzero(sample[LABEL].values == label)[:_EXTRA_ROWS_OF_A_CLASS]] = True
    return keep_rows(sample, kept)


def halves_of(rows: Table) -> Array:
    """0 or 1 for each row. Copies are in the same half, or they would give each other's label away."""
    return (uniform(unit_keys(rows), "halves") < 0.5).astype(np.int64)


def leaking_features(features: Mapping[str, Feature], rows: Table) -> dict[str, str]:
    """Those that cannot be known before the click, each with the reason."""
    labels = rows[LABEL].values
    halves = halves_of(rows)
    if not _FEWEST_OF_A_CLASS <= labels.sum() <= len(labels) - _FEWEST_OF_A_CLASS:
        return {}
    found = {}
    for name, feature in features.items():
        rates = _click_rates_from_other_half(feature, rows[name], labels, halves)
        if (auc(labels, rates) or 0) >= _LEAKING_AUC:
            found[name] = "alone gives the label away, so it cannot be known before the click"
        elif step := funnel_step(feature, rows[name], labels):
            found[name] = step.text
    return found


def funnel_step(feature: Feature, column: Column, labels: Array) -> Finding | None:
    """Whether it is set almost only in positive rows, as a purchase is; or in almost all, as a click is."""
    is_set = _differs_from_the_usual(feature.value_keys(column))
    is_positive = labels == 1
    count, both = int(is_set.sum()), int((is_set & is_positive).sum())
    if _nearly_implies(is_set, is_positive):
        evidence = f"{both:,} of the {count:,} rows that do not have its usual value are positive"
        return Finding("later step", f"looks like a leak from after the click: {evidence}")
    if is_set.mean() < 0.5 and _nearly_implies(is_positive, is_set):
        evidence = f"{both:,} of the {is_positive.sum():,} positive rows are among its {count:,} unusual ones"
        return Finding("earlier step", f"looks like a leak from a step towards the label: {evidence}")
    return None


def _nearly_implies(cause: Array, effect: Array) -> bool:
    """Whether nearly all rows with the one have the other, which chance could not do."""
    rows, exceptions = int(cause.sum()), int((cause & ~effect).sum())
    is_rare = exceptions <= _EXCEPTIONS * rows * (1 - effect.mean())
    return bool(rows >= 20 and is_rare and effect.mean() ** (rows - exceptions) < 1e-9)


def check_feature(
    feature: Feature, column: Column, labels: Array, halves: Array, known: Spellings
) -> Finding | None:
    rows = len(column)
    missing = feature.is_missing(column)
    present = np.flatnonzero(~missing)

    def example(among: Array) -> str:
        values = (feature.to_raw(column.slice(row, row + 1), known) for row in among[:200].tolist())
        value = next((value for value in values if value is not None), None)
        return "a missing value" if value is None else shown(value[0] if isinstance(value, list) else value)

    if rows >= _FEWEST_ROWS and not feature.known_before:
        rates = _click_rates_from_other_half(feature, column, labels, halves)
        if (auc(labels, rates) or 0) >= _SUSPECT_AUC:
            right = (rates > (labels.mean() + 0.5) / 2) == (labels == 1)
            return Finding(
                "leak",
                f"looks like a leak: alone, it gives the label away in {right.sum():,} of {rows:,} rows "
                f"(such as {example(np.flatnonzero(right & (labels == 1)))}, which is positive)",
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


def _differs_from_the_usual(keys: Column) -> Array:
    values = keys.values[keys.starts]
    distinct, counts = np.unique(values, return_counts=True)
    differs: Array = values != distinct[counts.argmax()]
    return differs


def _click_rates_from_other_half(feature: Feature, column: Column, labels: Array, halves: Array) -> Array:
    """For each row, the click rate of its value in the other half of the rows."""
    values = feature.bins(column, min(_MOST_BINS, max(4, len(column) // 20)))
    codes = np.unique(values, return_inverse=True)[1]
    owners = column.owners
    cells = 2 * codes + halves[owners]
    size = 2 * codes.max() + 2
    clicks, counts = np.bincount(cells, labels[owners], size), np.bincount(cells, minlength=size)
    rates: Array = np.maximum.reduceat(((clicks + labels.mean()) / (counts + 1))[cells ^ 1], column.starts)
    return rates
