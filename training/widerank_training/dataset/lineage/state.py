"""A version's training state: what a warm start, the gate and `export` need, and serving does not."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from widerank_core.batching import batched
from widerank_core.column import Column, Table, row_count
from widerank_core.errors import WiderankError
from widerank_core.files import map_array, save_array
from widerank_core.hashing import digest
from widerank_core.io.rows import POSITION
from widerank_core.io.table_files import read_table, read_tables
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import TRAINING_STATE, Bundle
from widerank_core.store.migrations import read_format_1_tables
from widerank_training.dataset.lineage.seen import SeenRows
from widerank_training.dataset.rows.counting import Counts
from widerank_training.dataset.rows.spill import concat_shuffled, with_identities
from widerank_training.dataset.rows.split import Part

_FORMAT_1_ROWS = 200_000


@dataclass(frozen=True)
class TrainingState:
    """Its format is covered by the format number of the version's manifest."""

    folder: Path

    @classmethod
    def of(cls, bundle: Bundle) -> "TrainingState":
        return cls(bundle.folder / TRAINING_STATE)

    @property
    def held_out_file(self) -> Path:
        return self.folder / "held-out.arrows"

    def sample_file(self, part: Part) -> Path:
        """A bounded sample of that part's rows, in a random order."""
        return self.folder / f"{part}.arrows"

    def held_out(self, spec: Spec) -> Iterator[Table]:
        """All the rows of the training files that were not trained on. `spec` is the version's."""
        if self.held_out_file.exists():
            yield from read_tables(self.held_out_file)
            return
        tables = partial(read_format_1_tables, self.folder / "held-out")
        counts_from_zero = spec.position and any((table[POSITION].values == 0).any() for table in tables())
        for table in tables():
            if counts_from_zero:
                table[POSITION] = Column(table[POSITION].values + 1)
            yield with_identities(table, spec.features)

    def sample(self, part: Part, spec: Spec) -> Table:
        """Format 1 kept only its held-out rows, so they stand in for every part."""
        if self.sample_file(part).exists():
            return read_table(self.sample_file(part))
        if not (tables := next(batched(self.held_out(spec), row_count, _FORMAT_1_ROWS), None)):
            raise WiderankError(
                "release 0.1 stored no rows with this version, as it had data.validation; train again"
            )
        return concat_shuffled(tables)

    @property
    def parameters_folder(self) -> Path:
        """Weights and both optimisers' slots."""
        return self.folder / "arrays"

    def copy_to(self, target: Path) -> None:
        """File by file, as copytree would bury a full disk in a list of errors."""
        for path in filter(Path.is_file, self.folder.rglob("*")):
            copy = target / path.relative_to(self.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)

    def seen(self) -> SeenRows:
        return SeenRows.load(self.folder / "seen.npz")

    def save_seen(self, seen: SeenRows) -> None:
        seen.save(self.folder / "seen.npz")

    def counts(self, features: Iterable[str]) -> dict[str, Counts]:
        files = {name: self._counts_files(name) for name in features}
        return {name: Counts(*map(map_array, paths)) for name, paths in files.items() if paths[0].exists()}

    def save_counts(self, counts: Mapping[str, Counts]) -> None:
        for name, of_feature in counts.items():
            for path, array in zip(
                self._counts_files(name), (of_feature.keys, of_feature.counts), strict=True
            ):
                save_array(path, array)

    def _counts_files(self, feature: str) -> list[Path]:
        return [
            self.folder / "counts" / digest(feature.encode()) / name for name in ("keys.npy", "counts.npy")
        ]
