"""A run's rows on disk, as training, validation and test rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from widerank_core.column import Table, keep_rows, row_count
from widerank_core.errors import WiderankError
from widerank_core.events.records import PERIOD_KEY
from widerank_core.features.kinds.time import Time
from widerank_core.io.labelled import labelled_sources, read_labelled
from widerank_core.io.paths import find_files
from widerank_core.io.rows import Source, open_logs, read_batches
from widerank_core.io.table_files import read_tables
from widerank_core.live.definitions import definitions
from widerank_core.live.replay import Replay
from widerank_core.live.state import LiveState
from widerank_core.progress import progress_bar, say
from widerank_core.sections import SIDES
from widerank_core.spec.schema import Spec
from widerank_training.dataset.spellings import SpellingsByFeature, note_spellings
from widerank_training.dataset.spill import Spill
from widerank_training.dataset.split import Split

SERVED_AT = "#served at"  # In place of a `time`, for the gate's check of each day.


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


def spill_files(
    folder: Path,
    paths: Sequence[Path],
    spec: Spec,
    sources: dict[str, Source],
    start: LiveState,
    spellings: SpellingsByFeature | None = None,
) -> tuple[Spill, LiveState]:
    """Also returns the live state at the files' end, from that at their `start`."""
    files, periods = open_logs(paths, spec, sources), list(filter(None, map(logged_period, paths)))
    replay = Replay(
        spec,
        paths,
        start,
        folder.with_name(f"{folder.name}-replay"),
        max((until for _, until in periods), default=None),
    )
    sources = sources | replay.sources()

    def tables() -> Iterator[Table]:
        rows = 0
        with progress_bar(None) as show:
            for batch in read_labelled(files, spec.label, sources):
                if spellings is not None:
                    note_spellings(spellings, batch, spec.features)
                rows += row_count(batch.table)
                show(rows, f"Reading {batch.file.path.name}: {rows:,} rows")
                yield batch.table

    spill = Spill.write(folder, tables(), spec.features)
    if not spill.rows:
        raise WiderankError(f"{', '.join(map(str, paths[:3]))} has no rows")
    return spill, replay.end


@dataclass(frozen=True)
class Log:
    rows: Spill
    validation_files: Spill | None  # If they supply the validation and test rows.
    split: Split  # Of `rows`.
    spellings: SpellingsByFeature
    carried: Path  # For a warm start: the rows that the previous run held out.
    live_state: LiveState  # At the end of `rows`.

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
        rows, state = spill_files(folder / "training", training, spec, sources, start, spellings)
        for definition in definitions(spec):
            spellings[definition.name] = (
                spellings[definition.sources[-1]] if definition.feature.is_list else {}
            )
        apart = None
        if validation and is_stale:
            apart = spill_files(folder / "validation", validation, spec, sources, state)[0]
        if apart and is_stale and is_stale(rows, apart):
            say("data.validation is older than these rows, so some of them are held out in its place")
            apart = None
        if apart:  # What is frequent in training is no duplicate among the validation rows either.
            apart = replace(apart, frequent=np.union1d(apart.frequent, rows.frequent))
        (folder / "carried").touch()
        return cls(
            rows, apart, Split() if apart else Split.of_log(rows), spellings, folder / "carried", state
        )

    def training(self) -> Iterator[Table]:
        for table in self.rows.tables():
            yield keep_rows(table, self.split.is_in("training", table))
        yield from read_tables(self.carried)

    def held_out(self) -> Iterator[Table]:
        """Those of the training files. With validation files, none."""
        return (keep_rows(table, ~self.split.is_in("training", table)) for table in self.rows.tables())


def logged_period(path: Path) -> tuple[float, float] | None:
    """Of a file that `dataset` wrote."""
    is_parquet = path.suffix.lower() in (".parquet", ".pq") and path.stat().st_size
    metadata = (pq.read_schema(path).metadata or {}) if is_parquet else {}
    if PERIOD_KEY not in metadata:
        return None
    since, until = map(float, metadata[PERIOD_KEY].split())
    return since, until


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
