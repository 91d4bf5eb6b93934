"""`counter`: the impressions and clicks so far. The model reads them as it reads a target statistic's."""

from collections.abc import Sequence
from typing import Annotated, Any

import pydantic

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue
from widerank_core.features.feature import Cells, Feature, Observed
from widerank_core.features.field import Field, Spellings
from widerank_core.features.kinds.vector import Vector
from widerank_core.sections import Name, Names, Seconds

_PAIR = Vector(length=2)


class Counter(Feature):
    """It parses to [rows, 2] in float32, with NaN throughout a missing row."""

    type: str = "counter"
    by: Annotated[Names, pydantic.Field(min_length=1)]
    half_life: Annotated[Seconds, pydantic.Field(gt=0)] | None = None
    event: Name | None = None

    json_schema = Vector.json_schema | {"maxItems": 2, "examples": [[40, 25], [40, 2]]}
    field_types = ()
    python_type = list[float]
    fixed_keys = ("by", "half_life", "event")
    is_live = True
    joins_crosses = False

    def parse(self, values: Sequence[Any]) -> Column:
        return _checked(_PAIR.parse(values))

    def parse_cells(self, cells: Cells) -> Column:
        return _checked(_PAIR.parse_cells(cells))

    def fields(self, observed: Observed) -> list[Field]:
        return []

    def canonical(self, values: Sequence[Any]) -> Sequence[Any]:
        self.parse(values)
        return _PAIR.canonical(values)

    def is_missing(self, column: Column) -> Array:
        return _PAIR.is_missing(column)

    def value_keys(self, column: Column) -> Column:
        return _PAIR.value_keys(column)

    def to_raw(self, column: Column, spellings: Spellings) -> Any:
        return _PAIR.to_raw(column, spellings)

    def typical(self, column: Column, spellings: Spellings, rank: int) -> Any:
        return [10 * (rank + 1), rank % 7]

    @property
    def parser_id(self) -> str:
        return f"{self.type} {self.by} {self.half_life} {self.event}"


def _checked(column: Column) -> Column:
    if (is_wrong := (column.values[:, 1] < 0) | (column.values[:, 1] > column.values[:, 0])).any():
        raise BadValue(
            "a counter is [impressions, clicks], with no more clicks than impressions", int(is_wrong.argmax())
        )
    return column
