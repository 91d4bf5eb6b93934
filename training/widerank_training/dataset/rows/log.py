"""A run's rows on disk, as training, validation and test rows."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from widerank_core.column import Column, Table, keep_rows, row_count
from widerank_core.errors import WiderankError, shown
from widerank_core.features.kinds.time import Time
from widerank_core.io.labelled import labelled_sources, read_labelled
from widerank_core.io.log_file import LogFile
from widerank_core.io.logs import open_logs
from widerank_core.io.parquet import logged_period
from widerank_core.io.paths import find_files
from widerank_core.io.rows import Source, read_batches
from widerank_core.io.table_files import read_tables
from widerank_core.live.definitions import definitions
from widerank_core.live.replay import Replay
from widerank_core.live.state import LiveState
from widerank_core.progress import progress_bar
from widerank_core.sections import SIDES
from widerank_core.spec.schema import Spec
from widerank_training.dataset.rows.spellings import SpellingsByFeature, note_spellings
from widerank_training.dataset.rows.spill import ROW, Spill, sampled
from widerank_training.dataset.rows.split import Split
from widerank_training.dataset.rows.users import user_counts, user_in_words

SERVED_AT = "#served at"  # In place of a `time`, for the gate's check of each day.
_ROWS_TO_COUNT_USERS = 1_000_000


def log_files(spec: Spec) -> tuple[list[Path], list[Path]]:
    """The training files and the validation files. A file that both lists match is only for validation."""
    if not spec.data.train:
        raise WiderankError(
            "no log to train on: set data.train in the spec, or pass --train (DATA= with make)"
        )
    validation = find_files(spec.data.validation)
    reserved = {path.resolve() for path in validation}
    training = [path for path in find_files(spec.data.train) if path.resolve() not in reserved]
    if not training:
        raise WiderankError("data.validation names every training file; held-out rows must not be trained on")
    return training, validation


@dataclass(frozen=True)
class Reading:
    rows: Spill
    replay: Replay
    files: list[LogFile]


def spill_files(
    folder: Path,
    paths: Sequence[Path],
    spec: Spec,
    sources: dict[str, Source],
    start: LiveState,
    spellings: SpellingsByFeature | None = None,
    ignored_users: Sequence[int] = (),
) -> Reading:
    """`start` is the live state before the files."""
    files = open_logs(paths, spec, sources)
    served_until = max((until for _, until in filter(None, map(logged_period, paths))), default=None)
    folder.mkdir()
    replay = Replay(spec, paths, start, folder / "replay", served_until, ignored_users)
    sources = sources | replay.sources()

    def tables() -> Iterator[Table]:
        rows = 0
        with progress_bar(None) as show:
            for batch in read_labelled(files, spec.label, sources):
                if spellings is not None:
                    note_spellings(spellings, batch, spec.features)
                table = batch.table
                numbers = Column(np.arange(rows, rows + row_count(table)))
                rows += row_count(table)
                show(rows, f"Reading {batch.file.path.name}: {rows:,} rows")
                if ignored_users:
                    is_ignored = np.isin(table[str(spec.user_id)].values, np.array(ignored_users, np.uint64))
                    table = keep_rows(table | {ROW: numbers}, ~is_ignored)
                if row_count(table):
                    yield table

    spill = Spill.write(folder / "rows", tables(), spec.features)
    if not spill.rows:
        raise WiderankError(f"{', '.join(map(str, paths[:3]))} has no rows")
    return Reading(spill, replay, files)


def _without_robots(
    read: Callable[..., Reading], spec: Spec, spellings: SpellingsByFeature, remarks: list[str]
) -> Reading:
    """A log that has any is read again, as they have moved the counters too."""
    reading = read()
    remarks += [remark for file in reading.files for remark in file.remarks()]
    if not (user := spec.user_id):
        return reading
    share = reading.rows.share_for(_ROWS_TO_COUNT_USERS)
    users = user_counts((sampled(table, share) for table in reading.rows.tables([user])), user, share)
    for text, of_rows in users.stand_ins(spellings[user]).items():
        remarks.append(
            f"Warning: {of_rows:.1%} of the rows have the {user} {shown(text)}. If it means no user, list it "
            "under `anonymous`; until then they all share one history and one arm of an experiment."
        )
    robots = users.robots()
    for key, (negatives, positives) in robots.items():
        remarks.append(
            f"Warning: {user_in_words(key, spellings[user])} looks like a robot: {positives:,} of its "
            f"{negatives + positives:,} rows are positive. They are left out."
        )
    if not robots:
        return reading
    shutil.rmtree(reading.rows.folder.parent)
    return read(ignored_users=list(robots))


@dataclass(frozen=True)
class Log:
    rows: Spill
    validation_files: Spill | None  # If they supply the validation and test rows.
    split: Split  # Of `rows`.
    spellings: SpellingsByFeature
    carried: Path  # For a warm start: the rows that the previous run held out.
    live_state: LiveState  # At the end of `rows`.
    remarks: list[str]  # What the user should know of how it was read.

    @classmethod
    def read(
        cls, spec: Spec, folder: Path, start: LiveState, is_stale: Callable[[Spill, Spill], bool] | None
    ) -> "Log":
        """`is_stale(training rows, validation rows)` says whether to set the validation files aside.

        Without it, they are not read.
        """
        training, validation = log_files(spec)
        sources = labelled_sources(spec)
        if not spec.time and all(map(logged_period, training)):
            sources[SERVED_AT] = Source("served_at", Time().parse_cells, required=False)
        spellings: SpellingsByFeature = {}
        if is_stale:  # A column that they lack then stops the run at its start.
            open_logs(validation, spec, sources)
        remarks: list[str] = []
        read = partial(spill_files, folder / "training", training, spec, sources, start, spellings)
        reading = _without_robots(read, spec, spellings, remarks)
        reading.replay.stray_times.check()
        rows = reading.rows
        state = reading.replay.end
        for definition in definitions(spec):
            spellings[definition.name] = (
                spellings[definition.sources[-1]] if definition.feature.is_list else {}
            )
        apart = None
        if validation and is_stale:
            read = partial(spill_files, folder / "validation", validation, spec, sources, state)
            apart = _without_robots(read, spec, spellings, remarks).rows
        if apart and is_stale and is_stale(rows, apart):
            remarks.append(
                "data.validation is older than these rows, so some of them are held out in its place"
            )
            apart = None
        if apart:  # What is frequent in training is no duplicate among the validation rows either.
            apart = replace(apart, frequent=np.union1d(apart.frequent, rows.frequent))
        (folder / "carried").touch()
        split = Split() if apart else Split.of_log(rows)
        return cls(rows, apart, split, spellings, folder / "carried", state, list(dict.fromkeys(remarks)))

    def training(self) -> Iterator[Table]:
        for table in self.rows.tables():
            yield keep_rows(table, self.split.is_in("training", table))
        yield from read_tables(self.carried)

    def held_out(self) -> Iterator[Table]:
        """Those of the training files. With validation files, none."""
        return (keep_rows(table, ~self.split.is_in("training", table)) for table in self.rows.tables())


def with_settled_features(spec: Spec, earlier: Spec | None) -> Spec:
    """Fill in what the spec leaves to the log, such as a vector's length."""
    features = dict(spec.features)
    for name, feature in spec.features.items():
        if not feature.is_settled:
            sources = {name: Source(name, feature.parse_cells)}
            batches = (
                b
                for file in open_logs(log_files(spec)[0], spec, sources)
                for b in read_batches(file, sources)
            )
            attempts = (feature.settled_by(batch.table[name]) for batch in batches)
            before = earlier.features.get(name) if earlier else None
            found = next((attempt for attempt in attempts if attempt.is_settled), before)
            if not found or found.type != feature.type:
                raise WiderankError(
                    f"column {name} is always empty; remove it, or state its length in the spec"
                )
            features[name] = found
    sides = {side: {name: features[name] for name in getattr(spec, side)} for side in SIDES}
    return Spec.model_validate({key: getattr(spec, key) for key in Spec.model_fields} | sides)
