"""An exported model: its encoders, vocabularies and graphs.

`logits` scores the rows of a log, which each have a context of their own. A request has one context, and
takes its items' outputs from a cache: that is `for_context`.
"""

from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.features.crosses import cross_grid, cross_indices, keys_for_crosses, split_by_cross_terms
from widerank_core.features.encoder import Encoded, Encoder, encode_statistics
from widerank_core.features.layout import CrossField, Layout, Statistic
from widerank_core.features.row import RowEncoder
from widerank_core.features.target_statistics import CountTable
from widerank_core.features.vocabulary import Vocabularies
from widerank_core.model.graphs import SCORE, Arrays, Graphs, pair_inputs, request_inputs
from widerank_core.model.parallel import ParallelRunner
from widerank_core.sections import SIDES, Side

_ROWS_PER_PIECE = 8192
_EMBEDDING_VALUES = 8  # A list's value takes about so many times a cross term's memory.
_MOST_VALUES = 65_536
_ONE_THREAD = ParallelRunner()


class OnnxModel:
    def __init__(
        self, graphs: Graphs, layout: Layout, vocabularies: Vocabularies, counts: CountTable
    ) -> None:
        self.graphs = graphs
        self.layout = layout
        self.vocabularies = vocabularies
        self.counts = counts
        self.encoders = {side: Encoder(layout.of_side(side), counts) for side in SIDES}
        self._pair = layout.of_side("pair")
        # The fields of each side that join a cross or a statistic with the other side.
        mixed: list[CrossField | Statistic] = [*self._pair.crosses, *self._pair.statistics]
        self.paired = {side: layout.of_side(side).joined_by(mixed) for side in SIDES}
        self.context_encoder = RowEncoder(self.encoders["context"], self.paired["context"])

    @classmethod
    def load(cls, folder: Path, layout: Layout, vocabularies: Vocabularies) -> "OnnxModel":
        return cls(Graphs(folder), layout, vocabularies, CountTable.load(folder))

    def side(
        self, side: Side, encoded: Encoded, runner: ParallelRunner = _ONE_THREAD, row_cost: int = 0
    ) -> Arrays:
        """The outputs of that side's graph."""

        def run(start: int, stop: int) -> Arrays:
            part = encoded.slice(start, stop)
            if len(part) < len(encoded) and part.ragged_values > _MOST_VALUES:  # The long lists are all here.
                return self.side(side, part)
            return self.graphs.side(side, part)

        return runner.run(run, len(encoded), row_cost, encoded.ragged_values * _EMBEDDING_VALUES)

    def pair_inputs(self, sides: Arrays, cross_keys: Table, counters: Table) -> Arrays:
        crosses = [cross_indices(cross, cross_keys) for cross in self._pair.crosses]
        statistics = encode_statistics(self._pair, self.counts, cross_keys, counters, len(sides["item_half"]))
        return pair_inputs(sides, crosses, statistics)

    def pair_logits(self, sides: Arrays, cross_keys: Table, counters: Table) -> Array:
        """The label's."""
        outputs = self.graphs.pair.run(self.pair_inputs(sides, cross_keys, counters))
        return outputs[self.graphs.outcomes[SCORE]]

    def for_context(
        self,
        context: Encoded,
        context_keys: Table,
        items: Arrays,
        item_keys: Table,
        counters: Table,
        with_parts: bool,
    ) -> Arrays:
        """Each outcome's logits for the items. `with_parts` adds the wide terms and the deep logit."""
        keys = context_keys | item_keys
        if with_parts or not self.graphs.request:
            of_context = self.graphs.side("context", context)
            return of_context | self.graphs.pair.run(self.pair_inputs(of_context | items, keys, counters))
        grids = [cross_grid(cross, context_keys, item_keys) for cross in self._pair.crosses]
        statistics = encode_statistics(self._pair, self.counts, keys, counters, len(items["item_half"]))
        return self.graphs.request.run(request_inputs(context, items, grids, statistics))

    def logits(self, table: Table) -> Array:
        """The label's, for parsed rows, as if each were shown first."""
        pieces = split_by_cross_terms(table, self.layout.crossed, _ROWS_PER_PIECE)
        return np.concatenate(
            [np.empty(0), *(self.pair_logits(*self.halves(piece), piece) for piece in pieces)]
        )

    def halves(self, table: Table) -> tuple[Arrays, Table]:
        """The outputs of both sides' graphs for parsed rows, and the rows' cross keys."""
        context, items = (self.side(side, self.encoders[side](table, self.vocabularies)) for side in SIDES)
        return context | items, keys_for_crosses(self.paired["context"] + self.paired["item"], table)
