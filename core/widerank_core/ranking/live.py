"""Filling in a request's live features. Values that it sent itself win."""

from collections.abc import Container, Sequence

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.live.definitions import Definition
from widerank_core.live.reading import Reading


def of_context(
    live_features: Sequence[Definition], reading: Reading, context: Table, sent: Container[str]
) -> Table:
    return {
        d.name: reading.history(d) if d.feature.is_list else reading.counter(d, d.keys_of(context))
        for d in live_features
        if d.name in d.spec.context and d.name not in sent
    }


def of_items(counters: Sequence[Definition], reading: Reading, cross_keys: Table, sent: Array) -> Table:
    """`sent` is [candidates, counters, 2], with NaN where a candidate has no value of its own."""
    values = (reading.counter(d, d.keys(cross_keys)).values for d in counters)
    return {
        d.name: Column(np.where(np.isnan(sent[:, place]), counts, sent[:, place]))
        for place, (d, counts) in enumerate(zip(counters, values, strict=True))
    }
