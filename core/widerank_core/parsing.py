"""From a feature's raw values to a column: hashes for categories, floats for numbers and times."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.spec import Feature
from widerank_core.times import times
from widerank_core.values import MISSING_KEY, category_keys, list_keys, numbers


def parse(feature: Feature, values: Sequence[Any]) -> Column:
    """Raises BadValue with the index of the first value that breaks a rule."""
    match feature.type:
        case "category":
            return Column(category_keys(values))
        case "categories":
            return list_keys(values, feature.separator)
        case "number":
            return Column(numbers(values))
        case "time":
            return Column(times(values, feature.format))


def all_missing(feature: Feature, rows: int) -> Column:
    values = np.full(rows, MISSING_KEY if feature.is_categorical else np.nan)
    return Column(values, np.arange(rows + 1) if feature.type == "categories" else None)


def is_missing(column: Column) -> Array:
    """For each row of a parsed column, whether it has no value."""
    first = column.values if column.offsets is None else column.values[column.offsets[:-1]]
    missing: Array = first == MISSING_KEY if first.dtype == np.uint64 else np.isnan(first)
    return missing
