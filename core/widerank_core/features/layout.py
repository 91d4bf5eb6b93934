"""Where each feature's values sit in the model's tables. Training fixes it; serving reads it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from widerank_core.features.field import Field
from widerank_core.features.kinds import AnyField
from widerank_core.records import Record

CrossSide = Literal["context", "item", "pair"]
STATISTIC_INPUTS = 4


class CrossField(Record):
    """The hash buckets of one cross in the wide table."""

    features: tuple[str, ...]
    side: CrossSide
    size: int
    offset: int = 0

    @property
    def name(self) -> str:
        return " x ".join(self.features)


class Statistic(Record):
    """A target statistic, or a live counter. Its inputs' weights are in the wide table, from `offset` on."""

    features: tuple[str, ...]
    side: CrossSide
    counter: str | None = None  # The feature that holds its counts, in place of the version's table.
    number: int = 0
    offset: int = 0

    @property
    def name(self) -> str:
        return self.counter or " x ".join(self.features)


class DeepInput(NamedTuple):
    source: Field | Statistic
    dimension: int
    is_dense: bool = False


class Layout(Record):
    """A field has the same indices in both tables. The wide one goes on with crosses and statistics."""

    fields: tuple[AnyField, ...]
    crosses: tuple[CrossField, ...] = ()
    statistics: tuple[Statistic, ...] = ()  # The counters come last.
    click_rate: float = 0.5  # Of the counted rows: what the statistics are smoothed towards.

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

    def with_statistics(self, statistics: Sequence[Statistic], click_rate: float) -> "Layout":
        placed = tuple(
            statistic.model_copy(update={"number": n, "offset": self.wide_rows + n * STATISTIC_INPUTS})
            for n, statistic in enumerate(statistics)
        )
        return Layout(fields=self.fields, crosses=self.crosses, statistics=placed, click_rate=click_rate)

    def of_side(self, side: CrossSide) -> "Layout":
        """The part that depends on the context alone, on the item alone, or on the pair."""
        return Layout(
            fields=tuple(field for field in self.fields if field.side == side),
            crosses=tuple(cross for cross in self.crosses if cross.side == side),
            statistics=tuple(statistic for statistic in self.statistics if statistic.side == side),
            click_rate=self.click_rate,
        )

    def joined_by(self, crosses: Sequence[CrossField | Statistic]) -> list[Field]:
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
    def dense(self) -> list[Field]:
        """The field behind each number that the deep part gets directly."""
        return [field for field in self.fields for _ in range(field.dense_width)]

    @cached_property
    def places_of_dense(self) -> list[int]:
        """For each of those numbers, its field's place among `singles`."""
        return [place for place, field in enumerate(self.singles) for _ in range(field.dense_width)]

    @cached_property
    def linear_terms(self) -> list[tuple[int, int]]:
        """The dense numbers that enter the wide part: each one's place among them, and its weight's index."""
        indices = [
            (f, f.offset + f.size - f.dense_width + n) for f in self.fields for n in range(f.dense_width)
        ]
        return [(place, index) for place, (field, index) in enumerate(indices) if field.is_linear]

    @cached_property
    def target_statistics(self) -> list[Statistic]:
        return [statistic for statistic in self.statistics if not statistic.counter]

    @cached_property
    def counters(self) -> list[str]:
        return [statistic.counter for statistic in self.statistics if statistic.counter]

    @cached_property
    def statistic_rows(self) -> list[int]:
        """The wide table's index for each of the statistics' inputs."""
        return [statistic.offset + n for statistic in self.statistics for n in range(STATISTIC_INPUTS)]

    @cached_property
    def has_weighted_lists(self) -> bool:
        return any(field.is_weighted for field in self.lists)

    @cached_property
    def vocabularies(self) -> list[Field]:
        return [field for field in self.fields if field.table]

    @property
    def crossed(self) -> list[tuple[str, ...]]:
        """The features of each cross."""
        return [cross.features for cross in self.crosses]

    @property
    def embedding_rows(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def wide_rows(self) -> int:
        return self.embedding_rows + sum(cross.size for cross in self.crosses) + len(self.statistic_rows)

    @property
    def wide_parts(self) -> list[str]:
        """The feature or cross behind each wide term, in the order in which the graphs give them."""
        features = [field.feature for field in self.singles + self.lists]
        return features + [part.name for part in self.crosses] + [part.name for part in self.statistics]

    def deep_inputs(self, embedding_dim: int) -> list[DeepInput]:
        """The inputs of the first layer, in order: embeddings, dense numbers, and target statistics."""
        embedded = [DeepInput(f, d) for f in self.embedded_singles + self.lists for d in range(embedding_dim)]
        dense = [DeepInput(f, d, is_dense=True) for f in self.fields for d in range(f.dense_width)]
        counted = [DeepInput(s, d, is_dense=True) for s in self.statistics for d in range(STATISTIC_INPUTS)]
        return embedded + dense + counted
