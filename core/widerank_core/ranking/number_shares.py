"""Overriding a number, such as a price, without computing the item again.

A new price never repeats, so no cache entry fits it. But the first layer and the wide part are sums over the
features, and a number has a few hundred buckets. So the old bucket's share is exchanged for the new one's.
"""

from collections.abc import Callable

from widerank_core.column import Array, Column, Table
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.ranking.item_outputs import ItemOutputs


def separable_numbers(loaded: LoadedVersion) -> set[str]:
    """The item's numbers that are combined with no other feature of the item. Int8 halves do not add up."""
    spec = loaded.spec
    layout = loaded.model.encoders["item"].layout
    if spec.export.precision != "float32" or spec.clock_feature in spec.item:
        return set()
    combinations = [*layout.crossed, *(statistic.features for statistic in layout.target_statistics)]
    combined = {name for names in combinations if len(names) > 1 for name in names}
    return {name for name, feature in spec.item.items() if feature.type == "number"} - combined


class NumberShares:
    """The outputs of an otherwise blank item, for each of one number's buckets."""

    def __init__(self, loaded: LoadedVersion, name: str, outputs_for: Callable[[Table], ItemOutputs]) -> None:
        model = loaded.model
        self._steps = model.encoders["item"].steps[name]
        values = Column(self._steps.values)
        blank = {other: feature.missing(len(values)) for other, feature in loaded.spec.item.items()}
        self._outputs = outputs_for(blank | {name: values})
        self._coverage_column = model.encoders["item"].features.index(name)
        self._key_places = [n for n, field in enumerate(model.paired["item"]) if field.feature == name]

    def exchange(self, items: ItemOutputs, old: Array, new: Array) -> None:
        shares = self._outputs
        before, after = self._steps.places(old), self._steps.places(new)
        for total, share in ((items.half, shares.half), (items.wide, shares.wide)):
            change = share.take(after, axis=0)
            change -= share.take(before, axis=0)
            total += change
        items.coverage[:, self._coverage_column] = shares.coverage[:, self._coverage_column].take(after)
        for place in self._key_places:
            items.packed_keys[place][:] = shares.packed_keys[place].take(after)
