"""Stage: the context. What the request sent, its user's profile and the time become one parsed row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widerank_core.column import Column
from widerank_core.errors import BadRequest, BadValue
from widerank_core.features.row import Row
from widerank_core.hashing import MISSING_KEY
from widerank_core.ranking.messages import check_nesting
from widerank_core.ranking.names import Declared, check_ignorable
from widerank_core.sources.resolver import Sources, merged, with_request_time
from widerank_core.sources.tables import Tables
from widerank_core.spec.schema import Spec


@dataclass(slots=True)
class Context:
    raw: dict[str, Any]  # As it was sent, with the profile. This is what the log gets.
    row: Row  # It lacks the live features that were not sent, until their stage.


class ContextResolver:
    def __init__(self, spec: Spec, tables: Tables) -> None:
        self._spec = spec
        self._tables = tables
        self._features = spec.context
        self._live = [name for name, feature in spec.context.items() if feature.is_live]
        by_parser: dict[str, list[str]] = {}
        for name, feature in spec.context.items():
            if not feature.is_live:
                by_parser.setdefault(feature.parser_id, []).append(name)
        self._parsed_together = list(by_parser.values())

    def resolve(self, sent: dict[str, Any], declared: Declared, now: float) -> Context:
        raw = merged(Sources(sent=sent, table=self._profile(sent))) if self._tables.has_profiles else sent
        for name in sent:
            if name not in self._features:
                check_ignorable(self._spec, declared, "context", name, f"context.{name[:100]}")
                check_nesting(f"context.{name}", [sent[name]])
        values = with_request_time(self._spec, raw, now)
        row = Row()
        for names in self._parsed_together + [[name] for name in self._live if name in values]:
            row.add(names, self._parse(names, values))
        return Context(raw, row)

    def _profile(self, sent: dict[str, Any]) -> dict[str, Any] | None:
        user: np.uint64 = self._parse([str(self._spec.user_id)], sent).values[0]
        return None if user == MISSING_KEY else self._tables.profile(user)

    def _parse(self, names: Sequence[str], values: dict[str, Any]) -> Column:
        try:
            return self._features[names[0]].parse(list(map(values.get, names)))
        except BadValue as error:
            raise BadRequest(f"context.{names[error.index]}", str(error)) from None
