"""The text behind category keys, for examples, messages and the report. Models hold only the hashes."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from widerank_core.column import Column
from widerank_core.spec import Feature
from widerank_core.values import category, category_keys, list_items
from widerank_training.logs.rows import Batch

Spellings = dict[str, dict[int, str]]

_FIRST_ROWS = 10_000
_LATER_ROWS = 1_000
_MOST_SPELLINGS = 30_000


def collect(spellings: Spellings, batch: Batch, features: dict[str, Feature]) -> None:
    """Note the values of an even spread of a batch's rows."""
    for name, feature in features.items():
        known = spellings.setdefault(name, {})
        if feature.is_categorical and len(known) < _MOST_SPELLINGS:
            column = batch.table[name]
            step = len(column.values) // (_LATER_ROWS if known else _FIRST_ROWS) + 1
            rows = np.arange(0, len(column), step)
            if feature.type == "category":
                keys, firsts = np.unique(column.values[rows], return_index=True)
                rows = rows[firsts[[key not in known for key in keys.tolist()]]]
            values = batch.raw(name, rows)
            if feature.type == "categories":
                values = [item for value in values for item in list_items(value, feature.separator)]
            texts = [text for text in set(map(category, values)) if text]
            known.update(zip(category_keys(texts).tolist(), texts, strict=True))


def spelled(feature: Feature, column: Column, row: int, known: dict[int, str]) -> Any:
    """A parsed value as a request would send it; None if it is missing or its text was not noted."""
    values = column.slice(row, row + 1).values.tolist()
    if feature.type == "categories":
        return [known[key] for key in values if key in known]
    if feature.type == "category":
        return known.get(values[0])
    if np.isnan(values[0]):
        return None
    if feature.type == "time":
        return datetime.fromtimestamp(values[0], UTC).isoformat()
    return int(values[0]) if values[0].is_integer() and abs(values[0]) < 2**53 else values[0]
