"""Which columns are the time, the position and the weight, and each feature's side."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadValue
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.number import Number
from widerank_core.features.kinds.time import Time
from widerank_core.io.cells import ArrowCells
from widerank_core.sections import Side
from widerank_training.dataset.checks.dependence import Key
from widerank_training.metrics import auc
from widerank_training.schema import hints
from widerank_training.schema.sample import Sample

_MOST_POSITIONS = 1000
_LARGEST_SHARE_OF_A_TIME = 0.6


@dataclass(frozen=True)
class Keys:
    """The ids that other columns may follow from."""

    request: Key | None = None
    user: Key | None = None
    item: Key | None = None

    def deciding(self, column: Column) -> Key | None:
        return next(
            (key for key in (self.item, self.user, self.request) if key and key.decides(column)), None
        )


def companions(
    names: Iterable[str], keys: Keys, sample: Sample, clicks: Array
) -> dict[str, Literal["position", "weight"]]:
    """Those of these columns that describe the showing, and not the user or the item."""
    found: dict[str, Literal["position", "weight"]] = {}
    for name in names:
        with suppress(BadValue):
            numbers = Number().parse_cells(ArrowCells(sample.cells[name], sample.files[0].decimal))
            if _is_position(name, numbers.values[np.lexsort((sample.rows, sample.file_numbers))], keys):
                found[name] = "position"
            elif _is_weight(name, numbers.values, clicks) and not replace(keys, request=None).deciding(
                numbers
            ):
                found[name] = "weight"
    return found


def _is_position(name: str, numbers: Array, keys: Keys) -> bool:
    """`numbers` are in the file's order. Without a telling name, they must count a request's rows."""
    numbers = numbers[~np.isnan(numbers)]
    if not (len(numbers) and numbers.min() in (0, 1) and set(numbers) <= set(range(_MOST_POSITIONS))):
        return False
    words = set(hints.words_of(name))
    is_named = bool(words & {"position", "pos", "rank", "slot"}) and words <= hints.POSITION
    counts_rows = keys.request and numbers.max() > 1 and (np.diff(numbers) == 1).mean() > 0.6
    return is_named or bool(counts_rows and not hints.names_an_id(name))


def _is_weight(name: str, numbers: Array, clicks: Array) -> bool:
    """A parcel has a `weight` too. A row's is far larger for one class, through counting or sampling."""
    if not (hints.names_a_weight(name) and (numbers >= 0).all()):
        return False
    separation = auc(clicks, numbers)
    return hints.names_a_row_weight(name) or (separation is not None and abs(separation - 0.5) > 0.3)


def time_of_rows(times: Table, keys: Keys, is_needed: bool) -> str | None:
    """The first that is the row's own, unlike a user's sign-up time, and that can set the latest rows apart.

    Where most rows share one time it cannot, and it is only taken if it `is_needed`.
    """
    for name, column in times.items():
        largest_share = np.unique(column.values, return_counts=True)[1].max() / len(column)
        is_spread = largest_share <= _LARGEST_SHARE_OF_A_TIME or (is_needed and largest_share < 1)
        if is_spread and not replace(keys, request=None).deciding(column):
            return name
    return None


def side_of(name: str, feature: Feature, column: Column, keys: Keys) -> tuple[Side, bool]:
    """The side, and whether only requests can supply it."""
    if key := keys.deciding(column):
        return "item" if key is keys.item else "context", False
    if isinstance(feature, Time):
        return "context", False
    if isinstance(feature, Number) and hints.suggests(name, hints.OF_A_PAIR):
        return "item", bool(keys.item)
    if keys.request and keys.request.recurs:  # It differs between a request's items.
        return "item", bool(keys.item) and not hints.suggests(name, hints.OF_AN_ITEM)
    if hints.suggests(name, hints.OF_A_REQUEST):
        return "context", False
    if hints.suggests(name, hints.OF_AN_ITEM):
        return "item", False
    # Where nothing is known about items, the item side is the safe one: each candidate can send any value.
    return "context" if keys.item else "item", False
