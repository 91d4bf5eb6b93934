"""An exported model: its encoders, vocabularies and graphs.

`logits` scores the rows of a log. A request takes the `Scorer`'s path instead, which runs the same parts, but
the context only once and the items through a cache.
"""

from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.features.crosses import cross_indices, keys_for_crosses, split_by_cross_terms
from widerank_core.features.encoder import Encoder, encode_statistics
from widerank_core.features.layout import CrossField, Layout, Statistic
from widerank_core.features.target_statistics import CountTable
from widerank_core.features.vocabulary import Vocabularies
from widerank_core.model.graphs import PairOutputs, Sessions, SideOutputs
from widerank_core.sections import SIDES

_ROWS_PER_PIECE = 2048


class OnnxModel:
    def __init__(
        self, sessions: Sessions, layout: Layout, vocabularies: Vocabularies, counts: CountTable
    ) -> None:
        self.sessions, self.layout, self.vocabularies, self.counts = sessions, layout, vocabularies, counts
        self.encoders = {side: Encoder(layout.of_side(side), counts) for side in SIDES}
        self._pair = layout.of_side("pair")
        # The fields of each side that join a cross or a statistic with the other side.
        mixed: list[CrossField | Statistic] = [*self._pair.crosses, *self._pair.statistics]
        self.paired = {side: layout.of_side(side).joined_by(mixed) for side in SIDES}

    @classmethod
    def load(cls, folder: Path, layout: Layout, vocabularies: Vocabularies) -> "OnnxModel":
        return cls(Sessions(folder), layout, vocabularies, CountTable.load(folder))

    def pair(
        self, context: SideOutputs, items: SideOutputs, cross_keys: Table, counters: Table
    ) -> PairOutputs:
        crosses = [cross_indices(cross, cross_keys) for cross in self._pair.crosses]
        statistics = encode_statistics(self._pair, self.counts, cross_keys, counters, len(items.half))
        return self.sessions.pair(context, items, crosses, statistics)

    def logits(self, table: Table) -> Array:
        """For parsed rows that each have a context of their own, as if each were shown first."""
        pieces = split_by_cross_terms(table, self.layout.crossed, _ROWS_PER_PIECE)
        return np.concatenate([np.empty(0), *map(self._piece_logits, pieces)])

    def _piece_logits(self, table: Table) -> Array:
        context, items = (self.sessions.side(s, self.encoders[s](table, self.vocabularies)) for s in SIDES)
        keys = keys_for_crosses(self.paired["context"] + self.paired["item"], table)
        return self.pair(context, items, keys, table).logit
