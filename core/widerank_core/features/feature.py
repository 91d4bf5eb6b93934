"""The interface of a feature kind. Each module in `kinds` implements it; docs/architecture.md shows how."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from widerank_core.budget import check_parsing_budget
from widerank_core.column import Array, Column
from widerank_core.errors import BadValue
from widerank_core.features.field import FIRST_VALUE_INDEX, Field, Spellings
from widerank_core.hashing import float_keys
from widerank_core.sections import Section, Side

T = TypeVar("T")
F = TypeVar("F", bound=Field)
_VALUES_BETWEEN_CHECKS = 16

Rule = Callable[[Sequence[Any]], Column]


class Cells(Protocol):
    """A column of a file."""

    @property
    def decimal(self) -> str: ...

    def apply(self, rule: Rule) -> Column:
        """Runs the rule on each distinct value once."""

    def flattened(self) -> tuple["Cells", Array] | None:
        """If the file stores real lists: all of their items, and each list's length."""

    def as_numbers(self) -> Array | None:
        """If the file stores real numbers. A null is NaN."""

    def as_seconds(self, is_utc: bool) -> Array | None:
        """Since 1970, if all are timestamps or plain ISO 8601. Those without a zone need `is_utc`."""


@dataclass(frozen=True)
class Observed:
    """What training knows of a feature when it makes the feature's fields."""

    name: str
    side: Side
    sample: Column  # Of the training rows.
    vocabulary: Array | None
    earlier: Sequence[Field]  # Its fields in the version that a warm start continues.
    is_paper_recipe: bool

    def field(self, kind: type[F], values: int, **details: Any) -> F:
        """A field with an index for so many values, beside the missing and the unknown one."""
        common = {"feature": self.name, "side": self.side, "is_list": self.sample.offsets is not None}
        return kind.model_validate(common | {"size": FIRST_VALUE_INDEX + values} | details)


class Feature(Section):
    """A feature's keys in the spec, and the rules for its values.

    The defaults suit a kind that parses to one float64 per row, with NaN for a missing value.
    """

    type: str
    inline: bool = False
    known_before: bool = False  # The user vouches that it is no leak, whatever the checks suspect.

    json_schema: ClassVar[dict[str, Any]]  # Of a value in a request, with `examples`.
    field_types: ClassVar[tuple[Any, ...]]  # The classes of its fields.
    # The type of `canonical`'s values: str, float, bool, datetime, or a list of one of them.
    python_type: ClassVar[Any] = float
    parsing_keys: ClassVar[tuple[str, ...]] = ()  # Its keys that say how raw values are written.
    fixed_keys: ClassVar[tuple[str, ...]] = ()  # Its keys that a warm start cannot change.
    is_categorical: ClassVar[bool] = False  # It parses to hashes of text, so a value can be unknown.
    has_decimal_mark: ClassVar[bool] = False  # A file's `data.decimal` applies to it.
    is_id: ClassVar[bool] = False  # One value can name a user or an item.
    is_list: ClassVar[bool] = False  # It parses to several values for each row.
    is_live: ClassVar[bool] = False  # Its values come from earlier rows and events; see `widerank_core.live`.
    joins_crosses: ClassVar[bool] = True

    @abstractmethod
    def parse(self, values: Sequence[Any]) -> Column:
        """From raw values of a request or a file. Raises BadValue with the first bad one's index."""

    @abstractmethod
    def fields(self, observed: Observed) -> list[Field]:
        """Exactly one of them is a main field. Only a counter has none."""

    def parse_cells(self, cells: Cells) -> Column:
        return cells.apply(self.parse)

    def canonical(self, values: Sequence[Any]) -> Sequence[Any] | Array:
        """Raw values as `dataset` stores them. They parse as the raw ones did, whatever the parsing keys."""
        return self.parse(values).values

    def missing(self, rows: int) -> Column:
        return self.parse([None]).take(np.zeros(rows, np.int64))

    def is_missing(self, column: Column) -> Array:
        missing: Array = np.isnan(column.values)
        return missing

    def value_keys(self, column: Column) -> Column:
        """A uint64 for each value, equal where the values are. Stored fingerprints depend on them."""
        return Column(float_keys(column.values))

    def bins(self, column: Column, most: int) -> Array:
        """A label for each value, shared by similar ones, for the check for leaks."""
        return self.value_keys(column).values

    def to_raw(self, column: Column, spellings: Spellings) -> Any:
        """A column's only row as a request would send it. None if that cannot be done."""
        return None if np.isnan(value := column.values[0]) else float(value)

    def typical(self, column: Column, spellings: Spellings, rank: int) -> Any:
        """A value for an example request: the median at rank 0, and other quantiles after it."""
        values, share = np.sort(column.values[~self.is_missing(column)]), (0.5 + 0.382 * rank) % 1
        return self.to_raw(Column(values[[int(share * len(values))]]), spellings) if len(values) else None

    def spellings(self, values: Sequence[Any]) -> Spellings:
        """The text behind the keys that these raw values parse to."""
        return {}

    @property
    def is_settled(self) -> bool:
        """False while a key is left for the log to decide."""
        return True

    def settled_by(self, column: Column) -> Self:
        """With those keys as these parsed values show them, if they do."""
        return self

    @property
    def learns_vocabulary(self) -> bool:
        return False

    @property
    def fixed_vocabulary(self) -> Array | None:
        return None

    @property
    def separators(self) -> tuple[str, ...]:
        """What splits one text into several values. They count towards a request's limit."""
        return ()

    @property
    def parser_id(self) -> str:
        """Equal for features that parse a raw value alike. A catalog's files are named by this very text."""
        keys = {"separator": "|", "format": None} | {key: getattr(self, key) for key in self.parsing_keys}
        return " ".join(map(str, [self.type, *keys.values()]))

    def request_schema(self) -> dict[str, Any]:
        """`json_schema`, narrowed by its keys."""
        return self.json_schema

    def spec_keys(self) -> dict[str, Any]:
        """Its keys as a spec would state them."""
        return {"type": self.type} | self.model_dump(mode="json", exclude_defaults=True)


def each(rule: Callable[[Any], T], values: Sequence[Any]) -> list[T]:
    """Apply a rule to every value; a failure carries the value's index."""
    results: list[T] = []
    try:
        for value in values:
            results.append(rule(value))
            if not len(results) % _VALUES_BETWEEN_CHECKS:
                check_parsing_budget()
    except BadValue as error:
        error.index = len(results)
        raise
    return results


def sound_values(feature: Feature, values: Sequence[Any]) -> Sequence[Any]:
    """With None in place of each value that the feature cannot read."""
    try:
        feature.parse(values)
        return values
    except BadValue:
        half = len(values) // 2
        return (
            [*sound_values(feature, values[:half]), *sound_values(feature, values[half:])] if half else [None]
        )
