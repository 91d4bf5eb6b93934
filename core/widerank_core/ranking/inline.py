"""The inline features of some candidates, by name and still raw, as a cache may save parsing them."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np

from widerank_core.column import Array
from widerank_core.errors import BadRequest, BadValue
from widerank_core.features.feature import Feature
from widerank_core.ranking.candidates import Candidates, decoded_features, fields_of, text_hashes
from widerank_core.ranking.messages import check_nesting, decode
from widerank_core.sources.resolver import Supplied, by_name

_OBJECTS = msgspec.json.Decoder(list[dict[str, Any] | None])
_NEEDS_ESCAPING = re.compile(r'["\\\x00-\x1f]')  # A struct's field cannot have such a name.


@dataclass(slots=True)
class Inline:
    features: Mapping[str, Feature]
    chosen: Array  # The candidates' indices in the request.
    columns: Collection[str]  # The features that came by columns.
    # Each feature's values, and which of the chosen sent them (None: all).
    values: dict[str, tuple[list[Any], Array | None]]

    @classmethod
    def of(
        cls,
        features: Mapping[str, Feature],
        candidates: Candidates,
        chosen: Array,
        check_ignorable: Callable[[str, str], None],
    ) -> "Inline":
        """`check_ignorable` gets each name that is not among `features`, and its place in the request."""
        inline = cls(features, chosen, candidates.columns, {})

        def is_declared(name: str, row: int) -> bool:
            if name not in features:
                check_ignorable(name, inline._where(name, row))
            return True

        sent = _by_name(features, candidates, chosen.tolist(), is_declared)
        sent |= {name: (values, None) for name, values in candidates.columns.items() if is_declared(name, 0)}
        for name, (values, rows) in sent.items():
            if name in features:
                inline.values[name] = values, rows
            else:
                check_nesting(inline._where(name, 0 if rows is None else rows[0]), values)
        return inline

    def _where(self, name: str, row: int) -> str:
        if name in self.columns:
            return f"features.{name[:100]}[{self.chosen[row]}]"
        return f"candidates[{self.chosen[row]}].features.{name[:100]}"

    def parse(self) -> dict[str, Supplied]:
        parsed = {}
        for name, (values, rows) in self.values.items():
            try:
                parsed[name] = Supplied(self.features[name].parse(values), rows)
            except BadValue as error:
                row = error.index if rows is None else rows[error.index]
                raise BadRequest(self._where(name, row), str(error)) from None
        return parsed

    def only(self, names: Collection[str]) -> "Inline":
        return replace(self, values={name: sent for name, sent in self.values.items() if name in names})

    @property
    def is_uniform(self) -> bool:
        """Whether all sent the same features. `take` and `hashes` need that."""
        return all(rows is None for _, rows in self.values.values())

    def take(self, rows: Array) -> "Inline":
        if len(rows) == len(self.chosen):
            return self
        places = rows.tolist()
        taken = {name: list(map(values.__getitem__, places)) for name, (values, _) in self.values.items()}
        return replace(
            self, chosen=self.chosen[rows], values={name: (of, None) for name, of in taken.items()}
        )

    def hashes(self) -> Array:
        """Of each candidate's values, or 0 if there are none."""
        if not self.values:
            return np.zeros(len(self.chosen), np.uint64)
        rows = zip(*(values for values, _ in self.values.values()), strict=True)
        try:
            return text_hashes(
                msgspec.json.Encoder().encode_lines(rows).splitlines(), repr([*self.values]).encode()
            )
        except RecursionError:
            self.parse()  # It names the value.
            raise


def _by_name(
    features: Mapping[str, Feature],
    candidates: Candidates,
    chosen: list[int],
    is_declared: Callable[[str, int], bool],
) -> dict[str, tuple[list[Any], Array | None]]:
    if candidates.changed:
        texts = list(map(candidates.with_changes, chosen))
    elif candidates.features and not candidates.columns:
        texts = list(map(candidates.features.__getitem__, chosen))
    else:
        return {}
    joined = b"[%b]" % b",".join(texts)
    names = tuple(decoded_features(texts[0], chosen[0]))
    # Usually all send the same features, and structs are read twice as fast as dicts.
    if names and features.keys() >= set(names) and not any(map(_NEEDS_ESCAPING.search, names)):
        with suppress(BadRequest):
            columns = fields_of(decode(joined, _struct_decoder(names)))
            return {name: (values, None) for name, values in zip(names, columns, strict=True)}
    try:
        objects = decode(joined, _OBJECTS)
    except BadRequest:  # One by one, to name the candidate.
        objects = list(map(decoded_features, texts, chosen))
    return by_name(objects, is_declared)


@lru_cache(64)
def _struct_decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[list[Any]]:
    """For objects with exactly these names."""
    fields = {f"_{place}": name for place, name in enumerate(names)}
    row = msgspec.defstruct("Features", list(fields), rename=fields, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(GenericAlias(list, row))
