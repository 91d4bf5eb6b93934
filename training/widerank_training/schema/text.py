"""A drafted spec, and its text."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from widerank_core.features.feature import Feature
from widerank_core.sections import SIDES, Side
from widerank_core.spec.loading import in_yaml, spec_from_mapping
from widerank_core.spec.schema import Spec

_COMMENTS = {
    "time": "the latest rows are held out",
    "group": "for per-group AUC and NDCG",
    "request": "names one ranking, whose rows stay together",
    "anonymous": "user ids that mean no user",
    "user_id": "names the user, for profiles and live features",
    "item_id": "a candidate's id fills this feature",
    "position": "where the item was shown; scores are for the first place",
    "context": "sent once per request",
    "item": "differs per candidate",
}


@dataclass
class Draft:
    settings: dict[str, Any] = field(default_factory=dict)  # The spec's keys, but for its features.
    context: dict[str, Feature] = field(default_factory=dict)
    item: dict[str, Feature] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # With the reason. It may be on a side too.
    guesses: list[str] = field(default_factory=list)  # What the user should check.

    def features(self, side: Side) -> dict[str, Feature]:
        return {name: feature for name, feature in getattr(self, side).items() if name not in self.left_out}

    def as_spec(self, overrides: Iterable[str] = ()) -> Spec:
        sides = {side: {n: f.model_dump() for n, f in self.features(side).items()} for side in SIDES}
        return spec_from_mapping(self.settings | sides, list(overrides))


def as_yaml(draft: Draft, rows: int) -> str:
    """A column that is left out keeps its line, as a comment."""

    def line(key: str, text: str) -> str:
        return f"{key}:{text}  # {_COMMENTS[key]}" if key in _COMMENTS else f"{key}:{text}"

    lines = [f"# Drafted from {rows:,} rows. Types and sides are guesses: check them."]
    lines += [_comment(f"Check: {guess}.") for guess in draft.guesses]
    lines += [line(key, f" {in_yaml(value)}") for key, value in draft.settings.items()]
    for side in SIDES:
        lines += [line(side, "")] if getattr(draft, side) else []
        for name, feature in getattr(draft, side).items():
            keys = feature.spec_keys()
            entry = f"{in_yaml(name)}: {in_yaml(keys if len(keys) > 1 else feature.type)}"
            if name in draft.left_out:
                entry = _comment(f"{entry}  # Left out: it {draft.left_out[name]}.")
            lines.append(f"  {entry}")
    if "crosses" not in draft.settings:
        lines.append("# With no `crosses` key, training finds the crosses.")
    for name, why in draft.left_out.items():
        if name not in draft.context | draft.item:
            lines.append(_comment(f"Left out: {name} {why}."))
    return "\n".join(lines) + "\n"


def _comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
