"""The live features that `init --live` adds."""

from collections.abc import Container

import numpy as np

from widerank_core.column import Table
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.counter import Counter
from widerank_core.features.kinds.history import History
from widerank_core.io.names import folded
from widerank_training.schema.text import Draft

_TASTES, _MOST_TASTE_VALUES = 2, 100


def lacking_for_live_features(draft: Draft) -> list[str]:
    """The spec's keys that they need, and the draft does not have."""
    return [key for key in ("time", "user_id", "item_id") if key not in draft.settings]


def add_live_features(draft: Draft, columns: Table, taken: Container[str]) -> None:
    """`taken` are the folded names of the log's columns, whose values would win over a live feature's."""
    user, item = draft.settings["user_id"], draft.settings["item_id"]
    sizes = {
        name: len(np.unique(columns[name].values))
        for name, feature in draft.features("item").items()
        if feature.is_categorical and name != item
    }
    tastes = sorted(
        (name for name in sizes if sizes[name] <= _MOST_TASTE_VALUES), key=lambda name: -sizes[name]
    )

    def add(side: dict[str, Feature], name: str, feature: Feature) -> None:
        while folded(name) in taken:
            name = f"live_{name}"
        side[name] = feature

    add(draft.context, "recent", History())
    add(draft.context, "activity", Counter(by=(user,)))
    add(draft.item, "popularity", Counter(by=(item,)))
    for name in tastes[:_TASTES]:
        add(draft.item, f"taste_{name}", Counter(by=(user, name)))
