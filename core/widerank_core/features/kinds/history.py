"""`history`: the items that a user last clicked, or one feature of theirs. To the model it is a list."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pydantic

from widerank_core.column import Array, Column
from widerank_core.features.feature import Cells, each
from widerank_core.features.field import Spellings
from widerank_core.features.kinds.categories import Categories, as_lists
from widerank_core.features.kinds.category import category_keys
from widerank_core.hashing import MISSING_KEY
from widerank_core.sections import Name

_WRITTEN_KEY = re.compile("#[0-9a-f]{16}")


class History(Categories):
    type: str = "history"
    last: int = pydantic.Field(20, ge=1, le=1000)
    of: Name | None = None
    event: Name | None = None

    fixed_keys = ("hash_buckets", "of", "event")
    is_live = True

    def parse(self, values: Sequence[Any]) -> Column:
        lists = each(self.items, values)
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        return as_lists(lambda: _keys(list(chain.from_iterable(lists))), lengths)

    def parse_cells(self, cells: Cells) -> Column:
        if not (flattened := cells.flattened()):
            return cells.apply(self.parse)
        return as_lists(lambda: flattened[0].apply(lambda items: Column(_keys(items))).values, flattened[1])

    def canonical(self, values: Sequence[Any]) -> Sequence[Any]:
        """None stays None: it was not served, and so is replayed."""
        return [
            None if value is None else items
            for value, items in zip(values, super().canonical(values), strict=True)
        ]

    def spellings(self, values: Sequence[Any]) -> Spellings:
        return {}

    @property
    def parser_id(self) -> str:
        return f"{self.type} {self.separator} {self.last} {self.of} {self.event}"


def written_keys(keys: Array) -> list[str]:
    """The state holds only hashes, so that is how a log and `dataset` write a history's values."""
    return [f"#{key:016x}" for key in keys[keys != MISSING_KEY].tolist()]


def _keys(items: Sequence[Any]) -> Array:
    keys = category_keys(items)
    for place, item in enumerate(items):
        if isinstance(item, str) and _WRITTEN_KEY.fullmatch(item):
            keys[place] = int(item[1:], 16)
    return keys
