"""From a spec to a plan and its shards."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from widerank_core.batching import batched
from widerank_core.column import Array, Table, concat_rows, row_count, slice_rows, value_count
from widerank_core.errors import WiderankError
from widerank_core.features.crosses import term_counts
from widerank_core.features.encoder import coverage_by_feature
from widerank_core.features.field import Field
from widerank_core.features.kinds.counter import Counter
from widerank_core.features.layout import Layout, Statistic
from widerank_core.features.vocabulary import ArrayVocabularies, table_digest
from widerank_core.files import save_array
from widerank_core.io.database import database
from widerank_core.io.rows import LABEL, REQUEST, TIME, weights_of
from widerank_core.io.table_files import append_table, read_tables
from widerank_core.limits import MAX_CROSS_TERMS
from widerank_core.live.state import LiveState
from widerank_core.progress import say
from widerank_core.records import write_record
from widerank_core.spec.schema import Cross, Spec
from widerank_core.store.bundle import DataSummary, write_vocabularies
from widerank_training.dataset.checks.columns import check_feature, checked_rows, halves_of, leaking_features
from widerank_training.dataset.checks.hindsight import find_hindsight, suspects_among
from widerank_training.dataset.checks.memory import check_fits
from widerank_training.dataset.checks.unfamiliar import UnfamiliarValues
from widerank_training.dataset.combinations import choose_crosses, choose_statistics
from widerank_training.dataset.encoding.count_tables import count_rows
from widerank_training.dataset.encoding.examples import shard_examples
from widerank_training.dataset.encoding.layout import cross_fields, feature_fields
from widerank_training.dataset.encoding.masking import counts_by_index, mask_rates
from widerank_training.dataset.encoding.shards import downsample_negatives, rounds_per_epoch, write_shards
from widerank_training.dataset.lineage.seen import SeenRows
from widerank_training.dataset.plan import Plan, PreparedData
from widerank_training.dataset.rows.counting import Counts, ValueCounter
from widerank_training.dataset.rows.log import Log
from widerank_training.dataset.rows.spill import concat_shuffled
from widerank_training.dataset.rows.split import Split
from widerank_training.dataset.rows.totals import Totals
from widerank_training.dataset.rows.users import user_in_words, with_capped_users
from widerank_training.dataset.run import Run
from widerank_training.dataset.searches.crosses import Members
from widerank_training.dataset.summary import is_all_new, is_validation_stale, summarise

_VALUES_AT_ONCE = 10_000_000
_STORED_TRAINING_ROWS = 50_000  # For distillation, and the scales of int8.
_LARGE_LOG_ROWS = 300_000


def prepare(run: Run, workers: int) -> None:
    spec = run.spec
    prepared = run.prepared
    previous = run.previous
    log = Log.read(spec, _scratch(prepared), _earlier_state(run), partial(is_validation_stale, run))
    for remark in log.remarks:
        say(remark)
    data = summarise(run, log)
    totals, counts = _scan(run, log, data)
    held_out = _hold_out(log, prepared, spec.user_id)
    say(f"{totals.rows:,} rows to train on ({totals.positives:,} positive), {held_out:,} held out")
    data = data.model_copy(update={"leaks": _check_features(run, log)})
    vocabularies = _vocabularies(spec, counts)
    fields = feature_fields(spec, prepared.sample, vocabularies, previous.layout if previous else None)
    layout = _lay_out(
        run, fields, choose_crosses(run, fields), choose_statistics(run, fields, totals.rows), totals
    )
    plan = _encode(run, log, layout, totals, counts, data, workers)
    write_record(prepared.plan_file, plan)


def prepare_refit(
    run: Run, trial: PreparedData, statistics: Sequence[Members], with_validation: bool, workers: int
) -> None:
    """The same again with what the `trial` chose, and perhaps with its validation rows to train on."""
    spec = run.spec
    prepared = run.prepared
    previous = run.previous
    shutil.rmtree(prepared.folder, ignore_errors=True)
    log = Log.read(spec, _scratch(prepared), _earlier_state(run), None)
    if trial.plan.data.tested_on_validation_files:
        log = replace(log, split=Split())
    elif with_validation:
        log = replace(log, split=replace(log.split, validation=log.split.test))
    totals, counts = _scan(run, log, trial.plan.data)
    for table in log.held_out():
        append_table(prepared.state.held_out_file, table)
    for part in ("validation", "test"):
        shutil.copyfile(trial.state.sample_file(part), prepared.state.sample_file(part))
    fields = feature_fields(
        spec, prepared.sample, _vocabularies(spec, counts), previous.layout if previous else None
    )
    crosses = [Cross(features=cross.features, hash_buckets=cross.size) for cross in trial.plan.layout.crosses]
    layout = _lay_out(run, fields, crosses, statistics, totals)
    plan = _encode(run, log, layout, totals, counts, trial.plan.data, workers)
    write_record(prepared.plan_file, plan.model_copy(update={"mask_rates": trial.plan.mask_rates}))


def _earlier_state(run: Run) -> LiveState:
    return LiveState.load(run.previous.bundle.folder) if run.previous else LiveState()


def _scratch(prepared: PreparedData) -> Path:
    prepared.state.folder.mkdir(parents=True)
    (prepared.folder / "parsed").mkdir()
    return prepared.folder / "parsed"


def _encode(
    run: Run,
    log: Log,
    layout: Layout,
    totals: Totals,
    counts: dict[str, Counts],
    data: DataSummary,
    workers: int,
) -> Plan:
    """Write the vocabularies, the statistics' table and the shards."""
    spec = run.spec
    prepared = run.prepared
    scratch = run.prepared.folder / "parsed"
    tables = {table_digest(keys): keys for keys in _vocabularies(spec, counts).values()}
    write_vocabularies(prepared.trained, tables)
    frequencies = {name: of_feature.vocabulary(spec.training)[1] for name, of_feature in counts.items()}
    save_array(prepared.folder / "value-counts.npy", counts_by_index(layout, frequencies))
    rows = (_usable(table, spec, layout) for table in log.training())
    if layout.target_statistics:
        is_new = bool(run.previous and is_all_new(data, run.previous.bundle.manifest.data))
        counted = count_rows(
            scratch / "counts", layout, _in_large_tables(log), totals.rows, run.previous, is_new
        )
        counted.served.save(prepared.trained)
        rows = (counted.with_other_counts(table) for table in rows)

    checks = 8 if totals.rows > _LARGE_LOG_ROWS else 4
    terms = term_counts(layout.crossed, prepared.sample, row_count(prepared.sample)).mean()
    kept_rows = totals.positives + (totals.rows - totals.positives) * spec.training.negative_rate
    values = kept_rows * (log.rows.values / log.rows.rows + terms + 2 * len(layout.statistics))
    pieces = chain.from_iterable(shard_examples(layout, tables, table) for table in rows)
    shards = workers * rounds_per_epoch(values, workers, checks)
    shard_rows = write_shards(prepared.shards, pieces, shards, spec.training.seed)
    shutil.rmtree(scratch)

    training, later = (
        coverage_by_feature(layout.fields, ArrayVocabularies(tables), rows)
        for rows in (prepared.sample, prepared.validation)
    )
    return Plan(
        layout=layout,
        training_rows=totals.rows,
        click_rate=totals.positive_weight / totals.weight,
        class_weights=totals.class_weights,
        shard_rows=tuple(shard_rows),
        checks_per_epoch=checks,
        wide_terms=terms + sum(prepared.sample[field.feature].lengths.mean() for field in layout.fields),
        mask_rates=mask_rates(spec, training, later, sum(shard_rows)),
        spellings=log.spellings,
        data=data,
    )


def _in_large_tables(log: Log) -> Iterator[Table]:
    return map(concat_rows, batched(log.training(), value_count, _VALUES_AT_ONCE))


def _scan(run: Run, log: Log, data: DataSummary) -> tuple[Totals, dict[str, Counts]]:
    """One pass over the training rows. It stores their value counts, their fingerprints and a sample."""
    spec = run.spec
    previous = run.previous
    prepared = run.prepared
    if previous:
        previous.carry_rows(log, is_all_new(data, previous.bundle.manifest.data))
    learned = [name for name, feature in spec.features.items() if feature.learns_vocabulary]
    totals = Totals.for_log(log)
    seen = previous.state.seen() if previous else SeenRows()
    with database(prepared.folder) as connection:
        counter = ValueCounter(connection, learned, previous.state.counts(learned) if previous else {})
        for table in _in_large_tables(log):
            for reader in (totals, seen, counter):
                reader.add(table)
        totals.check_classes(spec.label)
        counts = {name: counter.totals(name, spec.training) for name in learned}
    prepared.state.save_counts(counts)
    prepared.state.save_seen(seen)
    log.live_state.save(prepared.trained)
    append_table(prepared.folder / "sample", concat_shuffled(totals.samples))
    totals.samples.clear()
    append_table(
        prepared.state.sample_file("training"), slice_rows(prepared.sample, 0, _STORED_TRAINING_ROWS)
    )
    return totals, counts


def _hold_out(log: Log, prepared: PreparedData, user: str | None) -> int:
    """Store all held-out rows, for the next warm start, and a sample of each part. Returns their number."""
    state = prepared.state
    apart = log.validation_files
    rows = 0
    for table in log.held_out():
        append_table(state.held_out_file, table)
        rows += row_count(table)
    split = Split.of_validation_files(apart) if apart else log.split
    for part in ("validation", "test"):
        sample = split.sample(
            part, apart or log.rows, apart.tables() if apart else read_tables(state.held_out_file)
        )
        if not weights_of(sample).any():
            raise WiderankError(
                f"no {part} row has a weight above 0: too few rows are held out to judge a model"
            )
        if user:
            sample, capped = with_capped_users(sample, user)
            for key in capped:
                who = user_in_words(key, log.spellings[user])
                say(f"So many {part} rows are from {who} that they are weighted down to a fifth")
        append_table(state.sample_file(part), sample)
    return apart.rows if apart else rows


def _vocabularies(spec: Spec, counts: dict[str, Counts]) -> dict[str, Array]:
    learned = {name: of_feature.vocabulary(spec.training)[0] for name, of_feature in counts.items()}
    return learned | {n: keys for n, f in spec.features.items() if (keys := f.fixed_vocabulary) is not None}


def _lay_out(
    run: Run, fields: list[Field], crosses: list[Cross], statistics: Sequence[Members], totals: Totals
) -> Layout:
    spec = run.spec
    earlier = run.previous.layout if run.previous else None
    layout = Layout.arrange(
        fields, cross_fields(spec, crosses, fields, run.prepared.sample, totals.rows, earlier)
    )
    # A warm start keeps the rate, so that each input keeps its meaning.
    click_rate = earlier.click_rate if earlier and earlier.statistics else totals.positives / totals.rows
    counted = [Statistic(features=of, side=spec.side_of_all(of)) for of in statistics]
    # An item's counter changes between requests, so it cannot be cached with the item.
    counted += [
        Statistic(features=f.by, side="context" if name in spec.context else "pair", counter=name)
        for name, f in sorted(spec.live_features.items())
        if isinstance(f, Counter)
    ]
    layout = layout.with_statistics(counted, click_rate)
    check_fits(spec, layout)
    return layout


def _check_features(run: Run, log: Log) -> dict[str, str]:
    """Warns of what looks wrong, and returns the leaks. One that is new shows in the latest rows alone."""
    spec = run.spec
    prepared = run.prepared
    sample = run.prepared.sample
    if run.previous:
        watch = UnfamiliarValues(run.previous.bundle, spec)
        watch.add(
            sample, lambda name, row: spec.features[name].to_raw(sample[name].take(row), log.spellings[name])
        )
        watch.warn()
    rows = checked_rows(prepared.sample)
    labels = rows[LABEL].values
    halves = halves_of(rows)
    features = {name: feature for name, feature in spec.features.items() if not feature.is_live}
    for name, feature in features.items():
        if finding := check_feature(feature, rows[name], labels, halves, log.spellings[name]):
            advice = " Remove it, unless it is known before the click." if finding.kind == "leak" else ""
            say(f"Warning: {name} {finding.text}.{advice}")
    latest = checked_rows(prepared.state.sample("test", spec))
    doubted = {name: feature for name, feature in features.items() if not feature.known_before}
    suspects = suspects_among(spec, doubted, rows)
    tables = log.rows.tables([*suspects, *chain(*suspects.values()), TIME, REQUEST])
    leaks = leaking_features(doubted, latest) | leaking_features(doubted, rows)
    return leaks | find_hindsight(suspects, tables, log.rows.rows)


def _usable(table: Table, spec: Spec, layout: Layout) -> Table:
    for cross in layout.crosses:
        if (terms := term_counts([cross.features], table, row_count(table)).max(initial=0)) > MAX_CROSS_TERMS:
            raise WiderankError(
                f"the cross {cross.name} has {terms:,.0f} terms in one row, past the limit "
                f"of {MAX_CROSS_TERMS:,}; shorten its lists or drop it"
            )
    return downsample_negatives(table, spec.training) if spec.training.negative_rate < 1 else table
