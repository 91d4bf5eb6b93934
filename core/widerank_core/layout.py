"""Where each feature's values sit in the model's tables. Training fixes it; serving reads it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from widerank_core.column import Array
from widerank_core.spec import Side

# Every field's rows begin with these two.
MISSING_ROW = 0
UNKNOWN_ROW = 1
FIRST_VALUE_ROW = 2

FieldKind = Literal["vocabulary", "hashed", "buckets", "fine_buckets", "hour", "weekday"]
CrossSide = Literal["context", "item", "pair"]


class Stored(BaseModel):
    """A record that is saved as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Field(Stored):
    """A run of table rows for one view of a feature. Numbers and times have two views, categories one."""

    feature: str
    side: Side
    kind: FieldKind
    size: int
    offset: int = 0
    is_list: bool = False
    embedded: bool = True
    edges: tuple[float, ...] = ()
    table: str = ""  # The digest of a vocabulary's content.

    @property
    def is_main(self) -> bool:
        """Each feature has one main field, which joins crosses."""
        return self.kind not in ("fine_buckets", "weekday")

    @cached_property
    def bounds(self) -> Array:
        """The edges between infinities. NaN sorts past them all."""
        return np.array([-np.inf, *self.edges, np.inf])

    @cached_property
    def bucket_rows(self) -> Array:
        """The row for each place in `bounds`."""
        return np.array([MISSING_ROW, *range(FIRST_VALUE_ROW, self.size), MISSING_ROW])

    @cached_property
    def quantiles(self) -> Array:
        """By row: (i - 1) / (n - 1) for the i-th of n buckets, and the middle where there is no value."""
        return np.array([0.5, 0.5, *np.linspace(0, 1, self.size - FIRST_VALUE_ROW)], np.float32)


class CrossField(Stored):
    """The hash buckets of one cross in the wide table."""

    features: tuple[str, ...]
    side: CrossSide
    size: int
    offset: int = 0

    @property
    def name(self) -> str:
        return " x ".join(self.features)


class Layout(Stored):
    """Fields share row numbers between the embedding table and the wide table; crosses follow them."""

    fields: tuple[Field, ...]
    crosses: tuple[CrossField, ...] = ()

    @classmethod
    def arrange(cls, fields: list[Field], crosses: list[CrossField]) -> "Layout":
        """Lay fields and crosses end to end, embedded fields first."""
        fields = sorted(fields, key=lambda field: not field.embedded)
        offsets = np.cumsum([0] + [part.size for part in fields] + [part.size for part in crosses]).tolist()
        return cls(
            fields=tuple(f.model_copy(update={"offset": at}) for f, at in zip(fields, offsets, strict=False)),
            crosses=tuple(
                cross.model_copy(update={"offset": at})
                for cross, at in zip(crosses, offsets[len(fields) :], strict=False)
            ),
        )

    def of_side(self, side: CrossSide) -> "Layout":
        """The part that depends on the context alone, on the item alone, or on the pair."""
        return Layout(
            fields=tuple(field for field in self.fields if field.side == side),
            crosses=tuple(cross for cross in self.crosses if cross.side == side),
        )

    def joined_by(self, crosses: Sequence[CrossField]) -> list[Field]:
        names = {name for cross in crosses for name in cross.features}
        return [field for field in self.fields if field.is_main and field.feature in names]

    @cached_property
    def singles(self) -> list[Field]:
        return [field for field in self.fields if not field.is_list]

    @cached_property
    def embedded_singles(self) -> list[Field]:
        return [field for field in self.singles if field.embedded]

    @cached_property
    def lists(self) -> list[Field]:
        return [field for field in self.fields if field.is_list]

    @cached_property
    def numbers(self) -> list[Field]:
        """The fields whose quantile enters the deep part."""
        return [field for field in self.fields if field.kind == "fine_buckets"]

    @cached_property
    def vocabularies(self) -> list[Field]:
        return [field for field in self.fields if field.kind == "vocabulary"]

    @property
    def field_rows(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def wide_rows(self) -> int:
        return self.field_rows + sum(cross.size for cross in self.crosses)

    @property
    def wide_parts(self) -> list[str]:
        """The feature or cross behind each wide term, in the order in which the graphs give them."""
        return [field.feature for field in self.singles + self.lists] + [cross.name for cross in self.crosses]

    def deep_inputs(self, embedding_dim: int) -> list[tuple[Field, int]]:
        """The field behind each of the deep part's inputs, in order, and its dimension (-1: a quantile)."""
        embedded = self.embedded_singles + self.lists
        return [(f, d) for f in embedded for d in range(embedding_dim)] + [(f, -1) for f in self.numbers]
