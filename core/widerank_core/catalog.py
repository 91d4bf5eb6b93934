"""A catalog snapshot: the items' file as it came, and each feature's parsed column, sorted by id.

Parsed columns are mapped, not loaded, so a large catalog costs a worker no time at its start. They are
keyed by name and reading, and are added to the snapshot before a version that needs them goes live.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.files import DamagedStore, hold, map_array, read_record, replacing, write_record
from widerank_core.hashing import digest, file_digest
from widerank_core.layout import Stored
from widerank_core.spec import Feature, Spec


class CatalogRecord(Stored):
    format: int = 1
    id_column: str
    items: int
    decimal: str = "."
    checksums: dict[str, str] = {}


def catalog_features(spec: Spec) -> dict[str, Feature]:
    """The features that a catalog must supply. A model without `item_id` uses none."""
    return {name: feature for name, feature in spec.item.items() if spec.item_id and not feature.inline}


@dataclass(frozen=True)
class Catalog:
    folder: Path

    @property
    def items_file(self) -> Path:
        return self.folder / "items.parquet"

    def hold(self) -> IO[bytes] | None:
        """Keep the snapshot from being removed while the result is open."""
        return hold(self.items_file)

    def record(self) -> CatalogRecord:
        return read_record(self.folder / "catalog.json", CatalogRecord)

    def write(self, record: CatalogRecord) -> None:
        write_record(self.folder / "catalog.json", record)

    def has(self, name: str, feature: Feature) -> bool:
        return _file_names(name, feature)[0] in self.record().checksums

    def add(self, name: str, feature: Feature, column: Column) -> None:
        record = self.record()
        checksums = dict(record.checksums)
        for file_name, array in zip(_file_names(name, feature), (column.values, column.offsets), strict=True):
            if array is not None:
                with replacing(self.folder / file_name) as draft:
                    np.save(draft, array)
                checksums[file_name] = file_digest(self.folder / file_name)
        self.write(record.model_copy(update={"checksums": checksums}))

    def columns(self, spec: Spec) -> Table:
        checksums = self.record().checksums

        def mapped(file_name: str) -> Array:
            path = self.folder / file_name
            if not path.exists() or file_digest(path) != checksums.get(file_name):
                raise DamagedStore(
                    f"the catalog file {path} is missing or damaged; run `widerank items` again"
                )
            return map_array(path)

        table = {}
        for name, feature in catalog_features(spec).items():
            values, offsets = _file_names(name, feature)
            table[name] = Column(mapped(values), mapped(offsets) if feature.type == "categories" else None)
        return table


def _file_names(name: str, feature: Feature) -> tuple[str, str]:
    stem = digest(f"{name}\n{feature.reading}".encode())
    return f"{stem}.values.npy", f"{stem}.offsets.npy"
