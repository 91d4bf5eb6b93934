"""Fields: how a feature's parsed values become indices into the model's tables."""

from typing import ClassVar

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.records import Record
from widerank_core.sections import Side

# Every field's indices begin with these two.
MISSING_INDEX = 0
OOV_INDEX = 1  # Out of vocabulary, which users see as "unknown".
FIRST_VALUE_INDEX = 2

Spellings = dict[int, str]  # The text behind the category keys that training noted.


def counted_indices(values: Array) -> Array:
    """For whole numbers from 0, with NaN for missing."""
    return np.where(np.isnan(values), MISSING_INDEX, values + FIRST_VALUE_INDEX).astype(np.int64)


class Field(Record):
    """One encoding of a feature, which owns `size` rows of the embedding and wide tables from `offset` on.

    A feature has one field or several: a time has its hour and its weekday. Each kind's module defines its
    own.
    """

    feature: str
    side: Side
    kind: str
    size: int
    offset: int = 0
    is_list: bool = False
    embedded: bool = True
    table: str = ""  # A vocabulary's digest. With one, indices come from a look-up in place of `indices`.

    # Each feature has one main field. It joins crosses, and counts the missing and unknown values.
    is_main: ClassVar[bool] = True
    missing_dense: ClassVar[float] = 0.0  # What each of its dense numbers is for a missing value.
    # Whether those enter the wide part too. Their weights are then the field's last rows of the wide table.
    is_linear: ClassVar[bool] = False
    # Whose weights a value gets if training never saw it.
    fallback_index: ClassVar[int] = MISSING_INDEX
    # The spec's key that makes the field smaller.
    size_key: ClassVar[str] = "training.max_vocabulary"
    period: ClassVar[float] = 0  # If its `steps` repeat, after how much. A feature's fields share it.

    @property
    def steps(self) -> Array | None:
        """If its index is a step function of one number, the lowest value of each step. That is quicker."""
        return None

    @property
    def dense_width(self) -> int:
        """How many numbers it gives the deep part directly, beside its embedding."""
        return 0

    @property
    def ordered_values(self) -> int:
        """How many values it has, if neighbouring indices stand for similar ones."""
        return 0

    @property
    def is_weighted(self) -> bool:
        return False

    def list_weights(self, column: Column) -> Array | None:
        """If it `is_weighted`, what each value of a list counts for: float32, from -1 to 1."""
        return None

    def indices(self, values: Array) -> Array:
        """int64, from 0 to `size`."""
        raise NotImplementedError

    def dense(self, values: Array, indices: Array) -> Array:
        """[n, dense_width] in float32, from -1 to 1."""
        raise NotImplementedError

    def cross_values(self, values: Array) -> Array:
        """The 64-bit integers by which values join a cross."""
        return self.indices(values)

    def describe(self, value: Array, spellings: Spellings) -> str | None:
        """One value that is not missing in words, such as "is 7", for the report. None leaves it out."""
        return None

    def encodes_like(self, other: "Field") -> bool:
        """Whether each value has the same index in both."""
        placement = {"side", "offset", "embedded"}
        return self.model_dump(exclude=placement) == other.model_dump(exclude=placement)
