"""A snapshot of the table of items or of users: its file as it came, and its parsed columns, sorted by id.

A worker hashes the parsed columns when it opens them, which takes time in proportion to their size. It then
maps the large ones, so workers share their memory. They are keyed by name and reading, and are added to the
snapshot before a version that needs them goes live.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.errors import DamagedStore, WiderankError
from widerank_core.features.feature import Feature
from widerank_core.files import hold_for, map_array, replacing
from widerank_core.hashing import digest, file_digest
from widerank_core.records import Record, read_record, write_record
from widerank_core.spec.schema import Spec

ITEMS = "items.parquet"  # Also the name of the users' file.
TableKind = Literal["items", "users"]
TABLE_KINDS: tuple[TableKind, ...] = ("items", "users")
ID_KEYS = {"items": "item_id", "users": "user_id"}  # The spec's key that names the feature of their id.


class CatalogRecord(Record):
    format: int = 1
    items: int
    checksums: dict[str, str] = {}


def catalog_features(spec: Spec) -> dict[str, Feature]:
    """The features that a catalog must supply. A model without `item_id` uses none."""
    return {
        name: feature
        for name, feature in spec.item.items()
        if spec.item_id and not (feature.inline or feature.is_live)
    }


def profile_features(spec: Spec) -> dict[str, Feature]:
    """The features that a table of users may supply. A model without `user_id` uses none."""
    return {
        name: f
        for name, f in spec.context.items()
        if spec.user_id and not f.is_live and name != spec.clock_feature
    }


def table_features(spec: Spec, kind: TableKind) -> tuple[str, dict[str, Feature]]:
    """The feature that is the table's id, and all that it may supply."""
    key, features = ID_KEYS[kind], catalog_features(spec) if kind == "items" else profile_features(spec)
    if not features:
        raise WiderankError(f"a table of {kind} needs `{key}` in the spec: the feature that holds their id")
    return getattr(spec, key), features


@dataclass(frozen=True)
class Catalog:
    folder: Path

    @property
    def items_file(self) -> Path:
        return self.folder / ITEMS

    @property
    def record_file(self) -> Path:
        return self.folder / "catalog.json"

    def hold(self, holder: object) -> None:
        """Keep the snapshot from being removed for as long as `holder` lives."""
        hold_for(holder, self.items_file)

    def record(self) -> CatalogRecord:
        return read_record(self.record_file, CatalogRecord)

    def write(self, record: CatalogRecord) -> None:
        write_record(self.record_file, record)

    def has(self, stem: str) -> bool:
        return _file_names(stem)[0] in self.record().checksums

    def add(self, stem: str, column: Column) -> None:
        record = self.record()
        checksums = dict(record.checksums)
        for file_name, array in zip(
            _file_names(stem), (column.values, column.offsets, column.weights), strict=True
        ):
            if array is not None:
                with replacing(self.folder / file_name) as draft:
                    np.save(draft, array)
                checksums[file_name] = file_digest(self.folder / file_name)
        self.write(record.model_copy(update={"checksums": checksums}))

    def column(self, stem: str, feature: str) -> Column:
        checksums, files = self.record().checksums, _file_names(stem)

        def mapped(file_name: str) -> Array:
            path = self.folder / file_name
            if not path.exists() or file_digest(path) != checksums.get(file_name):
                raise DamagedStore(
                    f"the catalog file {path} is missing or damaged; run `widerank items` or `users` again"
                )
            return map_array(path)

        if files[0] not in checksums:  # Until a command parses it again, as release 0.1 did.
            files = _file_names(stem, rules="")
        if files[0] not in checksums:
            raise WiderankError(
                f"the catalog is not ready for this version's feature {feature}. `widerank promote` and "
                "`experiment start` make it so; in Python, pass with_catalog=False"
            )
        return Column(mapped(files[0]), *(mapped(f) if f in checksums else None for f in files[1:]))

    def columns(self, spec: Spec) -> Table:
        return {name: self.column(item_stem(spec, name), name) for name in catalog_features(spec)}


def item_stem(spec: Spec, name: str) -> str:
    return digest(f"{spec.item_id}\n{name}\n{spec.item[name].parser_id}".encode())


def raw_items_stem(spec: Spec) -> str:
    """Of the items' values as JSON. Only an explanation reads them."""
    return digest(f"raw items\n{spec.item_id}\n{_readings(catalog_features(spec))}".encode())


def user_stems(spec: Spec) -> tuple[str, str]:
    """Of the users' keys, and of their profiles as JSON.

    A request has one user, whose values join its context.
    """
    readings = _readings(profile_features(spec))
    return digest(f"users\n{spec.user_id}".encode()), digest(f"profiles\n{spec.user_id}\n{readings}".encode())


def _readings(features: dict[str, Feature]) -> list[tuple[str, str]]:
    return sorted((name, feature.parser_id) for name, feature in features.items())


def _file_names(stem: str, rules: str = "-2") -> list[str]:
    """`rules` marks the edition of the value rules, so that a new version never gets an older parse."""
    return [f"{stem}{rules}.{part}.npy" for part in ("values", "offsets", "weights")]
