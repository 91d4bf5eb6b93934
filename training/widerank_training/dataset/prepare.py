"""From a spec to a plan and its shards."""

import shutil
from functools import partial
from itertools import chain

from widerank_core.batching import batched
from widerank_core.column import Array, Table, concat_rows, row_count, slice_rows, value_count
from widerank_core.errors import WiderankError
from widerank_core.features.crosses import term_counts
from widerank_core.features.encoder import coverage_by_feature
from widerank_core.features.field import Field
from widerank_core.features.layout import Layout
from widerank_core.features.vocabulary import ArrayVocabularies, table_digest
from widerank_core.files import save_array
from widerank_core.io.database import database
from widerank_core.io.rows import LABEL, weights_of
from widerank_core.io.table_files import append_table, read_tables
from widerank_core.limits import MAX_CROSS_TERMS
from widerank_core.progress import say
from widerank_core.records import write_record
from widerank_core.spec.loading import in_yaml
from widerank_core.spec.schema import Cross, Spec
from widerank_core.store.bundle import write_vocabularies
from widerank_training.dataset.checks import check_feature, checked_rows, halves_of, leaking_features
from widerank_training.dataset.counting import Counts, ValueCounter
from widerank_training.dataset.cross_search import find_crosses
from widerank_training.dataset.examples import encode_examples
from widerank_training.dataset.layout import cross_fields, feature_fields
from widerank_training.dataset.log import Log
from widerank_training.dataset.masking import counts_by_index, mask_rates
from widerank_training.dataset.memory import check_fits
from widerank_training.dataset.plan import Plan, PreparedData
from widerank_training.dataset.run import Run
from widerank_training.dataset.seen import SeenRows
from widerank_training.dataset.shards import downsample_negatives, rounds_per_epoch, write_shards
from widerank_training.dataset.spill import concat_shuffled
from widerank_training.dataset.split import Split, with_more_validation
from widerank_training.dataset.state import TrainingState
from widerank_training.dataset.statistics import TrainingStatistics
from widerank_training.dataset.summary import is_all_new, is_validation_stale, summarise
from widerank_training.dataset.unfamiliar import UnfamiliarValues

_VALUES_AT_ONCE = 10_000_000
_STORED_TRAINING_ROWS = 8_192  # For the scales of int8.
_LARGE_LOG_ROWS = 300_000


def prepare(run: Run, workers: int) -> None:
    spec, prepared, previous = run.spec, run.prepared, run.previous
    scratch = prepared.folder / "parsed"
    scratch.mkdir()
    prepared.state.folder.mkdir(parents=True)
    log = Log.read(spec, scratch, partial(is_validation_stale, run))
    data = summarise(run, log)
    if previous:
        previous.carry_rows(log, is_all_new(data, previous.bundle.manifest.data))

    statistics, counts = _scan(run, log, prepared.state)
    append_table(prepared.folder / "sample", concat_shuffled(statistics.samples))
    statistics.samples.clear()
    held_out = _hold_out(log, prepared)
    say(f"{statistics.rows:,} rows to train on ({statistics.positives:,} positive), {held_out:,} held out")
    leaks = _check_features(spec, prepared, log)
    if previous:
        watch = UnfamiliarValues(previous.bundle, spec)
        watch.add(
            prepared.sample,
            lambda name, row: spec.features[name].to_raw(
                prepared.sample[name].take(row), log.spellings[name]
            ),
        )
        watch.warn()

    layout, tables = _lay_out(run, counts, statistics.rows)
    checks = 8 if statistics.rows > _LARGE_LOG_ROWS else 4
    terms = term_counts(layout.crossed, prepared.sample, row_count(prepared.sample)).mean()
    kept_rows = statistics.positives + (statistics.rows - statistics.positives) * spec.training.negative_rate
    shards = workers * rounds_per_epoch(
        kept_rows * (log.rows.values / log.rows.rows + terms), workers, checks
    )
    pieces = (encode_examples(layout, tables, _usable(table, spec, layout)) for table in log.training())
    shard_rows = write_shards(prepared.shards, chain.from_iterable(pieces), shards, spec.training.seed)
    shutil.rmtree(scratch)

    training, later = (
        coverage_by_feature(layout.fields, ArrayVocabularies(tables), rows)
        for rows in (prepared.sample, prepared.validation)
    )
    plan = Plan(
        layout=layout,
        training_rows=statistics.rows,
        click_rate=statistics.positive_weight / statistics.weight,
        class_weights=statistics.class_weights,
        shard_rows=tuple(shard_rows),
        checks_per_epoch=checks,
        wide_terms=terms + sum(prepared.sample[field.feature].lengths.mean() for field in layout.fields),
        mask_rates=mask_rates(spec, training, later, sum(shard_rows)),
        spellings=log.spellings,
        data=data.model_copy(update={"leaks": leaks}),
    )
    write_record(prepared.plan_file, plan)


def _scan(run: Run, log: Log, state: TrainingState) -> tuple[TrainingStatistics, dict[str, Counts]]:
    """One pass over the training rows. Their value counts and fingerprints also go into the state."""
    spec, previous = run.spec, run.previous
    learned = [name for name, feature in spec.features.items() if feature.learns_vocabulary]
    statistics, seen = TrainingStatistics.for_log(log), previous.state.seen() if previous else SeenRows()
    with database(run.prepared.folder) as connection:
        counter = ValueCounter(connection, learned, previous.state.counts(learned) if previous else {})
        for table in map(concat_rows, batched(log.training(), value_count, _VALUES_AT_ONCE)):
            for reader in (statistics, seen, counter):
                reader.add(table)
        statistics.check_classes(spec.label)
        counts = {name: counter.totals(name, spec.training) for name in learned}
    state.save_counts(counts)
    state.save_seen(seen)
    return statistics, counts


def _hold_out(log: Log, prepared: PreparedData) -> int:
    """Store all held-out rows, for the next warm start, and a sample of each part. Returns their number."""
    state, apart, rows = prepared.state, log.validation_files, 0
    for table in log.held_out():
        append_table(state.held_out_file, table)
        rows += row_count(table)
    append_table(state.sample_file("training"), slice_rows(prepared.sample, 0, _STORED_TRAINING_ROWS))
    split = Split.of_validation_files(apart) if apart else log.split
    for part in ("validation", "test"):
        sample = split.sample(
            part, apart or log.rows, apart.tables() if apart else read_tables(state.held_out_file)
        )
        if not weights_of(sample).any():
            raise WiderankError(
                f"no {part} row has a weight above 0: too few rows are held out to judge a model"
            )
        append_table(state.sample_file(part), sample)
    return apart.rows if apart else rows


def _lay_out(run: Run, counts: dict[str, Counts], rows: int) -> tuple[Layout, dict[str, Array]]:
    """Choose the vocabularies, fields and crosses.

    Returns the layout, and the vocabularies by their digests.
    """
    spec, prepared, previous = run.spec, run.prepared, run.previous
    chosen = {name: of_feature.vocabulary(spec.training) for name, of_feature in counts.items()}
    vocabularies = {name: keys for name, (keys, _) in chosen.items()}
    vocabularies |= {n: keys for n, f in spec.features.items() if (keys := f.fixed_vocabulary) is not None}
    earlier = previous.layout if previous else None
    fields = feature_fields(spec, prepared.sample, vocabularies, earlier)
    crosses = _crosses(run, fields)
    layout = Layout.arrange(fields, cross_fields(spec, crosses, fields, prepared.sample, rows, earlier))
    check_fits(spec, layout)
    tables = {table_digest(keys): keys for keys in vocabularies.values()}
    write_vocabularies(prepared.trained, tables)
    by_index = counts_by_index(layout, {name: frequencies for name, (_, frequencies) in chosen.items()})
    save_array(prepared.folder / "value-counts.npy", by_index)
    return layout, tables


def _check_features(spec: Spec, prepared: PreparedData, log: Log) -> tuple[str, ...]:
    """Warns of what looks wrong, and returns the leaks. One that is new shows in the latest rows alone."""
    rows = checked_rows(prepared.sample)
    labels, halves = rows[LABEL].values, halves_of(rows)
    for name, feature in spec.features.items():
        if finding := check_feature(feature, rows[name], labels, halves, log.spellings[name]):
            advice = " Remove it, unless it is known before the click." if finding.kind == "leak" else ""
            say(f"Warning: {name} {finding.text}.{advice}")
    latest = checked_rows(prepared.state.sample("test", spec))
    return tuple(sorted(leaking_features(spec.features, rows) | leaking_features(spec.features, latest)))


def _crosses(run: Run, fields: list[Field]) -> list[Cross]:
    spec, previous = run.spec, run.previous
    if not spec.model.has_wide:
        return []
    if spec.crosses is not None:
        return list(spec.crosses)
    if previous:
        kept = (cross for cross in previous.layout.crosses if set(cross.features) <= set(spec.features))
        return [Cross(features=cross.features) for cross in kept]
    rows = run.prepared.sample, run.prepared.validation
    fields = [field for field in fields if spec.features[field.feature].joins_crosses]
    found = find_crosses(fields, *(rows if spec.data.validation else with_more_validation(*rows)))
    lines = [f"  - {in_yaml(g.members)}  # validation loss -{g.share:.2%}" for g in found]
    heading = "Found these crosses; paste them into the spec to keep them:\ncrosses:"
    say("\n".join([heading, *lines]) if found else "No cross helps on validation rows:\ncrosses: []")
    return [Cross(features=gain.members) for gain in found]


def _usable(table: Table, spec: Spec, layout: Layout) -> Table:
    for cross in layout.crosses:
        if (terms := term_counts([cross.features], table, row_count(table)).max(initial=0)) > MAX_CROSS_TERMS:
            raise WiderankError(
                f"the cross {cross.name} has {terms:,.0f} terms in one row, past the limit "
                f"of {MAX_CROSS_TERMS:,}; shorten its lists or drop it"
            )
    return downsample_negatives(table, spec.training) if spec.training.negative_rate < 1 else table
