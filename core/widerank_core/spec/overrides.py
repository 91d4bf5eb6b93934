"""Changing a spec that is already loaded, such as a trained model's."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from widerank_core.errors import WiderankError
from widerank_core.spec.loading import apply_override, spec_from_mapping
from widerank_core.spec.schema import Spec
from widerank_core.storage.locations import is_url


def with_reading_overrides(spec: Spec, overrides: Sequence[str]) -> Spec:
    """A trained model's spec, with overrides that say how other files are written."""
    if not overrides:
        return spec
    document = spec.model_dump(mode="json")
    if spec.time:
        _unset_shared_time_keys(document, spec, spec.time.column, overrides)
    changed = spec_from_mapping(document, overrides)
    if _trained_parts(changed) != _trained_parts(spec):
        raise WiderankError(
            "--set cannot change a trained model, only how files are read: data, label, group, weight, "
            "position, request, time, live, and a feature's format, zone or separator"
        )
    return changed


def _trained_parts(spec: Spec) -> object:
    features = {name: f.model_dump(exclude=set(f.parsing_keys)) for name, f in spec.features.items()}
    return (
        features,
        spec.item_id,
        spec.user_id,
        spec.anonymous,
        spec.crosses,
        spec.target_statistics,
        spec.model,
        spec.training,
        spec.export,
    )


def _unset_shared_time_keys(
    document: dict[str, Any], spec: Spec, name: str, overrides: Sequence[str]
) -> None:
    """A stored spec has a format and a zone under `time` and under its features. A new one is for all."""
    changed = {apply_override(text, {}) for text in overrides}
    for key, sharing in (("format", [name]), ("zone", list(spec.features))):
        if {("time", key), (spec.side_of(name), name, key)} & changed:
            shared = document["time"].pop(key)
            for other in sharing:
                feature = document[spec.side_of(other)].get(other, {})
                if shared and (other == name or feature.get(key) == shared):
                    feature.pop(key, None)


def with_training_files(spec: Spec, patterns: Sequence[str | Path]) -> Spec:
    """In place of `data.train`. They are relative to the working folder."""
    return spec.model_copy(
        update={"data": spec.data.model_copy(update={"train": tuple(map(_anchored, patterns))})}
    )


def _anchored(pattern: str | Path) -> str:
    if is_url(pattern):
        return str(pattern)
    path = Path(pattern).expanduser()
    return glob.escape(str(path.absolute())) if path.exists() else str(path)
