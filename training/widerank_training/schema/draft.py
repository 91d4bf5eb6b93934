"""From a log's sample to a spec."""

import glob
import os
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadValue, WiderankError
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.category import Category
from widerank_core.features.kinds.time import Time
from widerank_core.files import replacing
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.formats import tables_of
from widerank_core.io.names import folded
from widerank_core.io.paths import find_files
from widerank_core.sections import SIDES
from widerank_core.sources.catalog import ID_KEYS, TABLE_KINDS
from widerank_core.spec.loading import apply_override, spec_from_mapping
from widerank_core.spec.schema import Spec
from widerank_core.storage.locations import is_url
from widerank_training.schema import hints, roles
from widerank_training.schema.label import draft_label
from widerank_training.schema.left_out import why_unusable, why_useless
from widerank_training.schema.lists import holds_weights
from widerank_training.schema.live import add_live_features, suits_live_features
from widerank_training.schema.sample import Sample, read_sample
from widerank_training.schema.text import Draft, as_yaml
from widerank_training.schema.types import kind_of

_PLACEHOLDER = " "  # A feature, so that what the user has set can be checked as a spec.


def write_draft(
    patterns: Sequence[str], label: str, overrides: Sequence[str], output: Path, live: bool = False
) -> Draft:
    """Keys that the `overrides` set are kept as they are."""
    stated: dict[str, Any] = {"label": {"column": label}}
    for override in overrides:
        apply_override(override, stated)
    placeholder = {"context": {_PLACEHOLDER: "category"}, "label": {"column": label}}
    # These name features, which are not known yet. They are checked once the draft is whole.
    later = ("item_id=", "user_id=", "data.users=", "data.items=", "crosses=", "target_statistics=")
    given = spec_from_mapping(
        placeholder, [override for override in overrides if not override.startswith(later)]
    )
    given = given.model_copy(update={key: stated.get(key) for key in ("item_id", "user_id")})
    paths = find_files(patterns)
    sample = read_sample(paths, given.data, label)
    if tables := {str(kind): name for kind in TABLE_KINDS if (name := stated.get("data", {}).get(kind))}:
        ids = _draft(sample, given)[0].settings
        joined = {key: getattr(given, key) or ids.get(key) for key in ID_KEYS.values()}
        given = given.model_copy(update=joined | {"data": given.data.model_copy(update=tables)})
        sample = read_sample(paths, given.data, label, tables_of(given))
        stated["data"] |= {
            kind: name if is_url(name) else os.path.relpath(name, output.parent)
            for kind, name in tables.items()
        }
    for feature in given.features.keys() - {_PLACEHOLDER}:
        sample.files[0].require(feature)
    draft, columns = _draft(sample, given)
    if live and not suits_live_features(draft):
        raise WiderankError(
            "live features need a time, a user and an item; name them with --set time, user_id and item_id"
        )
    if live:
        add_live_features(draft, columns, set(map(folded, sample.files[0].columns)))
    name = stated.pop("name", _name_for(paths[0]))
    data = {
        "train": [
            pattern if is_url(pattern) else _from_folder(pattern, output.parent) for pattern in patterns
        ]
    } | stated.pop("data", {})
    others = {key: value for key, value in stated.items() if key not in ("label", "context", "item")}
    draft.settings = {"name": name, "data": data} | draft.settings | others
    sides = {side: {n: f.model_dump() for n, f in getattr(draft, side).items()} for side in SIDES}
    spec_from_mapping(
        draft.settings | sides, [override for override in overrides if override.startswith(later)]
    )
    with replacing(output) as path:
        path.write_text(as_yaml(draft, len(sample.rows)), encoding="utf-8")
    return draft


def _name_for(path: Path) -> str:
    """Without digits, so that the next day's file gives the same name, and suits the same store."""
    names = (
        re.sub(r"[\W\d_]+", "-", text.partition(".")[0]).strip("-")
        for text in (path.name, path.absolute().parent.name)
    )
    return next((name for name in names if name.lower() not in ("", "train", "data", "log", "part")), "model")


def _from_folder(pattern: str, folder: Path) -> str:
    """A spec's paths are relative to its own folder."""
    relative = os.path.relpath(Path(pattern).absolute(), folder.resolve())
    path = str(Path(pattern).absolute()) if relative.startswith("../..") else relative
    return glob.escape(path) if Path(pattern).exists() else path


def _draft(sample: Sample, given: Spec) -> tuple[Draft, Table]:
    label, clicks = draft_label(sample, sample.name_of(given.label.column), given.label)
    draft = Draft(left_out=dict.fromkeys(sample.not_everywhere, "is not in every file"))
    keys = label.model_dump(
        mode="json", exclude_defaults=not label.model_fields_set & {"positive"}, exclude_none=True
    )
    draft.settings["label"] = keys if len(keys) > 1 else label.column
    stated = {folded(name): feature for name, feature in given.features.items()}
    reserved = {folded(name) for name in (label.column, label.out_of, given.weight, given.position) if name}
    features: dict[str, Feature] = {}
    columns: Table = {}
    wrappers = _objects_of_features(sample, stated)
    for name in sample.cells:
        if folded(name) not in reserved and name not in wrappers:
            try:
                found = _read_column(sample, name, stated.get(folded(name)), clicks, given.data.decimal)
            except BadValue as error:
                raise WiderankError(f"{sample.locate(error.index)}, column {name}: {error}") from None
            if isinstance(found, str):
                draft.left_out[name] = found
            else:
                features[name], columns[name] = found
    guessed = [name for name in features if folded(name) not in stated]
    for name, role in roles.companions(guessed, features, columns, sample, clicks).items():
        if not getattr(given, role) and role not in draft.settings:
            draft.settings[role] = name
            del features[name]
    for name in filter(features.__contains__, guessed):
        if why := why_useless(name, features[name], columns[name], clicks, sample):
            draft.left_out[name] = why
            del features[name]
    _assign_roles(draft, features, columns, given)
    if not draft.context and not draft.item:
        reasons = (
            "; ".join(f"{name} {why}" for name, why in draft.left_out.items()) or "it has only the label"
        )
        raise WiderankError(f"{sample.files[0].path} has no column to learn from: {reasons}")
    return draft, columns


def _objects_of_features(sample: Sample, stated: Container[str]) -> set[str]:
    """The columns that other ones replace: an object whose fields are features, or the fields of a map."""
    replaced = set()
    for parent in {name.rpartition(".")[0] for name in sample.files[0].nested} & sample.cells.keys():
        fields = {name for name in sample.files[0].nested if name.startswith(f"{parent}.")}
        is_map = folded(parent) in stated or holds_weights(python_values(sample.cells[parent][:2000]))
        replaced |= fields if is_map else {parent}
    return {name for name in replaced if folded(name) not in stated}


def _read_column(
    sample: Sample, name: str, stated: Feature | None, clicks: Array, decimal: str
) -> tuple[Feature, Column] | str:
    """Its feature and its parsed values, or why it can be no feature."""
    values = python_values(sample.cells[name])
    if not stated and (why := why_unusable(name, values)):
        return why
    feature = stated or kind_of(name, values, clicks, decimal, sample.declared_type(name))
    column = feature.parse_cells(ArrowCells(sample.cells[name], decimal))
    return feature if feature.is_settled else feature.settled_by(column), column


def _assign_roles(draft: Draft, features: dict[str, Feature], columns: Table, given: Spec) -> None:
    if given.item_id in features:
        features[str(given.item_id)] = Category()
    item_id = given.item_id if given.item_id in features else roles.id_of(hints.ITEM, features, columns)
    if given.user_id in features:
        features[str(given.user_id)] = Category()
    user = given.user_id if given.user_id in features else roles.id_of(hints.USER, features, columns)
    sides = {folded(name): given.side_of(name) for name in given.features}
    for name, feature in features.items():
        side, inline = roles.side_of(name, feature, columns, item_id, user)
        if folded(name) in sides:
            side, inline = sides[folded(name)], feature.inline
        getattr(draft, side)[name] = feature.model_copy(update={"inline": inline})
    times = [n for n, f in draft.context.items() if isinstance(f, Time) and roles.orders_the_log(columns[n])]
    # A user's sign-up time is a time too, but not the row's.
    times = [name for name in times if not (user and roles.follows_from(columns[user], columns[name]))]
    chosen = {
        "time": given.time.column if given.time else next(iter(times), None),
        "group": user,
        "user_id": user if user in draft.context and user != item_id else None,
        "item_id": item_id if item_id in draft.item else None,
    }
    draft.settings |= {key: name for key, name in chosen.items() if name}
