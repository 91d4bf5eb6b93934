"""A request's item features: the catalog's, overridden by those sent inline."""

from collections.abc import Iterable

import numpy as np

from widerank_core.catalog import catalog_features
from widerank_core.column import Array, Column, Table
from widerank_core.events import ItemId
from widerank_core.parsing import all_missing
from widerank_core.spec import Spec
from widerank_core.vocabulary import find
from widerank_service.scoring.reading import Candidates


class Items:
    def __init__(self, spec: Spec, catalog: Table, candidates: Candidates) -> None:
        self._spec, self._catalog, self._candidates = spec, catalog, candidates
        count = len(candidates.keys)
        # Each candidate's place in the catalog, or -1.
        self.places = (
            find(catalog[spec.item_id].values, candidates.keys)
            if spec.item_id in catalog
            else np.full(count, -1)
        )

    def cache_places(self) -> Array:
        """`places`, but -1 for a candidate that sends features of its own."""
        return (
            np.where(self._sends(self._candidates.sent), -1, self.places)
            if self._candidates.sent
            else self.places
        )

    def unknown(self) -> list[ItemId]:
        """The ids, once each, that the catalog lacks and that sent none of its features either."""
        spec, lacking = self._spec, self.places < 0
        if not lacking.any():
            return []
        expected = set(catalog_features(spec) if spec.item_id else spec.item) - {spec.item_id}
        if not expected and not self._catalog:
            return []
        rows = np.flatnonzero(lacking & ~self._sends(expected))
        firsts = np.unique(self._candidates.keys[rows], return_index=True)[1]
        return [self._candidates.ids[row] for row in np.sort(rows[firsts]).tolist()]

    def _sends(self, names: Iterable[str]) -> Array:
        sends = np.zeros(len(self.places), bool)
        for sent in filter(None, map(self._candidates.sent.get, names)):
            if sent.rows is None:
                return np.ones_like(sends)
            sends[sent.rows] = True
        return sends

    def table(self, names: Iterable[str], rows: Array | None = None) -> Table:
        """The named features of the given candidates, or of all."""
        rows = None if rows is None or len(rows) == len(self.places) else rows
        places = self.places if rows is None else self.places[rows]
        known = np.flatnonzero(places >= 0)
        table = {}
        for name in names:
            sent = self._candidates.sent.get(name)
            if sent and sent.rows is None:
                table[name] = sent.column if rows is None else sent.column.take(rows)
                continue
            column = self._stored(name, rows, places, known)
            if sent:
                sources = np.full(len(self.places), -1)
                sources[sent.rows] = np.arange(len(sent.column))
                sources = sources if rows is None else sources[rows]
                picks = np.where(sources < 0, np.arange(len(column)), len(column) + sources)
                column = Column.concat([column, sent.column]).take(picks)
            table[name] = column
        return table

    def _stored(self, name: str, rows: Array | None, places: Array, known: Array) -> Column:
        if name == self._spec.item_id:
            return Column(self._candidates.keys if rows is None else self._candidates.keys[rows])
        if name not in self._catalog:
            return all_missing(self._spec.item[name], len(places))
        column = self._catalog[name]
        if len(known) == len(places):
            return column.take(places)
        picks = np.full(len(places), len(known))
        picks[known] = np.arange(len(known))
        return Column.concat([column.take(places[known]), all_missing(self._spec.item[name], 1)]).take(picks)
