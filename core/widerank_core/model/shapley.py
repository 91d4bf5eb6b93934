"""Attributing a whole logit to features, by sampled Shapley values (Štrumbelj and Kononenko 2014).

A reference row turns into the request's row one feature at a time, and each feature gets the change in the
logit that it makes. So the shares add up exactly, through crosses, statistics and the deep part alike. Each
order is also walked backwards, which splits an interaction of two features evenly between them.
"""

from itertools import cycle, islice

import numpy as np

from widerank_core.column import Array, Column, Table, slice_rows, take_rows, value_count
from widerank_core.features.crosses import keys_for_crosses, term_counts
from widerank_core.limits import MAX_ATTRIBUTED_VALUES
from widerank_core.model.graphs import Arrays
from widerank_core.model.onnx_model import OnnxModel
from widerank_core.sections import SIDES, Side
from widerank_core.store.bundle import Manifest, as_rows

_MOST_REFERENCES, _MOST_STEPS = 6, 1_200
_TYPICAL_PROBES = 3  # The first probes hold the log's most common values, and its most common items.
_VALUES_AT_ONCE = 500_000


class Shapley:
    def __init__(self, manifest: Manifest, model: OnnxModel) -> None:
        self._spec = manifest.spec
        self._model = model
        self.features = list(self._spec.features)
        count = int(np.clip(_MOST_STEPS // (2 * len(self.features)), 1, _MOST_REFERENCES))
        self._references = _reference_rows(manifest, count)
        orders = np.random.default_rng(0).random((count, len(self.features))).argsort(axis=1)
        self._orders = np.concatenate([orders, orders[:, ::-1]])  # [walks, steps]: the feature that changes.
        self._reference_of = np.tile(np.arange(count), 2)
        is_context = np.isin(self.features, list(self._spec.context))[self._orders]
        # [walks, steps + 1]: how many of a side's features have changed by then.
        self._changed = {
            side: np.pad(is_own.cumsum(axis=1), ((0, 0), (1, 0)))
            for side, is_own in zip(SIDES, (is_context, ~is_context), strict=True)
        }

    def attribute(self, context: Table, items: Table, count: int) -> tuple[float, Array]:
        """The references' mean logit, and [items, features]: for as many of the items as the limit allows."""
        walks, steps = self._changed["item"].shape
        layout = self._model.layout
        item_values = sum(
            (c.lengths if c.offsets is not None else c.values[0].size for c in items.values()),
            np.zeros(count),
        )
        pair_values = len(layout.statistics) + term_counts(layout.crossed, context | items, count)
        costs = walks * ((len(items) + 1) * item_values + steps * (1 + pair_values))
        spent = walks * len(context) * value_count(context) + costs.cumsum()
        count = int(spent.searchsorted(MAX_ATTRIBUTED_VALUES, side="right"))
        if not count:
            return 0.0, np.empty((0, len(self.features)))
        of_context = self._walked("context", context, 1)
        step = max(1, int(_VALUES_AT_ONCE // costs[:count].max()))
        bounds = [(start, min(start + step, count)) for start in range(0, count, step)]
        logits = np.concatenate([self._logits(of_context, slice_rows(items, a, b), b - a) for a, b in bounds])
        shares = np.take_along_axis(np.diff(logits), self._orders.argsort(axis=1)[None], axis=2)
        return float(logits[0, :, 0].mean()), shares.mean(axis=1)

    def _walked(self, side: Side, rows: Table, count: int) -> tuple[Table, Arrays]:
        """One side's part of each row, at each stage of each walk: [rows, walks, its features + 1], flat."""
        names = getattr(self._spec, side)
        references = len(self._reference_of) // 2
        own = references + np.arange(count)[:, None, None]
        stages = np.arange(len(names) + 1)
        # [walks, features]: the stage from which a feature has the row's value.
        since = np.take_along_axis(self._changed[side][:, 1:], self._orders.argsort(axis=1), axis=1)
        table = {
            name: Column.concat([self._references[name], rows[name]]).take(
                np.where(stages >= since[:, [place]], own, self._reference_of[:, None]).ravel()
            )
            for place, name in enumerate(self.features)
            if name in names
        }
        encoder = self._model.encoders[side]
        indices = self._model.vocabularies.lookup(encoder.query(table))
        outputs = self._model.side(side, encoder.encode(table, count * len(since) * len(stages), indices))
        outputs[f"{side}_wide"] = outputs[f"{side}_wide"].sum(axis=1, keepdims=True)
        counters = {name: table[name] for name in self._model.layout.counters if name in table}
        keys = keys_for_crosses(self._model.paired[side], table)
        return keys | counters, outputs

    def _logits(self, of_context: tuple[Table, Arrays], items: Table, count: int) -> Array:
        """[items, walks, steps + 1]"""
        walks = np.arange(len(self._orders))[:, None]
        keys = Table()
        outputs = Arrays()
        for side, (table, own) in zip(SIDES, (of_context, self._walked("item", items, count)), strict=True):
            row = np.arange(count)[:, None, None] * (side == "item")
            places = (
                (row * len(walks) + walks) * (len(getattr(self._spec, side)) + 1) + self._changed[side]
            ).ravel()
            keys |= take_rows(table, places)
            outputs |= {name: array.take(places, axis=0) for name, array in own.items()}
        logits = self._model.pair_logits(outputs, keys, keys)
        return logits.astype(np.float64).reshape(count, len(walks), -1)


def _reference_rows(manifest: Manifest, count: int) -> Table:
    requests = [probe.request for probe in manifest.probes[:_TYPICAL_PROBES]] or [manifest.example]
    turns = enumerate(islice(cycle(requests), count))
    return as_rows(manifest.spec, ((r, r["candidates"][n % len(r["candidates"])]) for n, r in turns))
