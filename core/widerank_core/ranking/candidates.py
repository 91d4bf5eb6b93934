"""Stage: the candidates. Their ids and bids are read. Inline features stay JSON, as they may be cached."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, cast

import msgspec
import numpy as np
import xxhash

from widerank_core.column import Array
from widerank_core.errors import BadRequest, BadValue
from widerank_core.events.records import NO_FEATURES, Candidate, ItemId
from widerank_core.features.kinds.category import category_keys
from widerank_core.ranking.messages import ScoreRequest, check_nesting, decode
from widerank_core.sources.changes import ChangedRow
from widerank_core.sources.resolver import Sources, merged

_FEATURES = msgspec.json.Decoder(dict[str, Any] | None)
_SEED = secrets.randbits(64)  # So that no caller can make two candidates share a tag.


def text_hashes(texts: Iterable[Any], salt: bytes = b"") -> Array:
    seed = xxhash.xxh3_64_intdigest(salt, _SEED)
    return np.frombuffer(b"".join(map(xxhash.xxh3_64_digest, texts, repeat(seed))), np.uint64)


def fields_of(structs: Sequence[Any]) -> list[list[Any]]:
    """A list for each field, from some structs of one type."""
    values = list(chain.from_iterable(map(msgspec.structs.astuple, structs)))
    width = len(values) // len(structs)
    return [values[place::width] for place in range(width)]


_NOTHING_SENT = text_hashes([NO_FEATURES])


@dataclass(slots=True)
class Candidates:
    ids: Sequence[ItemId]
    keys: Array
    tags: Array  # The item cache's key: a hash of the id and of `features`. For a bare id, its key.
    bids: Array | None = None
    features: Sequence[msgspec.Raw] = ()
    columns: Mapping[str, list[Any]] = field(default_factory=dict)  # In place of `features`.
    changed: dict[int, ChangedRow] = field(default_factory=dict)  # Those with changes in the catalog.
    deleted: Sequence[int] = ()

    def sends_features(self, row: int) -> bool:
        return bool(self.columns or (self.features and bytes(self.features[row]) not in (b"null", b"{}")))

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
        own = decoded_features(self.sent(row), row)
        changed = msgspec.json.decode(self.changed[row].features)
        return msgspec.Raw(msgspec.json.encode(merged(Sources(sent=own, changed=changed))))

    def unknown_ids(self, is_unknown: Array) -> list[ItemId]:
        """Each once, with those of deleted items."""
        (rows,) = is_unknown.nonzero()
        if self.deleted:
            rows = np.union1d(rows, self.deleted)
        if not len(rows):
            return []
        firsts: dict[int, ItemId] = {}
        for key, row in zip(self.keys[rows].tolist(), rows.tolist(), strict=True):
            firsts.setdefault(key, self.ids[row])
        return list(firsts.values())


def read_candidates(request: ScoreRequest, changes: Mapping[int, ChangedRow]) -> Candidates:
    candidates = _of_entries(request.candidates)
    if request.features or request.bids is not None:
        _add_columns(candidates, request)
    if changes:
        _add_changes(candidates, changes)
    return candidates


def decoded_features(text: msgspec.Raw, row: int) -> dict[str, Any]:
    try:
        return decode(bytes(text), _FEATURES) or {}
    except BadRequest as error:
        raise BadRequest(f"candidates[{row}].features", error.reason, error.code) from None


def _of_entries(entries: list[ItemId | Candidate]) -> Candidates:
    types = set(map(type, entries))
    if Candidate not in types:
        keys = _id_keys(entries, "")
        return Candidates(cast(list[ItemId], entries), keys, keys)
    if len(types) > 1:
        entries = [entry if isinstance(entry, Candidate) else Candidate(entry) for entry in entries]
    ids, features, bids, extras = fields_of(entries)
    if any(extras):
        check_nesting("candidates.extra", extras)
    keys = _id_keys(ids, ".id")
    return Candidates(ids, keys, keys ^ text_hashes(features) ^ _NOTHING_SENT, _bids(bids), features)


def _add_columns(candidates: Candidates, request: ScoreRequest) -> None:
    columns = request.features or {}
    count = len(candidates.ids)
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


def _add_changes(candidates: Candidates, changes: Mapping[int, ChangedRow]) -> None:
    """A changed item gets another tag, so no cache entry has to be removed."""
    found = map(changes.get, candidates.keys.tolist())
    candidates.changed = {row: change for row, change in enumerate(found) if change}
    if candidates.changed:
        candidates.deleted = [row for row, change in candidates.changed.items() if change.is_deleted]
        tags = [change.tag for change in candidates.changed.values()]
        candidates.tags = candidates.tags.copy()
        candidates.tags[list(candidates.changed)] ^= np.array(tags, np.uint64)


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
