"""The version that a warm start continues: what may not change, and the rows that it left to train on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Column, Table, keep_rows, row_count
from widerank_core.errors import WiderankError, shown
from widerank_core.features.layout import Layout
from widerank_core.features.vocabulary import find
from widerank_core.io.names import folded
from widerank_core.io.rows import GROUP, LABEL, TIME, WEIGHT
from widerank_core.io.table_files import append_table
from widerank_core.spec.schema import Label, Spec
from widerank_core.store.bundle import TRAINING_STATE, Bundle
from widerank_training.dataset.log import Log
from widerank_training.dataset.spill import FINGERPRINT, content_hashes
from widerank_training.dataset.state import TrainingState


@dataclass(frozen=True)
class PreviousVersion:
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
            for key in ("type", *now.features[name].fixed_keys):
                yield (
                    f"{name}.{key}",
                    getattr(before.features[name], key, None),
                    getattr(now.features[name], key),
                )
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
        shared = {name: feature for name, feature in self.spec.features.items() if name in before.features}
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

        held = list(identities(self.state.held_out_tables()))
        known = np.unique(np.concatenate([np.empty(0, np.uint64), *held]))
        again = np.zeros(len(known) + 1, bool)  # The last takes what is not found.
        for spill in filter(None, (log.rows, log.validation)):
            for keys in identities(spill.tables(names)):
                again[find(known, keys)] = True
        shape = next(log.rows.tables())
        for table, keys in zip(self.state.held_out_tables(), held, strict=True):
            if row_count(table := keep_rows(table, ~again[find(known, keys)])):
                blanks = {name: self._blank(name, row_count(table)) for name in shape if name not in table}
                append_table(log.carried, {name: (blanks | table)[name] for name in shape})

    def _blank(self, name: str, rows: int) -> Column:
        if name in self.spec.features:
            return self.spec.features[name].missing(rows)
        return Column(
            np.zeros(rows, np.uint64) if name == GROUP else np.full(rows, 1.0 if name == WEIGHT else np.nan)
        )


def _classes(label: Label) -> dict[str, str]:
    return {value.casefold(): kind for kind in ("positive", "negative") for value in getattr(label, kind)}
