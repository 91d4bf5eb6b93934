"""`boolean`: yes or no, however a database or a language spells it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue, shown
from widerank_core.features.feature import Feature, Observed, each
from widerank_core.features.field import Field, Spellings, counted_indices
from widerank_core.features.kinds.category import category
from widerank_core.features.kinds.number import MISSING_WORDS, NUMBER

BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], 1.0) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], 0.0
)


class BooleanField(Field):
    kind: str = "boolean"

    @property
    def steps(self) -> Array:
        return np.arange(2.0)

    def indices(self, values: Array) -> Array:
        return counted_indices(values)

    def describe(self, value: Array, spellings: Spellings) -> str | None:
        return "is true" if value[0] else "is false"


class Boolean(Feature):
    type: str = "boolean"

    json_schema = {"type": ["boolean", "string", "number", "null"], "examples": [True, False]}
    field_types = (BooleanField,)
    python_type = bool

    def parse(self, values: Sequence[Any]) -> Column:
        return Column(np.array(each(_boolean, values), np.float64))

    def fields(self, observed: Observed) -> list[Field]:
        return [observed.field(BooleanField, 2)]

    def canonical(self, values: Sequence[Any]) -> Sequence[Any]:
        return [None if math.isnan(value) else bool(value) for value in each(_boolean, values)]

    def to_raw(self, column: Column, spellings: Spellings) -> Any:
        value = super().to_raw(column, spellings)
        return None if value is None else bool(value)


def flag_text(value: object) -> str:
    """As `category`, but for a label or a boolean. There `1E+00` is the number 1, and no rounded id."""
    is_scientific = isinstance(value, str) and "e" in value.lower() and NUMBER.fullmatch(value.strip())
    return category(float(str(value)) if is_scientific else value)


def _boolean(value: object) -> float:
    text = flag_text(value).lower()
    if text not in BOOLEANS and text not in MISSING_WORDS:
        raise BadValue(f"{shown(value)} is not a boolean, such as true, f, yes or 0")
    return BOOLEANS.get(text, math.nan)
