"""From a spec to a plan and its shards."""

import shutil
from collections.abc import Sequence

import numpy as np

from widerank_core.column import Array, Table, row_count, slice_rows
from widerank_core.crosses import term_counts
from widerank_core.encoding import Encoder, pieces
from widerank_core.errors import WiderankError
from widerank_core.files import append_table, write_record
from widerank_core.layout import Field, Layout
from widerank_core.limits import MAX_CROSS_TERMS
from widerank_core.progress import say
from widerank_core.spec import Cross, Spec
from widerank_core.spec_file import in_yaml
from widerank_core.values import MISSING_KEY, category_keys
from widerank_core.vocabulary import ArrayVocabularies, table_digest
from widerank_training.logs.rows import LABEL
from widerank_training.preparing import shards
from widerank_training.preparing.checks import check_feature
from widerank_training.preparing.counting import count_values
from widerank_training.preparing.cross_search import find_crosses
from widerank_training.preparing.fields import cross_fields, feature_fields
from widerank_training.preparing.log import Log
from widerank_training.preparing.masking import MaskRates, mask_rates, row_counts, with_newcomers
from widerank_training.preparing.memory import check_fits
from widerank_training.preparing.plan import Plan, Prepared
from widerank_training.preparing.seen import SeenRows
from widerank_training.preparing.survey import Survey
from widerank_training.state import TrainingState
from widerank_training.warm_start import WarmStart

_CHECKED_ROWS = 50_000
_LARGE_LOG_ROWS = 300_000


def prepare(spec: Spec, prepared: Prepared, warm: WarmStart | None, workers: int) -> None:
    scratch, state = prepared.folder / "parsed", TrainingState(prepared.state)
    scratch.mkdir()
    state.folder.mkdir()
    log = Log.read(spec, scratch)
    if warm:
        warm.carry_rows(log)

    survey = Survey(log, warm.state.seen() if warm else SeenRows(), state.held_out_file)
    learned = [name for name, feature in spec.features.items() if feature.learns_vocabulary]
    earlier_counts = warm.state.counts(learned) if warm else {}
    counts = count_values(survey.training_tables(), learned, earlier_counts, spec.training, scratch)
    survey.check_classes(spec.label)
    state.save_counts(counts)
    state.save_seen(survey.seen)
    sample, held_out, rows = survey.sample(), survey.held_out(), survey.training_rows
    say(f"{rows:,} rows to train on ({survey.positives:,} positive), {survey.held_out_rows:,} held out")
    _report_findings(spec, sample, log)

    chosen = {name: counts.pop(name).vocabulary(spec.training) for name in learned}
    keys = {name: pair[0] for name, pair in chosen.items()}
    keys |= {name: _listed_keys(feature.values) for name, feature in spec.features.items() if feature.values}
    earlier = warm.layout if warm else None
    fields = feature_fields(spec, sample, keys, earlier)
    crosses = _crosses(spec, fields, sample, held_out, warm)
    layout = Layout.arrange(fields, cross_fields(spec, crosses, fields, sample, rows, earlier))
    check_fits(spec, layout)

    encoder = Encoder(layout)
    vocabularies = ArrayVocabularies({table_digest(table): table for table in keys.values()})
    checks = 8 if rows > _LARGE_LOG_ROWS else 4
    terms = term_counts([cross.features for cross in crosses], sample, row_count(sample)).mean()
    kept_rows = survey.positives + (rows - survey.positives) * spec.training.negative_rate
    values = kept_rows * (log.rows.values / log.rows.rows + terms)
    encoded = (
        piece
        for table in log.training()
        for piece in shards.encode_pieces(encoder, vocabularies, _usable(table, spec, crosses))
    )
    count = workers * shards.rounds_per_epoch(values, workers, checks)
    shard_rows = shards.write_shards(prepared.shards, encoded, count, spec.training.seed)
    shutil.rmtree(scratch)

    append_table(prepared.folder / "sample", sample)
    append_table(prepared.folder / "held-out", held_out)
    for name, table in vocabularies.tables.items():
        np.save(prepared.folder / f"{name}.npy", table)
    np.save(
        prepared.folder / "row-counts.npy", row_counts(layout, {n: pair[1] for n, pair in chosen.items()})
    )
    plan = Plan(
        layout=layout,
        training_rows=rows,
        held_out_rows=survey.held_out_rows,
        click_rate=survey.positive_weight / survey.weight,
        class_weights=survey.class_weights,
        shard_rows=tuple(shard_rows),
        checks_per_epoch=checks,
        wide_terms=terms + sum(sample[field.feature].lengths.mean() for field in fields),
        mask_rates=_mask_rates(spec, fields, vocabularies, sample, held_out, sum(shard_rows)),
        spellings=log.spellings,
        held_out_is_traceable=not log.validation or log.validation.repeats < 0.01 * log.validation.rows,
    )
    write_record(prepared.plan_file, plan)


def _listed_keys(values: Sequence[str]) -> Array:
    return np.setdiff1d(category_keys(values), MISSING_KEY)


def _report_findings(spec: Spec, sample: Table, log: Log) -> None:
    checked = slice_rows(sample, 0, _CHECKED_ROWS)
    for name, feature in spec.features.items():
        if finding := check_feature(feature, checked[name], checked[LABEL].values, log.spellings[name]):
            advice = " Remove it, unless it is known before the click." if finding.kind == "leak" else ""
            say(f"Warning: {name} {finding.text}.{advice}")


def _crosses(
    spec: Spec, fields: list[Field], sample: Table, held_out: Table, warm: WarmStart | None
) -> list[Cross]:
    if not spec.model.has_wide:
        return []
    if spec.crosses is not None:
        return list(spec.crosses)
    if warm:
        kept = (cross for cross in warm.layout.crosses if set(cross.features) <= set(spec.features))
        return [Cross(features=cross.features) for cross in kept]
    found = find_crosses(fields, sample, held_out)
    lines = [f"  - {in_yaml(g.members)}  # held-out loss -{g.share:.2%}" for g in found]
    heading = "Found these crosses; paste them into the spec to keep them:\ncrosses:"
    say("\n".join([heading, *lines]) if found else "No cross helps on held-out rows:\ncrosses: []")
    return [Cross(features=gain.members) for gain in found]


def _usable(table: Table, spec: Spec, crosses: list[Cross]) -> Table:
    for cross in crosses:
        if (terms := term_counts([cross.features], table, row_count(table)).max(initial=0)) > MAX_CROSS_TERMS:
            raise WiderankError(
                f"the cross {' x '.join(cross.features)} has {terms:,.0f} terms in one row, past the limit "
                f"of {MAX_CROSS_TERMS:,}; shorten its lists or drop it"
            )
    return shards.with_fewer_negatives(table, spec.training) if spec.training.negative_rate < 1 else table


def _mask_rates(
    spec: Spec,
    fields: list[Field],
    vocabularies: ArrayVocabularies,
    sample: Table,
    held_out: Table,
    rows: int,
) -> dict[str, MaskRates]:
    encoder = Encoder(Layout.arrange(fields, []))
    training, later = (
        np.concatenate(
            [encoder.coverage(encoder(piece, vocabularies)) for piece in pieces(table, [], _CHECKED_ROWS)]
        )
        for table in (sample, held_out)
    )
    categorical = {name for name, feature in spec.features.items() if feature.is_categorical}
    rates = mask_rates(encoder.features, training, categorical, rows)
    for place, name in enumerate(encoder.features):
        if spec.time and spec.features[name].type == "category":
            rates[name] = with_newcomers(rates[name], training[:, place], later[:, place])
    return rates
