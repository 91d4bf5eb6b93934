"""Stage: the live features. The user's state is read once, for the context and then for the items."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.hashing import MISSING_KEY
from widerank_core.live.definitions import Definition
from widerank_core.live.reading import Reading, StateSource
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.ranking.context import Context
from widerank_core.ranking.encoding import Inputs
from widerank_core.sources.resolver import Sources, Supplied, first_supplied, merged


@dataclass(slots=True)
class LiveValues:
    """Those that were used. The log and explanations need them."""

    reading: Reading | None = None
    of_context: Table = field(default_factory=dict)  # One row. Without those that the request sent itself.
    of_items: Table = field(default_factory=dict)  # A row for each candidate.

    @property
    def is_degraded(self) -> bool:
        return bool(self.reading and self.reading.is_degraded)


def add_to_context(loaded: LoadedVersion, state: StateSource, context: Context, now: float) -> LiveValues:
    if not loaded.live_features:
        return LiveValues()
    row = context.row
    reading = state.read(np.uint64(row.singles.get(str(loaded.spec.user_id), MISSING_KEY)), now)
    found = {
        d.name: reading.history(d) if d.feature.is_list else reading.counter(d, d.keys_of(row.table(d.by)))
        for d in loaded.live_features
        if d.name in loaded.spec.context
    }
    row.columns = merged(Sources(sent=row.columns, live=found))
    return LiveValues(
        reading, {name: column for name, column in found.items() if row.columns[name] is column}
    )


def add_to_items(live: LiveValues, counters: Sequence[Definition], inputs: Inputs) -> None:
    if not (live.reading and counters):
        return
    keys = inputs.context_keys | inputs.item_keys
    sent = inputs.items.counters
    is_any_sent = not np.isnan(sent).all()
    for place, definition in enumerate(counters):
        counts = live.reading.counter(definition, definition.keys(keys))
        if is_any_sent:
            sources = Sources(sent=_sent(sent[:, place]), live=Supplied(counts))
            counts = first_supplied(sources, len(sent), partial(definition.feature.missing, 1))
        live.of_items[definition.name] = counts


def _sent(counts: Array) -> Supplied:
    """From [candidates, 2], with NaN where a candidate has no value of its own."""
    (rows,) = (~np.isnan(counts[:, 0])).nonzero()
    return Supplied(Column(counts[rows]), rows)
