"""`categories`: a list of ids or codes. The deep part averages their embeddings; the wide part sums them."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any, ClassVar

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue
from widerank_core.features.feature import Cells, each
from widerank_core.features.field import Spellings
from widerank_core.features.kinds.category import Category, category, category_keys, most_common
from widerank_core.features.printed_lists import PRINTED_ENDS, printed_items
from widerank_core.hashing import MISSING_KEY
from widerank_core.limits import MAX_LIST_VALUES
from widerank_core.sections import Name

_EXAMPLE_VALUES = 3
_MISSING_KEY = int(MISSING_KEY)


class Categories(Category):
    """Missing items are left out of a list, and an empty list holds just the missing key."""

    type: str = "categories"
    separator: Name = "|"

    json_schema = {
        "type": ["array", "string", "number", "boolean", "null"],
        "items": Category.json_schema,
        "maxItems": MAX_LIST_VALUES,
        "examples": [["a7", 42], ["b"]],
    }
    python_type: ClassVar[Any] = list[str]
    parsing_keys: ClassVar[tuple[str, ...]] = ("separator",)
    is_id = False
    is_list = True

    def parse(self, values: Sequence[Any]) -> Column:
        if len(values) == 1:  # As in a request's context.
            return _one_list(self.items(values[0]))
        items, lengths = self._all_items(values)
        return as_lists(lambda: category_keys(items), lengths)

    def _all_items(self, values: Sequence[Any]) -> tuple[list[Any], Array]:
        """`items` of each value, end to end, and how many each has. The usual forms are read at once."""
        types = set(map(type, values))
        if str in types and types <= {str, type(None)} and len(self.separator) == 1:
            texts = [value or "" for value in values]
            joined = self.separator.join(texts)
            lengths = np.fromiter(map(str.count, texts, repeat(self.separator)), np.int64, len(texts)) + 1
            if lengths.max() <= MAX_LIST_VALUES and not any(end in joined for end in PRINTED_ENDS):
                return joined.split(self.separator), lengths
        is_plain = types == {list} and max(map(len, values)) <= MAX_LIST_VALUES
        lists = values if is_plain else each(self.items, values)
        return list(chain.from_iterable(lists)), np.fromiter(map(len, lists), np.int64, len(lists))

    def parse_cells(self, cells: Cells) -> Column:
        if not (flattened := cells.flattened()):
            return cells.apply(self.parse)
        items, lengths = flattened
        if lengths.max(initial=0) > MAX_LIST_VALUES:
            raise too_long(int(lengths.argmax()))
        return as_lists(lambda: Category().parse_cells(items).values, lengths)

    def items(self, value: object) -> Sequence[Any]:
        """The raw items of one value: a real list, separated text, or a printed list."""
        items: Sequence[Any]
        if isinstance(value, list | tuple):
            items = value
        elif isinstance(value, np.ndarray):
            items = list(value)
        elif not isinstance(value, str):
            items = (value,)
        elif (printed := printed_items(value, self.separator)) is not None:
            items = printed
        else:
            items = value.split(self.separator, MAX_LIST_VALUES)
        if len(items) > MAX_LIST_VALUES:
            raise too_long(0)
        return items

    def canonical(self, values: Sequence[Any]) -> Sequence[Any]:
        return each(lambda value: list(filter(None, map(category, self.items(value)))), values)

    def to_raw(self, column: Column, spellings: Spellings) -> Any:
        return [spellings[key] for key in column.values.tolist() if key in spellings] or None

    def typical(self, column: Column, spellings: Spellings, rank: int) -> Any:
        return self.to_raw(typical_list(column, spellings, rank), spellings)

    def spellings(self, values: Sequence[Any]) -> Spellings:
        return super().spellings([item for value in values for item in self.items(value)])

    @property
    def separators(self) -> tuple[str, ...]:
        return (self.separator,)


def _one_list(items: Sequence[Any]) -> Column:
    try:
        keys = category_keys(items)
    except BadValue as error:
        error.index = 0
        raise
    if len(keys) and _MISSING_KEY not in keys.tolist():
        return Column(keys, np.array([0, len(keys)]))
    return as_lists(lambda: keys, np.array([len(keys)]))


def typical_list(column: Column, spellings: Spellings, rank: int) -> Column:
    keys = np.roll(np.array(most_common(column, spellings), np.uint64), -rank)
    return Column(keys[: min(int(np.median(column.lengths)), _EXAMPLE_VALUES)])


def as_lists(item_keys: Callable[[], Array], lengths: Array, weights: Array | None = None) -> Column:
    """From all the lists' items end to end. A bad item is reported at its list's index."""
    try:
        keys = Column.of_lists(item_keys(), lengths, weights)
    except BadValue as error:
        error.index = int(lengths.cumsum().searchsorted(error.index, side="right"))
        raise
    kept = keys.values != MISSING_KEY
    if np.count_nonzero(kept) == len(kept) and np.count_nonzero(lengths) == len(lengths):
        return keys
    keys = keys.keep_values(kept)
    gaps = keys.starts[keys.lengths == 0]
    weights = None if keys.weights is None else np.insert(keys.weights, gaps, 1)
    return Column.of_lists(np.insert(keys.values, gaps, MISSING_KEY), np.maximum(keys.lengths, 1), weights)


def too_long(index: int) -> BadValue:
    return BadValue(f"the list is longer than the limit of {MAX_LIST_VALUES:,} values", index)
