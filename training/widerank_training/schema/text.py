"""A drafted spec, and its text."""

import json
from dataclasses import dataclass, field
from typing import Any

from widerank_core.features.feature import Feature
from widerank_core.spec.loading import in_yaml

_COMMENTS = {
    "time": "the latest rows are held out",
    "group": "for per-group AUC and NDCG",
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
    left_out: dict[str, str] = field(default_factory=dict)  # With the reason.


def as_yaml(draft: Draft, rows: int) -> str:
    def line(key: str, text: str) -> str:
        return f"{key}:{text}  # {_COMMENTS[key]}" if key in _COMMENTS else f"{key}:{text}"

    lines = [f"# Drafted from {rows:,} rows. Types and sides are guesses: check them."]
    lines += [line(key, f" {in_yaml(value)}") for key, value in draft.settings.items()]
    for side, features in (("context", draft.context), ("item", draft.item)):
        lines += [line(side, "")] if features else []
        for name, feature in features.items():
            keys = feature.spec_keys()
            lines.append(f"  {in_yaml(name)}: {in_yaml(keys if len(keys) > 1 else feature.type)}")
    if "crosses" not in draft.settings:
        lines.append("# With no `crosses` key, training finds the crosses.")
    for name, why in draft.left_out.items():
        comment = f"# Left out: {name} {why}."
        lines.append("".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in comment))
    return "\n".join(lines) + "\n"
