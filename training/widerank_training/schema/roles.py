"""Which columns are the item's id, the user, the time and the position, and each feature's side."""

from contextlib import suppress
from typing import Literal

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadValue
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.number import Number
from widerank_core.features.kinds.time import Time
from widerank_core.hashing import scramble
from widerank_core.io.cells import ArrowCells
from widerank_core.sections import Side
from widerank_training.metrics import auc
from widerank_training.schema import hints
from widerank_training.schema.sample import Sample

_MOST_POSITIONS = 1000


def id_of(things: frozenset[str], features: dict[str, Feature], columns: Table) -> str | None:
    names = [n for n, f in features.items() if f.is_id and hints.names_the_id_of(n, things)]
    return max(names, key=lambda name: len(np.unique(columns[name].values)), default=None)


def companions(
    names: list[str], features: dict[str, Feature], columns: Table, sample: Sample, clicks: Array
) -> dict[str, Literal["position", "weight"]]:
    """Those of these columns that describe the showing, and not the user or the item."""
    ids = [columns[name] for things in (hints.USER, hints.ITEM) if (name := id_of(things, features, columns))]
    found: dict[str, Literal["position", "weight"]] = {}
    for name in names:
        with suppress(BadValue):
            numbers = Number().parse_cells(ArrowCells(sample.cells[name], sample.files[0].decimal))
            if _is_position(name, numbers.values[~np.isnan(numbers.values)]):
                found[name] = "position"
            elif _is_weight(name, numbers.values, clicks) and not any(
                follows_from(key, numbers) for key in ids
            ):
                found[name] = "weight"
    return found


def _is_position(name: str, numbers: Array) -> bool:
    words = set(hints.words_of(name))
    named = bool(words & {"position", "pos", "rank", "slot"}) and words <= hints.POSITION
    return (
        named and len(numbers) > 0 and numbers.min() in (0, 1) and set(numbers) <= set(range(_MOST_POSITIONS))
    )


def _is_weight(name: str, numbers: Array, clicks: Array) -> bool:
    """A parcel has a `weight` too. A row's is far larger for one class, through counting or sampling."""
    if not (hints.names_a_weight(name) and (numbers >= 0).all()):
        return False
    separation = auc(clicks, numbers)
    return hints.names_a_row_weight(name) or (separation is not None and abs(separation - 0.5) > 0.3)


def orders_the_log(times: Column) -> bool:
    """Only times that are spread out can set the latest rows apart."""
    counts = np.unique(times.values, return_counts=True)[1]
    return bool(counts.max() <= 0.25 * len(times))


def follows_from(key: Column, column: Column) -> bool:
    """Whether rows with the same key nearly always have the same value."""
    firsts = column.values if column.values.ndim == 1 else column.values[:, 0].astype(np.float64)
    values = np.add.reduceat(scramble(np.nan_to_num(firsts).view(np.uint64)), column.starts)
    order = key.values.argsort(kind="stable")
    same_key = key.values[order[1:]] == key.values[order[:-1]]
    agree, by_chance = (values[order[1:]] == values[order[:-1]])[same_key], (values[1:] == values[:-1]).mean()
    return len(agree) >= 10 and bool(1 - agree.mean() <= 0.05 * (1 - by_chance))


def side_of(
    name: str, feature: Feature, columns: Table, item_id: str | None, user: str | None
) -> tuple[Side, bool]:
    """The side, and whether only requests can supply it."""
    if name == item_id or (item_id and follows_from(columns[item_id], columns[name])):
        return "item", False
    if name == user or isinstance(feature, Time) or (user and follows_from(columns[user], columns[name])):
        return "context", False
    if isinstance(feature, Number) and hints.suggests(name, hints.OF_A_PAIR):
        return "item", bool(item_id)
    if hints.suggests(name, hints.OF_A_REQUEST):
        return "context", False
    if hints.suggests(name, hints.OF_AN_ITEM):
        return "item", False
    # Where nothing is known about items, the item side is the safe one: each candidate can send any value.
    return "context" if item_id else "item", False
