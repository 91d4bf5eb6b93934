"""A version's training state: what a warm start and the gate need, and serving does not."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widerank_core.column import Array
from widerank_core.files import map_array
from widerank_core.hashing import digest
from widerank_training.preparing.counting import Counts
from widerank_training.preparing.seen import SeenRows

Arrays = dict[str, Array]


def save_arrays(folder: Path, arrays: Iterable[tuple[str, Array]]) -> None:
    """One at a time, so that a generator never holds two large copies."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays:
        with (folder / f"{name}.npy").open("wb") as file:
            # np.save's own fast path hides the cause of a failed write.
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
            file.write(array.data)


def load_arrays(folder: Path) -> Arrays:
    return {path.stem: map_array(path) for path in sorted(folder.glob("*.npy"))}


@dataclass(frozen=True)
class TrainingState:
    """Its format is covered by the format number of the version's manifest."""

    folder: Path

    @property
    def held_out_file(self) -> Path:
        return self.folder / "held-out"

    @property
    def arrays_folder(self) -> Path:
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
        found = {}
        for name in features:
            if arrays := load_arrays(self._counts_folder(name)):
                found[name] = Counts(**arrays)
        return found

    def save_counts(self, counts: Mapping[str, Counts]) -> None:
        for name, of_feature in counts.items():
            save_arrays(self._counts_folder(name), vars(of_feature).items())

    def _counts_folder(self, feature: str) -> Path:
        return self.folder / "counts" / digest(feature.encode())
