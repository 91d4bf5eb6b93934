"""`vector`: floats of one length, such as an embedding. Standardised, they enter both parts directly."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, Self

import msgspec
import numpy as np
import pydantic

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue
from widerank_core.features.feature import Cells, Feature, Observed, each
from widerank_core.features.field import MISSING_INDEX, Field, Spellings, counted_indices
from widerank_core.features.kinds.number import MISSING_WORDS, number, numbers
from widerank_core.features.printed_lists import printed_items
from widerank_core.hashing import scramble

_LONGEST = 4_096
_BETWEEN = re.compile(r"\s*[,|;^\x02]\s*|\s+")
_DEVIATIONS = 4  # So many from the mean reach the end of a dense input's range.
_LARGEST = float(np.finfo(np.float32).max) / 4


class VectorField(Field):
    """Its one value says that there is a vector."""

    kind: str = "vector"
    means: tuple[float, ...]
    deviations: tuple[float, ...]
    is_linear = True
    size_key = "its length"

    @property
    def dense_width(self) -> int:
        return len(self.means)

    @cached_property
    def standardisation(self) -> Array:
        return np.array([self.means, _DEVIATIONS * np.array(self.deviations)], np.float32)

    def indices(self, values: Array) -> Array:
        return counted_indices(values[:, 0] * 0)

    def dense(self, values: Array, indices: Array) -> Array:
        means, ranges = self.standardisation
        scaled: Array = np.clip(values - means, -ranges, ranges) / ranges
        scaled[indices == MISSING_INDEX] = self.missing_dense
        return scaled


class Vector(Feature):
    """It parses to [rows, length] in float32, with NaN throughout a missing row."""

    type: str = "vector"
    length: Annotated[int, pydantic.Field(ge=1, le=_LONGEST)] | None = None

    json_schema = {
        "type": ["array", "string", "null"],
        "items": {"type": ["number", "string"]},
        "examples": [[0.5, -1.25, 2.5], [2.5, -1.25, 0.5]],
    }
    field_types = (VectorField,)
    python_type = list[float]
    fixed_keys = ("length",)
    joins_crosses = False

    def parse(self, values: Sequence[Any]) -> Column:
        lists = each(vector_items, values)
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        return self._as_matrix(lambda: numbers(list(chain.from_iterable(lists))), lengths)

    def parse_cells(self, cells: Cells) -> Column:
        if (flattened := cells.flattened()) and (items := flattened[0].as_numbers()) is not None:
            return self._as_matrix(lambda: items, flattened[1])
        return cells.apply(self.parse)

    def _as_matrix(self, items: Callable[[], Array], lengths: Array) -> Column:
        """From all the vectors' numbers end to end.

        Until it is settled, the length is the most common one.
        """
        (rows,) = lengths.nonzero()
        length = self.length or min(int(np.bincount(lengths[rows], minlength=2)[1:].argmax()) + 1, _LONGEST)
        for row in rows[lengths[rows] != length][:1].tolist():
            raise BadValue(f"expected a vector of {length:,} numbers, not of {lengths[row]:,}", row)
        try:
            present = items().reshape(-1, length)
        except BadValue as error:
            raise BadValue(str(error), int(rows[error.index // length])) from None
        is_sound = (np.abs(present) <= _LARGEST).all(axis=1) | np.isnan(present).all(axis=1)
        for row in rows[~is_sound][:1].tolist():
            raise BadValue("the vector holds a number that is missing, infinite or too large", row)
        matrix = np.full((len(lengths), length), np.nan, np.float32)
        matrix[rows] = present
        return Column(matrix)

    def fields(self, observed: Observed) -> list[Field]:
        """A warm start keeps the standardisation."""
        for field in observed.earlier:
            if isinstance(field, VectorField):
                return [field.model_copy(update={"side": observed.side})]
        values = observed.sample.values
        present = (
            values[~self.is_missing(observed.sample)] if not np.isnan(values).all() else np.zeros_like(values)
        )
        means, deviations = present.mean(axis=0, dtype=np.float64), present.std(axis=0, dtype=np.float64)
        scale = {"means": means.tolist(), "deviations": np.where(deviations > 1e-30, deviations, 1).tolist()}
        return [observed.field(VectorField, 1 + len(means), **scale)]

    def canonical(self, values: Sequence[Any]) -> Sequence[Any]:
        return [None if math.isnan(row[0]) else row for row in self.parse(values).values.tolist()]

    def is_missing(self, column: Column) -> Array:
        missing: Array = np.isnan(column.values[:, 0])
        return missing

    def value_keys(self, column: Column) -> Column:
        factors = scramble(np.arange(column.values.shape[1], dtype=np.uint64))
        return Column(scramble((column.values + 0).view(np.uint32).astype(np.uint64) @ factors))

    def to_raw(self, column: Column, spellings: Spellings) -> Any:
        return None if self.is_missing(column)[0] else list(map(number, column.values[0]))

    def typical(self, column: Column, spellings: Spellings, rank: int) -> Any:
        """Each number is a quantile of its own, so it is no row's vector."""
        present = column.values[~self.is_missing(column)]
        if not len(present):
            return None
        shares = (0.5 + 0.382 * rank * np.arange(1, present.shape[1] + 1)) % 1
        chosen = np.take_along_axis(
            np.sort(present, axis=0), (shares[None] * len(present)).astype(int), axis=0
        )
        return [float(f"{value:.4g}") for value in chosen[0]]

    @property
    def is_settled(self) -> bool:
        return self.length is not None

    def settled_by(self, column: Column) -> Self:
        length = None if self.is_missing(column).all() else column.values.shape[1]
        return self.model_copy(update={"length": length})

    @property
    def parser_id(self) -> str:
        return f"{self.type} {self.length}"

    @property
    def separators(self) -> tuple[str, ...]:
        return ("|", " ")

    def request_schema(self) -> dict[str, Any]:
        return self.json_schema | {"maxItems": self.length, "examples": [[0.5] * (self.length or 1)]}


def vector_items(value: object) -> Sequence[Any]:
    """A real list, a printed one, or numbers between spaces, commas or bars."""
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if not isinstance(value, str):
        return [] if math.isnan(number(value)) else [value]
    if (text := value.strip()).lower() in MISSING_WORDS:
        return []
    if text[0] == "[" and text[-1] == "]" and "," in text:  # The usual form, read quickly.
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(text, type=list[float])
    printed = printed_items(text, "|")
    return _BETWEEN.split(text, _LONGEST) if printed is None else printed
