"""`categories` with a `weight_separator`: a list of values with weights, as in `sport:0.7|news:0.1`.

A weight scales its value's embedding and its wide term. A cross only asks whether the value is there.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Self

import msgspec
import numpy as np
from pydantic import model_validator

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue, shown
from widerank_core.features.feature import Cells, Observed, each
from widerank_core.features.field import Field, Spellings
from widerank_core.features.kinds.categories import Categories, as_lists, too_long, typical_list
from widerank_core.features.kinds.category import Category, VocabularyField, category, category_keys
from widerank_core.features.kinds.number import number
from widerank_core.hashing import MISSING_KEY, float_keys, scramble
from widerank_core.limits import MAX_LIST_VALUES
from widerank_core.sections import Name, SpecProblem

_OBJECT = re.compile(r"""\s*\{\s*["']""")
_HEAVIEST = 1e30


class WeightedCategories(Categories):
    """A value without a weight has the weight 1, and one with the weight 0 is left out."""

    weight_separator: Name

    json_schema = Categories.json_schema | {
        "type": ["object", *Categories.json_schema["type"]],
        "additionalProperties": {"type": ["number", "string", "null"]},
        "examples": [{"sport": 0.7, "news": 0.1}, {"music": 2}],
    }
    python_type = str
    parsing_keys = ("separator", "weight_separator")

    @model_validator(mode="after")
    def _two_separators(self) -> Self:
        if self.weight_separator == self.separator:
            raise SpecProblem("must differ from `separator`", "weight_separator")
        return self

    def parse(self, values: Sequence[Any]) -> Column:
        lists = each(self._weights, values)
        weights = np.fromiter(chain.from_iterable(map(dict.values, lists)), np.float32)
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        return as_lists(lambda: category_keys(list(chain.from_iterable(lists))), lengths, weights)

    def parse_cells(self, cells: Cells) -> Column:
        return cells.apply(self.parse)

    def _weights(self, value: object) -> dict[str, float]:
        """Of a value that comes twice, the sum."""
        if isinstance(value, str) and _OBJECT.match(value):
            value = printed_object(value)
        pairs = list(value.items()) if isinstance(value, dict) else list(map(self._pair, self.items(value)))
        if len(pairs) > MAX_LIST_VALUES:
            raise too_long(0)
        weights: dict[str, float] = {}
        for item, raw in pairs:
            if abs(weight := number(raw)) > _HEAVIEST:
                raise BadValue(f"the weight {shown(raw)} is past the limit of {_HEAVIEST:g}")
            if (text := category(item)) and abs(weight) > 0:
                weights[text] = weights.get(text, 0.0) + weight
        return weights

    def _pair(self, item: object) -> tuple[object, object]:
        if isinstance(item, list | tuple | dict) and len(item) == 2:  # As a warehouse stores a pair.
            value, weight = item.values() if isinstance(item, dict) else item
            return value, weight
        if isinstance(item, str) and self.weight_separator in item:
            value, _, weight = item.rpartition(self.weight_separator)
            return value, weight
        return item, 1

    def fields(self, observed: Observed) -> list[Field]:
        """A warm start keeps the weights' scale."""
        sizes = np.abs(observed.sample.weights_or_ones[observed.sample.values != MISSING_KEY])
        kept = (field.typical_weight for field in observed.earlier if isinstance(field, VocabularyField))
        typical = next(kept, None) or (float(np.median(sizes)) if len(sizes) else 0) or 1.0
        return [field.model_copy(update={"typical_weight": typical}) for field in super().fields(observed)]

    def canonical(self, values: Sequence[Any]) -> Sequence[Any]:
        return [json.dumps(weights) if weights else None for weights in each(self._weights, values)]

    def value_keys(self, column: Column) -> Column:
        return column.with_values(scramble(column.values + float_keys(column.weights_or_ones)))

    def bins(self, column: Column, most: int) -> Array:
        return column.values

    def to_raw(self, column: Column, spellings: Spellings) -> Any:
        pairs = zip(column.values.tolist(), column.weights_or_ones, strict=True)
        return {spellings[key]: number(weight) for key, weight in pairs if key in spellings} or None

    def typical(self, column: Column, spellings: Spellings, rank: int) -> Any:
        keys, weights = typical_list(column, spellings, rank).values, np.sort(column.weights_or_ones)
        return self.to_raw(Column(keys, None, np.full(len(keys), weights[len(weights) // 2])), spellings)

    def spellings(self, values: Sequence[Any]) -> Spellings:
        return Category().spellings([item for value in values for item in self._weights(value)])


def printed_object(text: str) -> object:
    """As JSON writes it, or Python, whose quotes differ."""
    for form in (text, text.replace("'", '"')):
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(form, type=dict[str, float | str | None])
    return text
