"""A version's training state: what a warm start and the gate need, and serving does not."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from widerank_core.column import Table
from widerank_core.files import map_array, save_array
from widerank_core.hashing import digest
from widerank_core.io.table_files import read_tables
from widerank_core.store.migrations import read_format_1_tables
from widerank_training.dataset.counting import Counts
from widerank_training.dataset.seen import SeenRows


@dataclass(frozen=True)
class TrainingState:
    """Its format is covered by the format number of the version's manifest."""

    folder: Path

    @property
    def held_out_file(self) -> Path:
        return self.folder / "held-out.arrows"

    def held_out_tables(self) -> Iterator[Table]:
        """All the rows that the version was not trained on."""
        if self.held_out_file.exists():
            return read_tables(self.held_out_file)
        return read_format_1_tables(self.folder / "held-out")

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
