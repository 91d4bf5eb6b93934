"""Rows as requests bring them and logs seldom do: with a new user or item, or with values left out."""

import numpy as np

from widerank_core.column import Array, Column, Table, row_count
from widerank_core.features.feature import Feature
from widerank_core.live.definitions import definitions
from widerank_core.sections import SIDES, Side
from widerank_core.spec.schema import Spec

UNSEEN = "never seen in training"
_SHARE_OF_LESSONS = 0.25  # For each side.


class Newcomers:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        user = spec.user_id or (spec.group if spec.group in spec.context else None)
        # Each case is the values that it sets, as one row.
        self._by_side: dict[Side, dict[str, Table]] = {
            "context": {
                "a new user": self._new(spec.context, user),
                "a new user with no profile": self._blank(spec.context) | self._new(spec.context, user),
                "an empty context": self._blank(spec.context),
            },
            "item": {
                "a new item": self._new(spec.item, spec.item_id),
                "an item outside the catalog": self._blank(spec.item) | self._new(spec.item, spec.item_id),
            },
        }

    def _blank(self, features: dict[str, Feature]) -> Table:
        """The service fills in the time, and live features count nothing for missing values."""
        names = features.keys() - self._spec.live_features.keys() - {self._spec.clock_feature}
        return {name: features[name].missing(1) for name in names} | self._without_past(names)

    def _new(self, features: dict[str, Feature], id_name: str | None) -> Table:
        """Where the spec names no id, all of the side's categories are new."""
        names = {id_name} if id_name else {name for name, feature in features.items() if feature.is_id}
        return {name: features[name].parse([UNSEEN]) for name in names} | self._without_past(names)

    def _without_past(self, names: set[str]) -> Table:
        return {d.name: d.feature.missing(1) for d in definitions(self._spec) if not names.isdisjoint(d.by)}

    def cases(self, rows: Table) -> dict[str, Table]:
        """These rows in each case, by its name."""
        everywhere = np.ones(row_count(rows), bool)
        return {
            name: _with_values(rows, values, everywhere)
            for cases in self._by_side.values()
            for name, values in cases.items()
        }

    def mixed_into(self, rows: Table, random: np.random.Generator) -> Table:
        """Some rows become each case, and as many lose about half of a side's values."""
        count = row_count(rows)
        for side in SIDES:
            cases = list(self._by_side[side].values())
            drawn = (random.random(count) * (len(cases) + 1) / _SHARE_OF_LESSONS).astype(int)
            for number, values in enumerate(cases):
                rows = _with_values(rows, values, drawn == number)
            for name, feature in getattr(self._spec, side).items():
                is_lost = (drawn == len(cases)) & (random.random(count) < 0.5)
                rows = _with_values(rows, {name: feature.missing(1)}, is_lost)
        return rows


def _with_values(rows: Table, values: Table, chosen: Array) -> Table:
    places = np.where(chosen, len(chosen), np.arange(len(chosen)))
    return rows | {name: Column.concat([rows[name], value]).take(places) for name, value in values.items()}
