"""A catalog snapshot: the items' file as it came, and each feature's parsed column, sorted by id.

A worker hashes the parsed columns when it opens them, which takes time in proportion to their size. It then
maps the large ones, so workers share their memory. They are keyed by name and reading, and are added to the
snapshot before a version that needs them goes live.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.errors import DamagedStore, WiderankError
from widerank_core.features.feature import Feature
from widerank_core.files import hold_for, map_array, replacing
from widerank_core.hashing import digest, file_digest
from widerank_core.records import Record, read_record, write_record
from widerank_core.spec.schema import Spec

ITEMS = "items.parquet"


class CatalogRecord(Record):
    format: int = 1
    items: int
    checksums: dict[str, str] = {}


def catalog_features(spec: Spec) -> dict[str, Feature]:
    """The features that a catalog must supply. A model without `item_id` uses none."""
    return {name: feature for name, feature in spec.item.items() if spec.item_id and not feature.inline}


@dataclass(frozen=True)
class Catalog:
    folder: Path

    @property
    def items_file(self) -> Path:
        return self.folder / ITEMS

    def hold(self, holder: object) -> None:
        """Keep the snapshot from being removed for as long as `holder` lives."""
        hold_for(holder, self.items_file)

    def record(self) -> CatalogRecord:
        return read_record(self.folder / "catalog.json", CatalogRecord)

    def write(self, record: CatalogRecord) -> None:
        write_record(self.folder / "catalog.json", record)

    def has(self, spec: Spec, name: str) -> bool:
        return _file_names(spec, name)[0] in self.record().checksums

    def add(self, spec: Spec, name: str, column: Column) -> None:
        record = self.record()
        checksums = dict(record.checksums)
        arrays = (column.values, column.offsets, column.weights)
        for file_name, array in zip(_file_names(spec, name), arrays, strict=True):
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
        for name in catalog_features(spec):
            files = _file_names(spec, name)
            if files[0] not in checksums:  # Until a command parses it again, as release 0.1 did.
                files = _file_names(spec, name, rules="")
            if files[0] not in checksums:
                raise WiderankError(
                    f"the catalog is not ready for this version's feature {name}. `widerank promote` and "
                    "`experiment start` make it so; in Python, pass with_catalog=False"
                )
            table[name] = Column(
                mapped(files[0]), *(mapped(f) if f in checksums else None for f in files[1:])
            )
        return table


def _file_names(spec: Spec, name: str, rules: str = "-2") -> list[str]:
    """`rules` marks the edition of the value rules, so that a new version never gets an older parse."""
    stem = digest(f"{spec.item_id}\n{name}\n{spec.item[name].parser_id}".encode())
    return [f"{stem}{rules}.{part}.npy" for part in ("values", "offsets", "weights")]
