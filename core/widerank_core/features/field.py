"""Fields: how a feature's parsed values become indices into the model's tables."""

from typing import ClassVar

from widerank_core.column import Array
from widerank_core.records import Record
from widerank_core.sections import Side

# Every field's indices begin with these two.
MISSING_INDEX = 0
OOV_INDEX = 1  # Out of vocabulary, which users see as "unknown".
FIRST_VALUE_INDEX = 2

Spellings = dict[int, str]  # The text behind the category keys that training noted.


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
    # How many numbers it gives the deep part directly, beside its embedding.
    dense_width: ClassVar[int] = 0
    missing_dense: ClassVar[float] = 0.0  # What each of those is for a missing value.
    # Whose weights a value gets if training never saw it.
    fallback_index: ClassVar[int] = MISSING_INDEX
    # The spec's key that makes the field smaller.
    size_key: ClassVar[str] = "training.max_vocabulary"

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
