"""Some candidates' item features: the catalog's, overridden by those sent inline."""

from collections.abc import Iterable

import numpy as np

from widerank_core.catalog import catalog_features
from widerank_core.column import Array, Column, Table
from widerank_core.parsing import all_missing
from widerank_core.spec import Spec
from widerank_core.vocabulary import find
from widerank_service.scoring.reading import Sent


class Items:
    def __init__(self, spec: Spec, catalog: Table, keys: Array, sent: dict[str, Sent]) -> None:
        self._spec, self._catalog, self._keys, self._sent = spec, catalog, keys, sent
        # Each candidate's place in the catalog, or -1.
        self._places = (
            find(catalog[spec.item_id].values, keys) if spec.item_id in catalog else np.full(len(keys), -1)
        )
        self.table = {name: self._column(name) for name in spec.item}

    def are_just_the_catalog_s(self) -> Array:
        plain: Array = (self._places >= 0) & ~self._send(self._sent)
        return plain

    def are_unknown(self) -> Array:
        """Whether the catalog lacks it, and it sent none of the catalog's features either."""
        spec = self._spec
        expected = set(catalog_features(spec) if spec.item_id else spec.item) - {spec.item_id}
        unknown: Array = (self._places < 0) & ~self._send(expected) & bool(expected or self._catalog)
        return unknown

    def _send(self, names: Iterable[str]) -> Array:
        send = np.zeros(len(self._keys), bool)
        for sent in filter(None, map(self._sent.get, names)):
            if sent.rows is None:
                return ~np.zeros_like(send)
            send[sent.rows] = True
        return send

    def _column(self, name: str) -> Column:
        sent = self._sent.get(name)
        if sent is None or sent.rows is None:
            return self._stored(name) if sent is None else sent.column
        picks = np.arange(len(self._keys))
        picks[sent.rows] = len(picks) + np.arange(len(sent.rows))
        return Column.concat([self._stored(name), sent.column]).take(picks)

    def _stored(self, name: str) -> Column:
        if name == self._spec.item_id:
            return Column(self._keys)
        feature, places = self._spec.item[name], self._places
        if name not in self._catalog:
            return all_missing(feature, len(places))
        if (known := places >= 0).all():
            return self._catalog[name].take(places)
        listed = self._catalog[name].take(places[known])
        return Column.concat([listed, all_missing(feature, 1)]).take(
            np.where(known, known.cumsum() - 1, len(listed))
        )
