"""Which columns hold the ids of the request, the user and the item."""

from collections.abc import Iterable

import numpy as np

from widerank_core.column import Table
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.number import Number
from widerank_core.features.kinds.time import Time
from widerank_training.dataset.checks.dependence import Key
from widerank_training.schema import hints
from widerank_training.schema.sample import Sample

_FEWEST_REQUESTS = 20
_MOSTLY_EMPTY, _MOSTLY_FILLED = 0.5, 0.1  # As shares of rows without a value.


def named_id(things: frozenset[str], features: dict[str, Feature], columns: Table) -> str | None:
    names = [n for n, f in features.items() if f.is_id and hints.names_the_id_of(n, things)]
    return max(names, key=lambda name: len(np.unique(columns[name].values)), default=None)


def request_id(sample: Sample, features: dict[str, Feature], columns: Table, user: str | None) -> str | None:
    """By its name, or else as the column whose rows share a moment and a user, and differ in something."""
    for name in filter(hints.names_a_request, sample.cells):
        ids = sample.ids(name)
        is_plain = hints.words_of(name)[0] == "request"  # Another, such as `impression_id`, may be a row's.
        if ids is not None and len(np.unique(ids.values)) > 1 and (is_plain or Key(ids).recurs):
            return name
    times = [columns[name] for name, f in features.items() if isinstance(f, Time)]
    moments = max(times, key=lambda column: len(np.unique(column.values)), default=None)
    if moments is None:
        return None
    sizes = {}
    for name, key in _keys(sample, features, columns).items():
        is_shared = _FEWEST_REQUESTS <= len(key.distinct_rows) <= len(moments) / 2
        if is_shared and name != user and key.decides(moments) and (not user or key.decides(columns[user])):
            sizes[name] = hints.names_an_id(name), len(key.distinct_rows)
    # An item has one time too, its release. Without a user, only a moment that is the id's own can tell.
    found = (name for name in sizes if user or not hints.names_the_id_of(name, hints.ITEM))
    return max(found, key=sizes.__getitem__, default=None)


def item_id_by_request(
    sample: Sample, features: dict[str, Feature], columns: Table, request: Key
) -> str | None:
    """It differs within a request and recurs in others. Of such columns, most others follow from it."""
    merits = {}
    for name, key in _keys(sample, features, columns).items():
        is_named_otherwise = hints.suggests(name, hints.QUANTITY) and not hints.names_an_id(name)
        if key.recurs and request.agreement(columns[name]) <= 0.01 and not is_named_otherwise:
            followers = sum(map(key.decides, (columns[other] for other in features)))
            merits[name] = followers, len(key.distinct_rows), hints.names_an_id(name)
    return max(merits, key=merits.__getitem__, default=None)


def _keys(sample: Sample, features: dict[str, Feature], columns: Table) -> dict[str, Key]:
    """Of the columns that can be ids. Whole numbers may have been taken for quantities."""
    names = (
        name
        for name, feature in features.items()
        if feature.is_id or (isinstance(feature, Number) and not (columns[name].values % 1 > 0).any())
    )
    return {name: Key(ids) for name in names if (ids := sample.ids(name)) is not None}


def advice_on_user(
    user: str, others: Iterable[str], features: dict[str, Feature], columns: Table
) -> str | None:
    """Where most rows lack the user's id, and have another one, such as a cookie's."""

    def empty_share(name: str) -> float:
        return float(features[name].is_missing(columns[name]).mean())

    filled = [
        name
        for name in others
        if features[name].is_id and hints.names_an_id(name) and empty_share(name) <= _MOSTLY_FILLED
    ]
    if empty_share(user) <= _MOSTLY_EMPTY or not filled:
        return None
    best = max(filled, key=lambda name: len(np.unique(columns[name].values)))
    return (
        f"{user} names no user in {empty_share(user):.0%} of the rows, which then have no history and take "
        f"no part in experiments. If {best} names the visitor, pass --set user_id={best}"
    )
