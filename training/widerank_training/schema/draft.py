"""From a log's sample to a spec."""

import glob
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from widerank_core.column import Table
from widerank_core.errors import WiderankError
from widerank_core.features.kinds.category import CategoryList
from widerank_core.features.kinds.time import Time, TimeColumn
from widerank_core.files import replacing
from widerank_core.io.cells import ArrowCells
from widerank_core.io.event_rows import as_impressions
from widerank_core.io.formats import open_files, tables_of
from widerank_core.io.joined import JoinedFile
from widerank_core.io.labelled import labelled_sources, read_labelled
from widerank_core.io.log_file import LogFile
from widerank_core.io.logs import open_logs, say_remarks
from widerank_core.io.names import folded
from widerank_core.io.paths import find_files
from widerank_core.progress import say
from widerank_core.sections import SIDES
from widerank_core.sources.catalog import ID_KEYS, TABLE_KINDS
from widerank_core.spec.loading import apply_override, spec_from_mapping
from widerank_core.spec.schema import Spec
from widerank_core.storage.locations import is_url
from widerank_training.dataset.checks.hindsight import find_hindsight, suspects_among
from widerank_training.schema.columns import Drafter
from widerank_training.schema.live import add_live_features, lacking_for_live_features
from widerank_training.schema.sample import Sample, read_sample
from widerank_training.schema.text import Draft, as_yaml

_PLACEHOLDER = " "  # A feature, so that what the user has set can be checked as a spec.
# These need features, which are not known yet. They are checked once the draft is whole.
_CHECKED_LATER = (
    "item_id",
    "user_id",
    "data.users",
    "data.items",
    "crosses",
    "target_statistics",
    "anonymous",
    "time.zone",
    "label.rows",
)
_DOUBT_IN_EVENT_ROWS = 0.1  # Where no label is named like a view, the rows must show it more clearly.


def write_draft(
    patterns: Sequence[str], label: str, overrides: Sequence[str], output: Path, live: bool = False
) -> Draft:
    """Keys that the `overrides` set are kept as they are."""
    stated: dict[str, Any] = {"label": {"column": label}}
    for override in overrides:
        apply_override(override, stated)
    given = _as_spec(stated, label, overrides)
    paths = find_files(patterns)
    files = open_files(paths, given.data, [label])
    drafter, sample = _draft(files, given, stated, live)
    draft = drafter.draft
    for feature in given.features.keys() - {_PLACEHOLDER}:
        sample.files[0].require(feature)
    say_remarks(sample.files)
    _leave_out_hindsight(draft, _with_stated(draft, stated), drafter.columns, paths, sample.all_rows, given)
    if not any(map(draft.features, SIDES)):
        reasons = (
            "; ".join(f"{name} {why}" for name, why in draft.left_out.items()) or "it has only the label"
        )
        raise WiderankError(f"{paths[0]} has no column to learn from: {reasons}")
    if live and (lacking := lacking_for_live_features(draft)):
        raise WiderankError(
            f"live features need a time, a user and an item, and no column seems to be the {lacking[0]}; "
            f"name it with --set {lacking[0]}=COLUMN"
        )
    if live:
        add_live_features(draft, drafter.columns, set(map(folded, sample.files[0].columns)))
    data = {"train": [_from_folder(pattern, output.parent) for pattern in patterns]} | stated.get("data", {})
    for kind in data.keys() & TABLE_KINDS:
        data[kind] = data[kind] if is_url(data[kind]) else os.path.relpath(data[kind], output.parent)
    draft.settings = {"name": _name_for(paths[0]), "data": {}} | _with_stated(draft, stated) | {"data": data}
    time = draft.as_spec(overrides=filter(_is_checked_later, overrides)).time
    if time and not time.zone and _states_no_zone(time, sample):
        draft.guesses.append(
            f"{time.column} states no zone, and is taken as UTC. For local times, set time.zone, such as "
            "Asia/Tokyo, or requests will not match the log"
        )
    for guess in draft.guesses:
        say(f"Check: {guess}.")
    with replacing(output) as path:
        path.write_text(as_yaml(draft, len(sample.rows)), encoding="utf-8")
    return draft


def _states_no_zone(time: TimeColumn, sample: Sample) -> bool:
    cells = ArrowCells(sample.cells[sample.name_of(time.column)][:100])
    in_utc, elsewhere = (
        Time(format=time.format, zone=zone).parse_cells(cells).values for zone in (None, "Asia/Tokyo")
    )
    return bool((in_utc > elsewhere).any())


def _is_checked_later(override: str) -> bool:
    return override.partition("=")[0].strip() in _CHECKED_LATER


def _as_spec(stated: dict[str, Any], label: str, overrides: Sequence[str]) -> Spec:
    placeholder = {"context": {_PLACEHOLDER: "category"}, "label": {"column": label}}
    given = spec_from_mapping(placeholder, [text for text in overrides if not _is_checked_later(text)])
    later = {key: stated[key] for key in ID_KEYS.values() if key in stated}
    if "anonymous" in stated:
        later["anonymous"] = TypeAdapter(CategoryList).validate_python(stated["anonymous"] or ())
    return given.model_copy(update=later)


def _with_stated(draft: Draft, stated: dict[str, Any]) -> dict[str, Any]:
    """The draft's settings, under those that the user has set."""
    label = draft.settings["label"] | {key: stated["label"][key] for key in stated["label"].keys() & {"rows"}}
    settings = draft.settings | {key: value for key, value in stated.items() if key not in SIDES}
    if isinstance(stated.get("time"), dict) and "time" in draft.settings:
        settings["time"] = {"column": draft.settings["time"]} | stated["time"]
    return settings | {"label": label}


def _draft(files: list[LogFile], given: Spec, stated: dict[str, Any], live: bool) -> tuple[Drafter, Sample]:
    """A first draft finds the ids. With them, events become impressions, and the tables are joined."""
    sample = read_sample(files)
    first = Drafter(sample, given, live)
    found = first.draft.settings
    tables = {str(kind): name for kind in TABLE_KINDS if (name := stated.get("data", {}).get(kind))}
    known = {key: getattr(given, key) or found.get(key) for key in ("request", *ID_KEYS.values())}
    given = given.model_copy(update=known | {"data": given.data.model_copy(update=tables)})
    impressions = _as_impressions(files, given, first, stated["label"].get("rows"))
    has_event_rows = impressions != files
    if first.label.stray and not has_event_rows:
        raise first.label.stray
    if not (tables or has_event_rows):
        return first, sample
    side_tables = tables_of(given.model_copy(update={"anonymous": found.get("anonymous", ())}))
    sample = read_sample([JoinedFile(file, side_tables) for file in impressions])
    drafter = Drafter(sample, given, live)
    if has_event_rows:
        drafter.draft.settings["label"]["rows"] = "events"
    return drafter, sample


def _as_impressions(
    files: list[LogFile], given: Spec, first: Drafter, stated_rows: str | None
) -> list[LogFile]:
    label = first.label.label
    if (
        stated_rows == "impressions"
        or label.out_of
        or not (given.item_id and (given.request or given.user_id))
    ):
        return files
    time = first.draft.settings.get("time")
    twin = first.draft.context.get(str(time))
    order = TimeColumn(column=time).completed_by(twin) if time else None
    spec = given.model_copy(update={"label": label, "time": given.time or order})
    if stated_rows or spec.may_have_event_rows:
        return as_impressions(files, spec)
    return as_impressions(files, spec, _DOUBT_IN_EVENT_ROWS)


def _leave_out_hindsight(
    draft: Draft, settings: dict[str, Any], sample: Table, paths: Sequence[Path], rows: int, given: Spec
) -> None:
    """This takes all the rows of an item or a user, so the log is read once more."""
    stated = set(map(folded, given.features))
    with suppress(WiderankError):  # `train` says what is wrong, and checks this again.
        spec = replace(draft, settings=settings).as_spec()
        guessed = {name: f for name, f in spec.features.items() if folded(name) not in stated}
        suspects = suspects_among(spec, guessed, sample)
        unread = spec.features.keys() - {*suspects, *chain(*suspects.values())}
        sources = {name: source for name, source in labelled_sources(spec).items() if name not in unread}
        if suspects:
            batches = read_labelled(open_logs(paths, spec, sources), spec.label, sources)
            draft.left_out |= find_hindsight(suspects, (batch.table for batch in batches), rows)


def _name_for(path: Path) -> str:
    """Without digits, so that the next day's file gives the same name, and suits the same store."""
    names = (
        re.sub(r"[\W\d_]+", "-", text.partition(".")[0]).strip("-")
        for text in (path.name, path.absolute().parent.name)
    )
    return next((name for name in names if name.lower() not in ("", "train", "data", "log", "part")), "model")


def _from_folder(pattern: str, folder: Path) -> str:
    """A spec's paths are relative to its own folder."""
    if is_url(pattern):
        return pattern
    relative = os.path.relpath(Path(pattern).absolute(), folder.resolve())
    path = str(Path(pattern).absolute()) if relative.startswith("../..") else relative
    return glob.escape(path) if Path(pattern).exists() else path
