"""From a log's sample to a spec."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.errors import BadValue, WiderankError, shown
from widerank_core.features.feature import Feature, each
from widerank_core.features.kinds.category import Category, category
from widerank_core.features.kinds.number import Number
from widerank_core.features.kinds.time import Time
from widerank_core.files import replacing
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.names import folded
from widerank_core.io.paths import find_files
from widerank_core.io.rows import labels
from widerank_core.limits import MAX_TEXT_CHARACTERS
from widerank_core.progress import say
from widerank_core.sections import SIDES
from widerank_core.spec.loading import apply_override, spec_from_mapping
from widerank_core.spec.schema import Label, Spec
from widerank_training.dataset.checks import check_feature
from widerank_training.schema import hints, roles
from widerank_training.schema.sample import Sample, read_sample
from widerank_training.schema.text import Draft, as_yaml
from widerank_training.schema.types import kind_of

_PLACEHOLDER = " "  # A feature, so that what the user has set can be checked as a spec.


def write_draft(patterns: Sequence[str], label: str, overrides: Sequence[str], output: Path) -> Draft:
    """Keys that the `overrides` set are kept as they are."""
    stated: dict[str, Any] = {"label": {"column": label}}
    for override in overrides:
        apply_override(override, stated)
    placeholder = {"context": {_PLACEHOLDER: "category"}, "label": {"column": label}}
    # These name features, which are not known yet. They are checked once the draft is whole.
    later = ("item_id=", "crosses=")
    given = spec_from_mapping(
        placeholder, [override for override in overrides if not override.startswith(later)]
    )
    given = given.model_copy(update={"item_id": stated.get("item_id")})
    paths = find_files(patterns)
    sample = read_sample(paths, given.data, label)
    for feature in given.features.keys() - {_PLACEHOLDER}:
        sample.files[0].require(feature)
    draft = _draft(sample, given)
    name = stated.pop("name", _name_for(paths[0]))
    data = {"train": [_from_folder(pattern, output.parent) for pattern in patterns]} | stated.pop("data", {})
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


def _draft(sample: Sample, given: Spec) -> Draft:
    label_name = sample.files[0].columns[sample.files[0].require(given.label.column)]
    label, clicks = _label(sample, label_name, given.label)
    draft = Draft(left_out=dict.fromkeys(sample.not_everywhere, "is not in every file"))
    draft.settings["label"] = (
        label.column if label == Label(column=label.column) else label.model_dump(mode="json")
    )
    stated = {folded(name): name for name in given.features}
    reserved = {folded(name) for name in (label_name, given.weight, given.position) if name}
    features: dict[str, Feature] = {}
    columns: Table = {}
    for name, cells in sample.cells.items():
        if folded(name) in reserved:
            continue
        feature = given.features.get(stated.get(folded(name), ""))
        try:
            values = python_values(cells)
            if not feature and (why := _unusable(name, values)):
                draft.left_out[name] = why
                continue
            guessed = feature or kind_of(name, values, clicks, given.data.decimal)
            column = guessed.parse_cells(ArrowCells(cells, given.data.decimal))
        except BadValue as error:
            raise WiderankError(f"{sample.locate(error.index)}, column {name}: {error}") from None
        if not feature and (why := _useless(name, guessed, column, values, clicks, sample)):
            draft.left_out[name] = why
        elif not feature and not given.position and _is_position(name, sample):
            draft.settings["position"] = name
        else:
            features[name], columns[name] = guessed, column
    _assign_roles(draft, features, columns, given)
    if not draft.context and not draft.item:
        reasons = (
            "; ".join(f"{name} {why}" for name, why in draft.left_out.items()) or "it has only the label"
        )
        raise WiderankError(f"{sample.files[0].path} has no column to learn from: {reasons}")
    return draft


def _label(sample: Sample, name: str, label: Label) -> tuple[Label, Array]:
    try:
        texts = each(category, python_values(sample.cells[name]))
    except BadValue as error:
        raise WiderankError(f"{sample.locate(error.index)}, column {name}: {error}") from None
    counts = Counter(text.casefold() for text in texts)
    usual = {text.casefold() for text in label.positive + label.negative}
    is_stated = "positive" in label.model_fields_set
    if (
        len(counts) == 2
        and "" not in counts
        and not is_stated
        and (not usual & counts.keys() or "-1" in counts)
    ):
        # The rarer value is the click, unless its own words deny it.
        def negativity(text: str) -> tuple[bool, int]:
            (other,) = counts.keys() - {text.casefold()}
            return hints.denies(text, other), counts[text.casefold()]

        positive, negative = sorted({text.casefold(): text for text in texts}.values(), key=negativity)
        label = Label(column=label.column, positive=(positive,), negative=(negative,))
        say(f"Warning: guessed that {shown(positive)} is the click and {shown(negative)} is not; check that.")
    clicks = ArrowCells(sample.cells[name]).apply(partial(labels, label)).values
    if len(strays := np.flatnonzero(np.isnan(clicks))):
        first = int(strays[np.lexsort((sample.rows[strays], sample.file_numbers[strays]))[0]])
        raise WiderankError(
            f"{sample.locate(first)}, column {name}: {shown(texts[first])} is neither positive nor "
            f"negative, like {len(strays):,} of {len(texts):,} rows. Mend them, or say which values are "
            "which, as in --set 'label.positive=[4, 5]' --set 'label.negative=[1, 2, 3]'"
        )
    if clicks.min() == clicks.max():
        raise WiderankError(
            f"column {name} has a single class: {len(texts):,} rows are all like {shown(texts[0])}"
        )
    return label, clicks


def _unusable(name: str, values: list[Any]) -> str | None:
    if name.startswith("#"):
        return "has a name that starts with #, which a feature's cannot"
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    if any(isinstance(item, dict | list) for item in items):
        return "holds nested objects"
    distinct = {"" if value is None else str(value).strip() for value in values}
    if len(distinct) == 1:
        return "has the same value in every row" if any(distinct) else "is always empty"
    if hints.names_an_id(name) and len(distinct) >= max(20, 0.95 * len(values)):
        return f"has {len(distinct):,} distinct values in {len(values):,} rows, like a row id"
    if hints.names_a_model_output(name):
        return "seems to come from the system that showed the item, and no request will know it"
    if max(map(len, distinct)) > MAX_TEXT_CHARACTERS and any(" " in text for text in distinct):
        return "holds long texts"
    return None


def _useless(
    name: str, feature: Feature, column: Column, values: list[Any], clicks: Array, sample: Sample
) -> str | None:
    if (
        isinstance(feature, Number)
        and len(np.unique(column.values)) == len(column) >= 20
        and not (column.values % 1).any()
    ):
        steps = np.diff(column.values[np.lexsort((sample.rows, sample.file_numbers))])
        if (steps > 0).mean() > 0.99 or (steps < 0).mean() > 0.99 or np.ptp(column.values) < len(column):
            return "numbers the rows"
    finding = check_feature(
        feature, column, clicks, np.arange(len(clicks)) % 2, feature.spellings(values[:2000])
    )
    return finding.text if finding and finding.kind != "missing" else None


def _is_position(name: str, sample: Sample) -> bool:
    try:
        return roles.is_position(name, Number().parse_cells(ArrowCells(sample.cells[name])))
    except BadValue:
        return False


def _assign_roles(draft: Draft, features: dict[str, Feature], columns: Table, given: Spec) -> None:
    if given.item_id in features:
        features[str(given.item_id)] = Category()
    item_id = given.item_id if given.item_id in features else roles.id_of(hints.ITEM, features, columns)
    user = roles.id_of(hints.USER, features, columns)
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
        "time": next(iter(times), None),
        "group": user,
        "item_id": item_id if item_id in draft.item else None,
    }
    draft.settings |= {key: name for key, name in chosen.items() if name}
