"""From a request's raw values to parsed columns, with errors that name the JSON field."""

import math
import re
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from types import GenericAlias
from typing import Any, cast

import msgspec
import numpy as np
import xxhash

from widerank_core.column import Array, Table
from widerank_core.errors import BadRequest, BadValue, shown, suggestion
from widerank_core.events.records import NO_FEATURES, Candidate, ItemId
from widerank_core.features.kinds.category import category_keys
from widerank_core.hashing import MISSING_KEY, scramble
from widerank_core.inference.messages import ScoreRequest, check_nesting, decode
from widerank_core.limits import MAX_EXPLAINED, MAX_EXTRA_BYTES
from widerank_core.sections import Side
from widerank_core.sources.changes import ChangedRow
from widerank_core.sources.resolver import Supplied, by_name, with_request_time
from widerank_core.spec.schema import Spec

Declared = Mapping[Side, Collection[str]]

_FEATURES = msgspec.json.Decoder(list[dict[str, Any] | None])
_EMPTY = (b"null", b"{}")
_SEED = secrets.randbits(64)  # So that no caller can make two candidates share a tag.
_NOTHING_SENT = np.uint64(xxhash.xxh3_64_intdigest(b"null", _SEED))


@dataclass(slots=True)
class Candidates:
    ids: Sequence[ItemId]
    keys: Array
    tags: Array  # The item cache's key: a hash of the id and the inline features. For a bare id, its key.
    bids: Array | None = None
    features: Sequence[msgspec.Raw] = ()
    columns: Mapping[str, list[Any]] = field(default_factory=dict)  # In place of `features`.
    changed: dict[int, ChangedRow] = field(default_factory=dict)  # Those with changes in the catalog.

    def note_changes(self, changes: Mapping[int, ChangedRow]) -> None:
        """A changed item gets another tag, so no cache entry has to be removed."""
        found = map(changes.get, self.keys.tolist())
        if changed := {row: change for row, change in enumerate(found) if change}:
            self.changed, self.tags = changed, self.tags.copy()
            self.tags[list(changed)] ^= np.fromiter(
                map(attrgetter("tag"), changed.values()), np.uint64, len(changed)
            )

    def sends_features(self, row: int) -> bool:
        return bool(self.columns or (self.features and bytes(self.features[row]) not in _EMPTY))

    def sent(self, row: int) -> msgspec.Raw:
        if self.columns:
            return msgspec.Raw(
                msgspec.json.encode({name: values[row] for name, values in self.columns.items()})
            )
        return self.features[row] if self.features else NO_FEATURES

    def with_changes(self, row: int) -> msgspec.Raw:
        """The candidate's inline features, laid over its item's changes."""
        if row not in self.changed:
            return self.sent(row)
        if not self.sends_features(row):
            return msgspec.Raw(self.changed[row].features)
        own = _decoded({row: self.sent(row)}, [row])[0]
        return msgspec.Raw(msgspec.json.encode(msgspec.json.decode(self.changed[row].features) | own))

    def distinct_ids(self, chosen: Array) -> list[ItemId]:
        (rows,) = chosen.nonzero()
        firsts: dict[int, ItemId] = {}
        for key, row in zip(self.keys[rows].tolist(), rows.tolist(), strict=True):
            firsts.setdefault(key, self.ids[row])
        return list(firsts.values())


class RequestParser:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._parsed_alike: dict[str, list[str]] = {}  # Context features that one call can parse together.
        for name, feature in spec.context.items():
            self._parsed_alike.setdefault(feature.parser_id, []).append(name)

    def user(self, context: dict[str, Any]) -> np.uint64:
        """The key of the user's id."""
        if not (name := self._spec.user_id):
            return MISSING_KEY
        try:
            return np.uint64(category_keys([context.get(name)])[0])
        except BadValue as error:
            raise BadRequest(f"context.{name}", str(error)) from None

    def parse(self, request: ScoreRequest, declared: Declared, now: float) -> tuple[Table, Candidates]:
        """Parse the context and the ids. `inline` parses features later, only for uncached candidates."""
        context = self._context(with_request_time(self._spec, request.context, now), declared)
        candidates = self._candidates(request.candidates)
        if request.features or request.bids is not None:
            _add_columns(candidates, request)
        if self._spec.clock_feature in self._spec.item:  # Then no item stays the same for over a second.
            candidates.tags = candidates.tags ^ scramble(np.array([now], np.uint64))
        if request.extra:
            check_nesting("extra", [request.extra])
            if len(msgspec.json.encode(request.extra)) > MAX_EXTRA_BYTES:
                raise BadRequest("extra", f"larger than the limit of {MAX_EXTRA_BYTES:,} bytes", "limit")
        if request.explain and min(len(candidates.ids), request.top_k or math.inf) > MAX_EXPLAINED:
            raise BadRequest(
                "explain", f"the limit is {MAX_EXPLAINED:,} explained entries; set top_k", "limit"
            )
        return context, candidates

    def _context(self, values: dict[str, Any], declared: Declared) -> Table:
        for name in values.keys() - self._spec.context.keys():
            self._check_ignorable(name, "context", f"context.{name[:100]}", declared)
            check_nesting(f"context.{name}", [values[name]])
        table: Table = {}
        for names in self._parsed_alike.values():
            try:
                column = self._spec.context[names[0]].parse(list(map(values.get, names)))
            except BadValue as error:
                raise BadRequest(f"context.{names[error.index]}", str(error)) from None
            table.update(zip(names, column.split_rows(), strict=True))
        return table

    def _candidates(self, entries: list[ItemId | Candidate]) -> Candidates:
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

    def inline(self, candidates: Candidates, chosen: Array, declared: Declared) -> dict[str, Supplied]:
        """Parse the inline features of the candidates at the `chosen` indices, numbering these from 0."""

        def where(name: str, row: int) -> str:
            if name in candidates.columns:
                return f"features.{name[:100]}[{row}]"
            return f"candidates[{chosen[row]}].features.{name[:100]}"

        def is_declared(name: str, row: int) -> bool:
            if name not in self._spec.item:
                self._check_ignorable(name, "item", where(name, row), declared)
            return True

        sent = self._by_name(candidates, chosen.tolist(), is_declared)
        sent |= {name: (values, None) for name, values in candidates.columns.items() if is_declared(name, 0)}
        parsed = {}
        for name, (values, rows) in sent.items():
            if name not in self._spec.item:
                check_nesting(where(name, 0 if rows is None else rows[0]), values)
                continue
            try:
                parsed[name] = Supplied(self._spec.item[name].parse(values), rows)
            except BadValue as error:
                raise BadRequest(
                    where(name, error.index if rows is None else rows[error.index]), str(error)
                ) from None
        return parsed

    def _by_name(
        self, candidates: Candidates, chosen: list[int], is_declared: Callable[[str, int], bool]
    ) -> dict[str, tuple[list[Any], Array | None]]:
        texts: Sequence[Any] | Mapping[int, Any] = candidates.features
        if candidates.changed:
            texts = {row: candidates.with_changes(row) for row in chosen}
        elif not texts or candidates.columns:
            return {}
        # Usually all send the same features, and structs are read twice as fast as dicts.
        names = tuple(_decoded(texts, chosen[:1])[0] or ())
        if names and self._spec.item.keys() >= set(names):
            with suppress(BadRequest):
                rows = decode(_joined(texts, chosen), _struct_decoder(names))
                return {name: (list(map(attrgetter(f"_{n}"), rows)), None) for n, name in enumerate(names)}
        return by_name(_decoded(texts, chosen), is_declared)

    def _check_ignorable(self, name: str, side: Side, where: str, declared: Declared) -> None:
        """Only a feature that another version declares on this side may be ignored."""
        if name in declared[side]:
            return
        if name in self._spec.features or any(name in names for names in declared.values()):
            home = "a candidate's `features`" if side == "context" else "`context`"
            raise BadRequest(where, f"{shown(name)} belongs in {home}", "wrong_side")
        hint = suggestion(name, self._spec.features)
        raise BadRequest(where, f"{shown(name)} is not a feature of this model.{hint}", "unknown_feature")


@lru_cache(64)
def _struct_decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[list[Any]]:
    """For objects with exactly these names. A name that JSON must escape cannot be a struct's field."""
    fields = {f"_{place}": name for place, name in enumerate(names) if not re.search(r'["\\\x00-\x1f]', name)}
    row = msgspec.defstruct("Features", list(fields), rename=fields, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(GenericAlias(list, row))


def _joined(features: Sequence[Any] | Mapping[int, Any], chosen: list[int]) -> bytes:
    return b"[%b]" % b",".join(map(features.__getitem__, chosen))


def _decoded(features: Sequence[Any] | Mapping[int, Any], chosen: list[int]) -> list[Any]:
    try:
        return decode(_joined(features, chosen), _FEATURES)
    except BadRequest:
        for row in chosen:  # One by one, to name the candidate.
            try:
                decode(b"[%b]" % features[row], _FEATURES)
            except BadRequest as error:
                raise BadRequest(f"candidates[{row}].features", error.reason, error.code) from None
        raise


def _add_columns(candidates: Candidates, request: ScoreRequest) -> None:
    columns, count = request.features or {}, len(candidates.ids)
    for name, values in [*((f"features.{n[:100]}", v) for n, v in columns.items()), ("bids", request.bids)]:
        if values is not None and len(values) != count:
            raise BadRequest(name, f"has {len(values):,} values, for {count:,} candidates")
    if columns and candidates.features and any(map(candidates.sends_features, range(count))):
        raise BadRequest("features", "send features either by columns or in each candidate, not both")
    if request.bids is not None:
        if candidates.bids is not None:
            raise BadRequest("bids", "send bids either as a column or in each candidate, not both")
        candidates.bids = np.array(request.bids)
    candidates.columns = columns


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
