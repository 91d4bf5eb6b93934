"""What each live feature keeps of a row, and under which keys. This is their one definition."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.features.crosses import combinations, cross_keys
from widerank_core.features.kinds.counter import Counter
from widerank_core.features.kinds.history import History
from widerank_core.hashing import GOLDEN, MISSING_KEY
from widerank_core.live.entries import as_entries, pack_counts
from widerank_core.spec.schema import Spec


@dataclass(frozen=True)
class Outcomes:
    """What became of some rows. In the service an amount can be -1, which takes an impression back."""

    features: Table  # The `sources` of the live features.
    times: Array
    impressions: Array
    events: dict[str, Array]
    # What counters take, where it differs. An event moves a rate only once the impressions are known.
    counted_events: dict[str, Array] | None = None


@dataclass(frozen=True, eq=False)
class Definition:
    spec: Spec
    name: str
    feature: History | Counter

    @property
    def event(self) -> str:
        return self.feature.event or self.spec.label_event

    @cached_property
    def by(self) -> tuple[str, ...]:
        return self.feature.by if isinstance(self.feature, Counter) else (str(self.spec.user_id),)

    @cached_property
    def is_users(self) -> bool:
        """Whether each entry belongs to a user."""
        return self.spec.user_id in self.by

    @property
    def sources(self) -> tuple[str, ...]:
        """The features that it is made from. A history's values come last."""
        return (
            self.by
            if isinstance(self.feature, Counter)
            else (*self.by, str(self.feature.of or self.spec.item_id))
        )

    def keys(self, salted: Table) -> Column:
        """From the cross keys of the features that it counts by. A list gives a row several."""
        terms = combinations([salted[name] for name in self.by])
        return terms.with_values(terms.values * GOLDEN)

    def keys_of(self, features: Table) -> Column:
        return self.keys({name: cross_keys(name, features[name]) for name in self.by})

    def owners(self, features: Table, keys: Column) -> Array:
        return features[str(self.spec.user_id)].values.repeat(keys.lengths) if self.is_users else keys.values

    def updates(self, outcomes: Outcomes) -> Array:
        """As entries, in the order of the rows. A row without a user adds nothing to a user's state."""
        keys = self.keys_of(outcomes.features)
        owners = self.owners(outcomes.features, keys)
        if isinstance(self.feature, History):
            added = outcomes.features[self.sources[-1]]
            rows = added.owners
            owners = owners[rows]
            terms = keys.values[rows]
            values = added.values
            counts = (outcomes.events[self.event][rows] > 0) & (values != MISSING_KEY)
        else:
            amounts = (outcomes.counted_events or outcomes.events)[self.event]
            rows = keys.owners
            pairs = np.stack([outcomes.impressions, amounts], axis=1)[rows]
            terms = keys.values
            values = pack_counts(pairs)
            counts = pairs.any(axis=1)
        return as_entries(owners, terms, outcomes.times[rows], values).compress(
            counts & (owners != MISSING_KEY), axis=1
        )

    @cached_property
    def half_life(self) -> float | None:
        return self.feature.half_life if isinstance(self.feature, Counter) else None

    def decayed(self, counts: Array, ages: Array) -> Array:
        """[n, 2] counts after so many seconds."""
        return counts * self._decay(ages)[:, None] if self.half_life else counts

    def _decay(self, ages: Array) -> Array:
        assert self.half_life
        shares: Array = np.exp2(np.maximum(ages, 0) / -self.half_life)
        return shares

    def kept_share(self, ages: Array) -> Array:
        """What is left of an entry after so many seconds without an update."""
        is_kept: Array = ages <= self.spec.live.expiry
        return self._decay(ages) * is_kept if self.half_life else is_kept

    def kept(self, counts: Array, ages: Array) -> Array:
        """The same of [n, 2] counts."""
        if not self.half_life and ages.max(initial=0) <= self.spec.live.expiry:
            return counts
        left: Array = counts * self.kept_share(ages)[:, None]
        return left

    def counts(self, keys: Column, totals: Array) -> Column:
        """A counter's value in each row, from those of its keys."""
        sums = totals if keys.offsets is None else np.add.reduceat(totals, keys.starts)
        sums = np.maximum(sums.astype(np.float32, copy=False), 0)
        sums[:, 1] = np.minimum(sums[:, 1], sums[:, 0])
        return Column(sums)


def definitions(spec: Spec) -> list[Definition]:
    return [Definition(spec, name, feature) for name, feature in sorted(spec.live_features.items())]


def source_features(spec: Spec) -> list[str]:
    return sorted({name for definition in definitions(spec) for name in definition.sources})
