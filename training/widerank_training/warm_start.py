"""Continuing from the live version: what carries over, by value, and what cannot."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from widerank_core.bundle import TRAINING_STATE, Bundle
from widerank_core.column import Array, Column, Table, keep_rows, row_count
from widerank_core.errors import WiderankError, shown
from widerank_core.files import append_table, read_tables
from widerank_core.layout import FIRST_VALUE_ROW, Layout
from widerank_core.parsing import all_missing
from widerank_core.spec import Label, Spec
from widerank_core.vocabulary import find
from widerank_training.logs.names import folded
from widerank_training.logs.rows import GROUP, LABEL, TIME, WEIGHT
from widerank_training.preparing.log import Log
from widerank_training.preparing.spill import FINGERPRINT, content_hashes
from widerank_training.state import Arrays, TrainingState, load_arrays


@dataclass(frozen=True)
class WarmStart:
    bundle: Bundle
    spec: Spec  # The new one.

    def __post_init__(self) -> None:
        for key, before, now in self._fixed_choices():
            if before != now:
                raise WiderankError(
                    f"cannot warm-start from version {self.bundle.folder.name}: {key} changed from {before} "
                    f"to {now}, and what was learned does not carry over. Undo that, or train without "
                    "--warm-start"
                )
        self.bundle.hold(self)
        self.bundle.verify(training_state=True)

    def _fixed_choices(self) -> Iterator[tuple[str, object, object]]:
        before, now = self.bundle.manifest.spec, self.spec
        yield "label", folded(before.label.column), folded(now.label.column)
        classes = _classes(now.label)
        for value, earlier in _classes(before.label).items():
            yield f"the label {shown(value)}", earlier, classes.get(value, earlier)
        yield "model.kind", before.model.kind, now.model.kind
        if now.model.has_deep:
            yield "model.embedding_dim", before.model.embedding_dim, now.model.embedding_dim
            yield "model.hidden", list(before.model.hidden), list(now.model.hidden)
        yield "training.recipe", before.training.recipe, now.training.recipe
        for name in sorted(set(before.features) & set(now.features)):
            for key in ("type", "hash_buckets", "boundaries"):
                yield f"{name}.{key}", getattr(before.features[name], key), getattr(now.features[name], key)
        sizes = {frozenset(cross.features): cross.size for cross in self.layout.crosses}
        for cross in now.crosses or ():
            if cross.hash_buckets and (size := sizes.get(frozenset(cross.features))):
                yield f"hash_buckets of the cross {' x '.join(cross.features)}", size, cross.hash_buckets

    @property
    def layout(self) -> Layout:
        return self.bundle.manifest.layout

    @property
    def rows_so_far(self) -> int:
        return self.bundle.manifest.earlier_rows + self.bundle.manifest.training_rows

    @property
    def state(self) -> TrainingState:
        return TrainingState(self.bundle.folder / TRAINING_STATE)

    def carry_rows(self, log: Log) -> None:
        """Hand the previous run's held-out rows to this run, except those that today's files hold again."""
        before = self.bundle.manifest.spec
        shared = [name for name in self.spec.features if name in before.features]
        timed = [TIME] if before.time and self.spec.time else []
        alike = set(before.features) == set(self.spec.features) and bool(before.time) == bool(self.spec.time)
        names = [] if alike else [*shared, LABEL, *timed]

        def identities(tables: Iterable[Table]) -> Iterator[Array]:
            for table in tables:
                yield (
                    table[FINGERPRINT].values
                    if alike
                    else content_hashes({n: table[n] for n in names}, shared)
                )

        held = list(identities(read_tables(self.state.held_out_file, {FINGERPRINT, *names})))
        known = np.unique(np.concatenate([np.empty(0, np.uint64), *held]))
        again = np.zeros(len(known) + 1, bool)  # The last takes what is not found.
        for spill in filter(None, (log.rows, log.validation)):
            for keys in identities(spill.tables(names)):
                again[find(known, keys)] = True
        shape = next(log.rows.tables())
        for table, keys in zip(read_tables(self.state.held_out_file), held, strict=True):
            if row_count(table := keep_rows(table, ~again[find(known, keys)])):
                blanks = {name: self._blank(name, row_count(table)) for name in shape if name not in table}
                append_table(log.carried, {name: (blanks | table)[name] for name in shape})

    def _blank(self, name: str, rows: int) -> Column:
        if name in self.spec.features:
            return all_missing(self.spec.features[name], rows)
        return Column(
            np.zeros(rows, np.uint64) if name == GROUP else np.full(rows, 1.0 if name == WEIGHT else np.nan)
        )

    def carry_arrays(self, arrays: Arrays, layout: Layout, tables: dict[str, Array]) -> None:
        """Overwrite a new model's weights and slots wherever the previous one knew the same value."""
        fields, crosses = self._matching_rows(layout, tables)
        dimensions = self.spec.model.embedding_dim
        inputs = {(f.feature, f.kind, d): at for at, (f, d) in enumerate(self.layout.deep_inputs(dimensions))}
        sources = np.array(
            [inputs.get((f.feature, f.kind, d), -1) for f, d in layout.deep_inputs(dimensions)]
        )
        matches = {
            "embeddings": fields,
            "wide": fields + crosses,
            "kernel-0": [(np.flatnonzero(sources >= 0), sources[sources >= 0])],
        }
        for name, earlier in load_arrays(self.state.arrays_folder).items():
            if name in arrays:
                for new_rows, old_rows in matches.get(name.partition(".")[0], [(..., ...)]):
                    arrays[name][new_rows] = earlier[old_rows]

    def _matching_rows(
        self, layout: Layout, tables: dict[str, Array]
    ) -> tuple[list[tuple[Array, Array]], list[tuple[Array, Array]]]:
        """For fields and for crosses: pairs of (rows now, rows before)."""
        earlier_tables = self.bundle.vocabulary_tables()
        earlier_fields = {(field.feature, field.kind): field for field in self.layout.fields}
        earlier_crosses = {frozenset(cross.features): cross for cross in self.layout.crosses}
        fields, crosses = [], []
        for field in layout.fields:
            if earlier := earlier_fields.get((field.feature, field.kind)):
                now = before = np.arange(field.size if field.edges == earlier.edges else FIRST_VALUE_ROW)
                if field.kind == "vocabulary":
                    places = find(earlier_tables[earlier.table], tables[field.table])
                    now = np.append(np.arange(FIRST_VALUE_ROW), np.flatnonzero(places >= 0) + FIRST_VALUE_ROW)
                    before = np.append(np.arange(FIRST_VALUE_ROW), places[places >= 0] + FIRST_VALUE_ROW)
                fields.append((now + field.offset, before + earlier.offset))
        for cross in layout.crosses:
            if match := earlier_crosses.get(frozenset(cross.features)):
                crosses.append((np.arange(cross.size) + cross.offset, np.arange(cross.size) + match.offset))
        return fields, crosses


def _classes(label: Label) -> dict[str, str]:
    return {value.casefold(): kind for kind in ("positive", "negative") for value in getattr(label, kind)}
