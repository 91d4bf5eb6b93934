"""The version that a warm start continues: what may not change, and the rows that it left to train on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from widerank_core.column import Array, Column, Table, keep_rows, row_count
from widerank_core.errors import WiderankError, shown
from widerank_core.features.layout import Layout
from widerank_core.features.vocabulary import find
from widerank_core.hashing import MISSING_KEY
from widerank_core.io.names import folded
from widerank_core.io.rows import GROUP, LABEL, REQUEST, TIME, WEIGHT
from widerank_core.io.table_files import append_table
from widerank_core.spec.schema import Label, Spec
from widerank_core.store.bundle import Bundle
from widerank_training.dataset.lineage.state import TrainingState
from widerank_training.dataset.rows.log import Log
from widerank_training.dataset.rows.spill import content_hashes, with_identities


@dataclass(frozen=True)
class PreviousVersion:
    bundle: Bundle
    spec: Spec  # The spec of the new run, not this version's.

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
        return TrainingState.of(self.bundle)

    def recogniser(self, is_all_new: bool) -> Callable[[Table], Array]:
        """Tells which rows of a table this version may have trained on."""
        seen, before = self.state.seen(), self.bundle.manifest.spec
        is_same_reading = before.features.keys() == self.spec.features.keys() and bool(before.time) == bool(
            self.spec.time
        )

        def may_be_known(table: Table) -> Array:
            if is_all_new:
                return np.zeros(row_count(table), bool)
            if is_same_reading:
                return ~seen.is_unseen(table)
            # With other features a row has another hash, and only its time can tell.
            return (
                ~(table[TIME].values > seen.latest_time)
                if TIME in table and before.time
                else np.ones(row_count(table), bool)
            )

        return may_be_known

    def carry_rows(self, log: Log, is_all_new: bool) -> None:
        """Hand the previous run's held-out rows to this run, except copies of rows in today's files."""
        shape, again = next(log.rows.tables()), np.empty(0, np.uint64) if is_all_new else self._repeated(log)
        for table in self.state.held_out(self.bundle.manifest.spec):
            if row_count(table := keep_rows(table, find(again, self._shared_content(table)) < 0)):
                whole = {name: table.get(name) or self._blank(name, row_count(table)) for name in shape}
                append_table(log.carried, with_identities(whole, self.spec.features))

    def _repeated(self, log: Log) -> Array:
        """The sorted content hashes of the held-out rows that today's files hold again."""
        held = map(self._shared_content, self.state.held_out(self.bundle.manifest.spec))
        known = np.unique(np.concatenate([np.empty(0, np.uint64), *held]))
        again = np.zeros(len(known) + 1, bool)  # `find` gives -1 for a miss, which is the spare last slot.
        for spill in filter(None, (log.rows, log.validation_files)):
            for table in spill.tables():
                again[find(known, self._shared_content(table))] = True
        return np.array(known[again[:-1]])

    def _shared_content(self, table: Table) -> Array:
        """Hashes of the features and time that both specs have, so rows compare across a change of spec."""
        before = self.bundle.manifest.spec
        features = {name: feature for name, feature in self.spec.features.items() if name in before.features}
        names = [*features, LABEL, *([TIME] if before.time and self.spec.time else [])]
        return content_hashes({name: table[name] for name in names}, features)

    def _blank(self, name: str, rows: int) -> Column:
        if name in self.spec.features:
            return self.spec.features[name].missing(rows)
        return Column(
            np.full(rows, {GROUP: MISSING_KEY, REQUEST: MISSING_KEY, WEIGHT: 1.0}.get(name, np.nan))
        )


def _classes(label: Label) -> dict[str, str]:
    return {value.casefold(): kind for kind in ("positive", "negative") for value in getattr(label, kind)}
