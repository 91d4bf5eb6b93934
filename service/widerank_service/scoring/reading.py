"""From a request's raw values to parsed columns, with errors that name the JSON field."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, cast

import msgspec
import numpy as np
import xxhash

from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadRequest, BadValue, shown, suggestion
from widerank_core.events import Candidate, ItemId
from widerank_core.parsing import parse
from widerank_core.spec import Side, Spec
from widerank_core.values import category_keys
from widerank_service.scoring.messages import check_nesting, decode

Declared = Mapping[Side, Collection[str]]

_FEATURES = msgspec.json.Decoder(list[dict[str, Any] | None])
_SEED = secrets.randbits(64)  # So that no caller can make two candidates share a tag.
_NOTHING_SENT = np.uint64(xxhash.xxh3_64_intdigest(b"null", _SEED))


@dataclass(slots=True)
class Sent:
    """One item feature's inline values, and which candidates sent them (None: all)."""

    column: Column
    rows: Array | None


@dataclass(slots=True)
class Candidates:
    ids: Sequence[ItemId]
    keys: Array
    tags: Array  # Equal for candidates with the same id and inline features. A bare id's is its key.
    bids: Array | None = None
    features: Sequence[msgspec.Raw] = ()

    def distinct_ids(self, chosen: Array) -> list[ItemId]:
        (rows,) = chosen.nonzero()
        firsts: dict[int, ItemId] = {}
        for key, row in zip(self.keys[rows].tolist(), rows.tolist(), strict=True):
            firsts.setdefault(key, self.ids[row])
        return list(firsts.values())


class RequestReader:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._categories = [name for name, feature in spec.context.items() if feature.type == "category"]
        self._others = {name: feature for name, feature in spec.context.items() if feature.type != "category"}

    def context(self, values: dict[str, Any], declared: Declared) -> Table:
        for name in values.keys() - self._spec.context.keys():
            self._check_ignorable(name, "context", f"context.{name[:100]}", declared)
            check_nesting(f"context.{name}", [values[name]])
        try:  # All plain categories at once.
            keys = category_keys(list(map(values.get, self._categories)))
        except BadValue as error:
            raise BadRequest(f"context.{self._categories[error.index]}", str(error)) from None
        table = dict(zip(self._categories, map(Column, keys[:, None]), strict=True))
        for name, feature in self._others.items():
            try:
                table[name] = parse(feature, [values.get(name)])
            except BadValue as error:
                raise BadRequest(f"context.{name}", str(error)) from None
        return table

    def candidates(self, entries: list[ItemId | Candidate]) -> Candidates:
        types = set(map(type, entries))
        if Candidate not in types:
            keys = _id_keys(entries, "")
            return Candidates(cast(list[ItemId], entries), keys, keys)
        if len(types) > 1:
            entries = [entry if isinstance(entry, Candidate) else Candidate(entry) for entry in entries]
        ids, features, bids, extras = (
            list(map(attrgetter(name), entries)) for name in Candidate.__struct_fields__
        )
        if any(extras):
            check_nesting("candidates.extra", extras)
        keys = _id_keys(ids, ".id")
        contents = np.fromiter(map(xxhash.xxh3_64_intdigest, features, repeat(_SEED)), np.uint64, len(ids))
        return Candidates(ids, keys, keys ^ contents ^ _NOTHING_SENT, _bids(bids), features)

    def inline(self, candidates: Candidates, chosen: Array, declared: Declared) -> dict[str, Sent]:
        """What the chosen candidates sent. Rows count within them."""
        if not candidates.features:
            return {}
        sent = {}
        for name, (values, rows) in _by_name(_decoded(candidates.features, chosen.tolist())).items():
            if name not in self._spec.item:
                where = f"candidates[{chosen[rows[0] if rows else 0]}].features.{name[:100]}"
                self._check_ignorable(name, "item", where, declared)
                check_nesting(where, values)
                continue
            try:
                sent[name] = Sent(parse(self._spec.item[name], values), np.array(rows) if rows else None)
            except BadValue as error:
                row = chosen[rows[error.index] if rows else error.index]
                raise BadRequest(f"candidates[{row}].features.{name}", str(error)) from None
        return sent

    def _check_ignorable(self, name: str, side: Side, where: str, declared: Declared) -> None:
        """Only a feature that another version declares on this side may be ignored."""
        if name in declared[side]:
            return
        if name in self._spec.features or any(name in names for names in declared.values()):
            home = "a candidate's `features`" if side == "context" else "`context`"
            raise BadRequest(where, f"{shown(name)} belongs in {home}", "wrong_side")
        hint = suggestion(name, self._spec.features)
        raise BadRequest(where, f"{shown(name)} is not a feature of this model.{hint}", "unknown_feature")


def _decoded(features: Sequence[Any], chosen: list[int]) -> list[Any]:
    try:
        return decode(b"[%b]" % b",".join(map(features.__getitem__, chosen)), _FEATURES)
    except BadRequest:
        for row in chosen:  # One by one, to name the candidate.
            try:
                decode(b"[%b]" % features[row], _FEATURES)
            except BadRequest as error:
                raise BadRequest(f"candidates[{row}].features", error.reason, error.code) from None
        raise


def _by_name(features: list[Any]) -> dict[str, tuple[list[Any], list[int] | None]]:
    """Each name's values, and the candidates that sent them (None: all)."""
    if all(features) and len(set(map(len, features))) == 1:
        try:  # Usually every candidate sends the same features.
            return {name: (list(map(itemgetter(name), features)), None) for name in features[0]}
        except KeyError:
            pass
    found: dict[str, tuple[list[Any], list[int]]] = {}
    for row, of_candidate in enumerate(features):
        for name, value in (of_candidate or {}).items():
            values, rows = found.get(name) or found.setdefault(name, ([], []))
            values.append(value)
            rows.append(row)
    return dict(found)


def _id_keys(ids: Sequence[Any], suffix: str) -> Array:
    try:
        return category_keys(ids)
    except BadValue as error:
        raise BadRequest(f"candidates[{error.index}]{suffix}", str(error)) from None


def _bids(bids: list[float | None]) -> Array | None:
    without = bids.count(None)
    if 0 < without < len(bids):
        raise BadRequest(f"candidates[{bids.index(None)}].bid", "give every candidate a bid, or none of them")
    return None if without else np.array(bids)
