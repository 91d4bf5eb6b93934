"""From a request's raw values to parsed columns, with errors that name the JSON field."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import numpy as np

from widerank_core.column import Array, Table
from widerank_core.errors import BadRequest, BadValue, shown, suggestion
from widerank_core.hashing import MISSING_KEY, scramble
from widerank_core.limits import MAX_EXPLAINED, MAX_EXTRA_BYTES
from widerank_core.ranking.candidates import Candidates
from widerank_core.ranking.inline import Inline
from widerank_core.ranking.messages import ScoreRequest, check_nesting
from widerank_core.sections import Side
from widerank_core.sources.resolver import with_request_time
from widerank_core.spec.schema import Spec

Declared = Mapping[Side, Collection[str]]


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
            return np.uint64(self._spec.context[name].parse([context.get(name)]).values[0])
        except BadValue as error:
            raise BadRequest(f"context.{name}", str(error)) from None

    def parse(self, request: ScoreRequest, declared: Declared, now: float) -> tuple[Table, Candidates]:
        """Parse the context and the ids. Inline features are read later, only for uncached candidates."""
        context = self._context(with_request_time(self._spec, request.context, now), declared)
        candidates = Candidates.of(request)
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

    def inline(self, candidates: Candidates, chosen: Array, declared: Declared) -> Inline:
        return Inline.of(
            self._spec.item,
            candidates,
            chosen,
            lambda name, where: self._check_ignorable(name, "item", where, declared),
        )

    def _check_ignorable(self, name: str, side: Side, where: str, declared: Declared) -> None:
        """Only a feature that another version declares on this side may be ignored."""
        if name in declared[side]:
            return
        if name in self._spec.features or any(name in names for names in declared.values()):
            home = "a candidate's `features`" if side == "context" else "`context`"
            raise BadRequest(where, f"{shown(name)} belongs in {home}", "wrong_side")
        hint = suggestion(name, self._spec.features)
        raise BadRequest(where, f"{shown(name)} is not a feature of this model.{hint}", "unknown_feature")
