"""`number`: an amount. It is bucketised by quantiles at two resolutions, so its scale does not matter."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic
from pydantic import model_validator

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue, shown
from widerank_core.features.feature import Cells, Feature, Observed, each
from widerank_core.features.field import FIRST_VALUE_INDEX, MISSING_INDEX, Field, Spellings
from widerank_core.sections import SpecProblem

MISSING_WORDS = frozenset({"", "na", "n/a", "nan", "null", "?", "\\n"})
# Each branch starts differently, so that matching takes linear time.
NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9.]*,[0-9]+")
_NOT_IN_A_NUMBER = re.compile(r"[^0-9.eE+-]")
_GROUPED_WITH_COMMA = re.compile(r"\s*[+-]?[0-9]{1,3}(?:\.[0-9]{3})+,[0-9]+\s*")
_SURELY_FINITE = 1e300
_COARSE_BUCKETS, _FINE_BUCKETS = 32, 256


class BucketField(Field):
    """A number on an edge belongs to the bucket above it."""

    kind: str = "buckets"
    edges: tuple[float, ...] = ()

    @property
    def ordered_values(self) -> int:
        return len(self.edges) + 1

    @cached_property
    def bounds(self) -> Array:
        """The edges between infinities. NaN sorts past them all."""
        return np.array([-np.inf, *self.edges, np.inf])

    @property
    def steps(self) -> Array:
        return self.bounds[:-1]

    @cached_property
    def index_by_place(self) -> Array:
        return np.array(
            [MISSING_INDEX, *range(FIRST_VALUE_INDEX, FIRST_VALUE_INDEX + len(self.edges) + 1), MISSING_INDEX]
        )

    def indices(self, values: Array) -> Array:
        return self.index_by_place.take(self.bounds.searchsorted(values, side="right"))

    def describe(self, value: Array, spellings: Spellings) -> str | None:
        low, high = self.bounds[int(self.indices(value)[0]) - FIRST_VALUE_INDEX :][:2]
        limits = [f"{side} {at:g}" for side, at in (("at least", low), ("below", high)) if np.isfinite(at)]
        return f"is {' and '.join(limits) or 'any number'}"


class QuantileField(BucketField):
    """Fine buckets. As in the paper, the i-th of n also gives the deep part the number (i - 1) / (n - 1)."""

    kind: str = "fine_buckets"
    is_main = False
    missing_dense = 0.5
    lowest_quantile: ClassVar[float] = 0

    @property
    def dense_width(self) -> int:
        return 1

    @cached_property
    def quantile_by_index(self) -> Array:
        quantiles = np.linspace(self.lowest_quantile, 1, len(self.edges) + 1)
        return np.array([self.missing_dense] * FIRST_VALUE_INDEX + quantiles.tolist(), np.float32)[:, None]

    def dense(self, values: Array, indices: Array) -> Array:
        return self.quantile_by_index.take(indices, axis=0)


class CentredQuantileField(QuantileField):
    """The same with quantiles from -1 to 1, which train faster, and which enter the wide part too."""

    kind: str = "centred_buckets"
    missing_dense = 0.0
    is_linear = True
    lowest_quantile = -1


class Number(Feature):
    type: str = "number"
    boundaries: Annotated[tuple[float, ...], pydantic.Field(min_length=1)] | None = None

    json_schema = {"type": ["number", "string", "null"], "examples": [9.5, "12"]}
    field_types = (BucketField, QuantileField, CentredQuantileField)
    fixed_keys = ("boundaries",)
    has_decimal_mark = True

    @model_validator(mode="after")
    def _boundaries_rise(self) -> Self:
        if any(low >= high for low, high in pairwise(self.boundaries or ())):
            raise SpecProblem("must rise from left to right", "boundaries")
        return self

    def parse(self, values: Sequence[Any]) -> Column:
        return Column(numbers(values))

    def parse_cells(self, cells: Cells) -> Column:
        if cells.decimal == ",":
            return cells.apply(lambda values: self.parse(each(with_decimal_point, values)))
        return cells.apply(self.parse)

    def fields(self, observed: Observed) -> list[Field]:
        """A warm start keeps the edges, so that each bucket keeps its meaning."""
        kept = {type(field): field.edges for field in observed.earlier if isinstance(field, BucketField)}
        values = observed.sample.values
        coarse = self.boundaries or kept.get(BucketField) or bucket_edges(values, _COARSE_BUCKETS)
        fine_kind = (
            QuantileField if observed.is_paper_recipe or QuantileField in kept else CentredQuantileField
        )
        fine = kept.get(fine_kind) or bucket_edges(values, _FINE_BUCKETS)
        return [
            observed.field(
                kind, len(edges) + 1 + kind.is_linear, edges=edges, embedded=not observed.is_paper_recipe
            )
            for kind, edges in ((BucketField, coarse), (fine_kind, fine))
        ]

    def bins(self, column: Column, most: int) -> Array:
        return np.array([*bucket_edges(column.values, most), np.inf]).searchsorted(
            column.values, side="right"
        )

    def to_raw(self, column: Column, spellings: Spellings) -> Any:
        value = super().to_raw(column, spellings)
        return int(value) if value is not None and value.is_integer() and abs(value) < 2**53 else value


def number(value: object) -> float:
    """A finite float64, or NaN for missing."""
    if value is None:
        return math.nan
    if (type(value) is int or type(value) is float) and abs(value) < _SURELY_FINITE:
        return float(value)
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in MISSING_WORDS:
            return math.nan
        if not NUMBER.fullmatch(text):
            if _DECIMAL_COMMA.fullmatch(text):
                reason = f"{shown(value)} is not a number; write it with a decimal point, and no comma"
                raise BadValue(
                    reason, for_files=' (or, if its comma is a decimal mark, set data.decimal: ",")'
                )
            raise BadValue(f"{shown(value)} is not a number")
    elif isinstance(value, bool) or not isinstance(value, int | float | Decimal | np.number):
        raise BadValue(f"{shown(value)} is not a number")
    # Through its spelling, a float32 0.7 becomes the float64 0.7.
    result = float(str(value))
    if math.isinf(result):
        raise BadValue(f"{shown(value)} is not a finite number")
    return result


def numbers(values: Sequence[Any]) -> Array:
    if len(values) > 4 and _plain_numbers(values):
        try:
            result = np.array(values, np.float64)
            if not np.isinf(result).any():
                return result
        except (OverflowError, ValueError):
            pass  # The rule below names the value.
    return np.array(each(number, values), np.float64)


def _plain_numbers(values: Sequence[Any]) -> bool:
    """Whether NumPy would read these values as `number` does, or else fail."""
    types = set(map(type, values)) - {type(None)}
    if types == {str}:
        return not _NOT_IN_A_NUMBER.search("".join(filter(None, values)))
    return types <= {int, float}


def with_decimal_point(value: Any) -> Any:
    """A number from a file whose decimal mark is a comma."""
    if not isinstance(value, str):
        return value
    if "." in value and not _GROUPED_WITH_COMMA.fullmatch(value):
        raise BadValue(f'{shown(value)} has a point, but data.decimal is ","')
    return value.replace(".", "").replace(",", ".")


def bucket_edges(numbers: Array, buckets: int) -> tuple[float, ...]:
    """Edges between neighbouring values, for buckets of about equal counts.

    A value too common for one bucket gets its own, and the rest share the others: a column that is nine
    tenths zeros still has its last tenth resolved.
    """
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    starts = np.arange(1, len(values))
    if len(values) > buckets:
        share = float(counts.sum())
        for _ in range(32):  # Settles on the count per bucket at which the capped counts fill them all.
            share = np.minimum(counts, share).sum() / buckets
        capped = np.minimum(counts, share)
        starts = np.flatnonzero(np.diff((capped.cumsum() - capped / 2) // share)) + 1
    below = values[starts - 1]
    above = values[starts]
    middles = below / 2 + above / 2
    return tuple(np.where(middles > below, middles, above).tolist())
