"""An exported model, from parsed columns to logits. Every score that Widerank gives comes through here."""

from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.encoding import Encoder, keys_for_crosses, pieces
from widerank_core.graphs import Graphs
from widerank_core.layout import Layout
from widerank_core.spec import SIDES
from widerank_core.vocabulary import Vocabularies

_ROWS_PER_PIECE = 2048


class Network:
    def __init__(self, folder: Path, layout: Layout, vocabularies: Vocabularies) -> None:
        self.layout = layout
        self.vocabularies = vocabularies
        self.graphs = Graphs(folder, layout)
        self.encoders = {side: Encoder(layout.of_side(side)) for side in SIDES}
        # The fields of each side that join a cross with the other side.
        self.paired = {side: layout.of_side(side).joined_by(self.graphs.pair_crosses) for side in SIDES}

    def logits(self, table: Table) -> Array:
        """For rows of a log, each of which has a context of its own."""
        crosses = [cross.features for cross in self.layout.crosses]
        parts = [self._piece_logits(piece) for piece in pieces(table, crosses, _ROWS_PER_PIECE)]
        return np.concatenate([np.empty(0), *parts])

    def _piece_logits(self, table: Table) -> Array:
        context, items = (self.graphs.side(s, self.encoders[s](table, self.vocabularies)) for s in SIDES)
        keys = keys_for_crosses(self.paired["context"] + self.paired["item"], table)
        return self.graphs.pair(context, items, keys)["logit"]
