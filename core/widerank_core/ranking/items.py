"""Stage: the items. All that depends on a candidate alone comes from the cache, or else is computed.

`resolve` gives the uncached candidates their values. `complete` runs the item graph on them, once the
encoding stage has looked those values up.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from widerank_core.budget import check_parsing_budget
from widerank_core.column import Array, Column, Table, row_count, slice_rows
from widerank_core.errors import BadRequest
from widerank_core.features.crosses import keys_for_crosses, split_by_cross_terms
from widerank_core.features.vocabulary import KeyIndex
from widerank_core.hashing import scramble
from widerank_core.limits import MAX_BODY_BYTES, MAX_CATALOG_VALUES, MAX_REQUEST_VALUES
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.model.parallel import ParallelRunner
from widerank_core.ranking.candidates import Candidates
from widerank_core.ranking.inline import Inline
from widerank_core.ranking.item_cache import ItemCache
from widerank_core.ranking.item_outputs import ItemOutputs, pack_keys
from widerank_core.ranking.names import Declared, check_ignorable
from widerank_core.ranking.number_shares import NumberShares, separable_numbers
from widerank_core.sources.resolver import Resolver

_FILL_ROWS = 512
_SAMPLED = 8
_MOST_EXCHANGED = 4  # With more numbers than this, computing the whole item is as quick.


@dataclass(slots=True)
class _Uncached:
    rows: Array
    tags: Array | None  # None keeps them out of the cache.
    table: Table
    is_unknown: Array
    will_return: Array
    upserted: list[int] = field(default_factory=list)  # The places of those that only a change describes.
    # If only numbers are exchanged: the same candidates without them, and the numbers that those have.
    base: "PendingItems | None" = None
    base_numbers: Table = field(default_factory=dict)


@dataclass(slots=True)
class PendingItems:
    """Candidates that wait for their vocabulary look-up, which they share with the context."""

    cached: list[Array] | None
    uncached: _Uncached | None = None
    is_explained: bool = False

    @property
    def to_compute(self) -> Table:
        if not self.uncached:
            return {}
        return self.uncached.base.to_compute if self.uncached.base else self.uncached.table

    @property
    def misses(self) -> int:
        return len(self.uncached.rows) if self.uncached else 0


def _uncached(rows: Array, tags: Array | None, resolver: Resolver, names: Iterable[str]) -> _Uncached:
    tags = None if tags is None else tags.take(rows)
    return _Uncached(rows, tags, resolver.features(names), resolver.is_unknown(), resolver.is_catalog_only())


def _too_many_stored(what: str, limit: str) -> BadRequest:
    return BadRequest("candidates", f"their {what} hold more than the limit of {limit}; send fewer", "limit")


class Items:
    def __init__(
        self, loaded: LoadedVersion, catalog: Table, runner: ParallelRunner, cache_bytes: int
    ) -> None:
        self._loaded = loaded
        self._spec = loaded.spec
        self._model = loaded.model
        self._runner = runner
        self._catalog = catalog
        self._index = KeyIndex(catalog[str(self._spec.item_id)].values if catalog else np.empty(0, np.uint64))
        lengths = (column.lengths for column in catalog.values() if column.offsets is not None)
        self._row_values = sum(lengths, np.zeros(row_count(catalog), np.int64))
        self._longest_row = int(self._row_values.max(initial=0))
        self._has_clock = self._spec.clock_feature in self._spec.item
        self.counters = [d for d in loaded.live_features if d.name in self._spec.item]
        blank = self._outputs_for({name: feature.missing(1) for name, feature in self._spec.item.items()})
        self._cache = ItemCache(blank.arrays(), cache_bytes)
        self._separable = separable_numbers(loaded)
        self._shares: dict[str, NumberShares] = {}

    def resolve(
        self, candidates: Candidates, declared: Declared, now: float, is_explained: bool
    ) -> PendingItems:
        self._check_stored_values(candidates)
        tags = self._cache_tags(candidates, now, is_explained)
        cached, rows = (None, np.arange(len(candidates.keys))) if tags is None else self._cache.get(tags)
        if not len(rows):
            return PendingItems(cached)
        keys = candidates.keys.take(rows)
        inline = Inline.of(
            self._spec.item, candidates, rows, partial(check_ignorable, self._spec, declared, "item")
        )
        numbers = inline.values.keys() & self._separable
        rest = inline.only(inline.values.keys() - numbers)
        if 0 < len(numbers) <= _MOST_EXCHANGED and not is_explained and self._has_met(keys, rest):
            resolver = self._resolver(keys, inline.only(numbers), now)
            uncached = _uncached(rows, tags, resolver, numbers)
            uncached.base = self._base(keys, rest, now)
            uncached.base_numbers = replace(resolver, inline={}).features(numbers)
        else:
            uncached = _uncached(rows, tags, self._resolver(keys, inline, now), self._spec.item)
        for place, row in enumerate(rows.tolist() if candidates.changed else ()):
            if row in candidates.changed and not candidates.sends_features(row):
                uncached.upserted.append(place)
                uncached.will_return[place] = True
        return PendingItems(cached, uncached, is_explained)

    def _cache_tags(self, candidates: Candidates, now: float, is_explained: bool) -> Array | None:
        """None to go past the cache: it has only the sum of the wide terms, and no tags for columns."""
        if is_explained or candidates.columns:
            return None
        if self._has_clock:  # Then no item stays the same for over a second.
            return candidates.tags ^ scramble(np.array([now], np.uint64))
        return candidates.tags

    def _has_met(self, keys: Array, rest: Inline) -> bool:
        """Whether these candidates have come before with other numbers. A few of them tell."""
        if not rest.values:
            return True
        few = np.arange(0, len(keys), len(keys) // _SAMPLED + 1)
        return rest.is_uniform and self._cache.has_met_any(keys.take(few) ^ rest.take(few).hashes())

    def _check_stored_values(self, candidates: Candidates) -> None:
        """A short list of ids can stand for a great many values."""
        changes = candidates.changed.values()
        if changes and sum(len(change.features) for change in changes) > MAX_BODY_BYTES:
            raise _too_many_stored("changes", f"{MAX_BODY_BYTES:,} bytes")
        if changes and sum(change.values for change in changes) > MAX_REQUEST_VALUES:
            raise _too_many_stored("changes", f"{MAX_REQUEST_VALUES:,} values")
        if self._longest_row * len(candidates.keys) > MAX_CATALOG_VALUES:
            places = self._index.find(candidates.keys)
            if self._row_values[places[places >= 0]].sum() > MAX_CATALOG_VALUES:
                raise _too_many_stored("lists in the catalog", f"{MAX_CATALOG_VALUES:,} values")

    def _base(self, keys: Array, inline: Inline, now: float) -> PendingItems:
        tags = keys ^ inline.hashes()
        cached, rows = self._cache.get(tags)
        if not len(rows):
            return PendingItems(cached)
        resolver = self._resolver(keys.take(rows), inline.take(rows), now)
        return PendingItems(cached, _uncached(rows, tags, resolver, self._spec.item))

    def _resolver(self, keys: Array, inline: Inline, now: float) -> Resolver:
        resolver = Resolver(self._spec, Column(keys), inline.parse(), self._catalog, self._index.find(keys))
        if self._has_clock:
            resolver.request_times = Column(np.full(len(keys), now))
        check_parsing_budget()
        return resolver

    def complete(self, pending: PendingItems, indices: Array) -> ItemOutputs:
        """`indices` answers the encoder's query for `pending.to_compute`."""
        uncached = pending.uncached
        if not uncached:
            return ItemOutputs.of_arrays(pending.cached or ())
        if uncached.base:
            outputs = self.complete(uncached.base, indices)
            outputs.is_unknown = outputs.is_unknown & uncached.is_unknown
            for name, old in uncached.base_numbers.items():
                if name not in self._shares:
                    self._shares[name] = NumberShares(self._loaded, name, self._outputs_for)
                self._shares[name].exchange(outputs, old.values, uncached.table[name].values)
        else:
            outputs = self._compute(uncached.table, len(uncached.rows), indices, pending.is_explained)
            outputs.is_unknown = uncached.is_unknown
        outputs.is_unknown[uncached.upserted] = False
        if uncached.tags is not None:
            self._cache.put(uncached.tags, outputs.arrays(), uncached.will_return)
        if not pending.cached:
            return outputs
        for array, part in zip(pending.cached, outputs.arrays(), strict=True):
            array[uncached.rows] = part
        return ItemOutputs.of_arrays(pending.cached)

    def _compute(self, items: Table, count: int, indices: Array, is_explained: bool = False) -> ItemOutputs:
        encoder = self._model.encoders["item"]
        encoded = encoder.encode(items, count, indices)
        outputs = self._model.side("item", encoded, self._runner, self._loaded.item_cost)
        half = outputs["item_half"]
        wide = outputs["item_wide"]
        if not is_explained:
            wide = np.einsum("ij->i", wide, dtype=np.float64).astype(np.float32)[:, None]
        keys = keys_for_crosses(self._model.paired["item"], items).values()
        counters = np.empty((count, len(self.counters), 2), np.float32)
        for place, definition in enumerate(self.counters):
            counters[:, place] = items[definition.name].values
        return ItemOutputs(
            half, wide, encoder.coverage(encoded), np.zeros(count, bool), counters, list(map(pack_keys, keys))
        )

    def _outputs_for(self, items: Table) -> ItemOutputs:
        indices = self._model.vocabularies.lookup(self._model.encoders["item"].query(items))
        return self._compute(items, row_count(items) or 1, indices)

    def fill_cache(self, start: int) -> int | None:
        """Cache a few catalog items from `start` on. Returns where to go on, or None when that is all.

        A catalog that does not fit in the cache is left to be cached on demand.
        """
        spec = self._spec
        total = row_count(self._catalog)
        if not start < total <= self._cache.capacity:
            return None
        items = slice_rows(self._catalog, start, min(start + _FILL_ROWS, total))
        items |= {name: f.missing(row_count(items)) for name, f in spec.item.items() if name not in items}
        piece = next(split_by_cross_terms(items, self._loaded.list_crosses["item"], _FILL_ROWS))
        tags = piece[str(spec.item_id)].values
        self._cache.put(tags, self._outputs_for(piece).arrays(), np.ones(len(tags), bool))
        return start + len(tags)
