"""Making a snapshot of items or users from a file, and parsing the columns that a version needs from it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue, DamagedStore, WiderankError, shown, suggestion
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.category import Category, category
from widerank_core.features.kinds.number import with_decimal_point
from widerank_core.hashing import MISSING_KEY
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.database import BATCH_ROWS
from widerank_core.io.formats import open_files
from widerank_core.io.joined import id_keys, sorted_ids
from widerank_core.io.log_file import LogFile
from widerank_core.io.names import find_column
from widerank_core.io.output import distinct_names, parquet_writer
from widerank_core.io.parquet import DECIMAL_KEY
from widerank_core.io.rows import ParsedBatch, Source, read_batches
from widerank_core.sources.catalog import (
    Catalog,
    CatalogRecord,
    TableKind,
    catalog_features,
    item_stem,
    profile_features,
    raw_items_stem,
    table_features,
    user_stems,
)
from widerank_core.sources.changes import Change
from widerank_core.spec.schema import Spec

Note = Callable[[ParsedBatch], None]  # It sees each batch.


def _opened(path: Path, spec: Spec, kind: TableKind, is_whole: bool) -> tuple[LogFile, dict[str, Source]]:
    """With the sources of the features that it has. Only a whole catalog must have them all."""
    id_feature, features = table_features(spec, kind)
    (file,) = open_files([path], spec.data, list(features) if is_whole and kind == "items" else [id_feature])
    sources = {
        name: Source(name, f.parse_cells) for name, f in features.items() if file.find(name) is not None
    }
    if len(sources) == 1 < len(features):
        raise WiderankError(
            f"{path} has none of the columns {', '.join(name for name in features if name != id_feature)}"
        )
    return file, sources


def write_snapshot(path: Path, spec: Spec, kind: TableKind, catalog: Catalog, note: Note) -> int:
    """Returns the number of rows."""
    file, sources = _opened(path, spec, kind, is_whole=True)
    schema = pa.schema(
        zip(distinct_names(file.columns), file.types, strict=True), {DECIMAL_KEY: file.decimal}
    )
    with parquet_writer(catalog.items_file, schema) as write:
        for batch in read_batches(file, sources, all_columns=True):
            write(list(batch.cells.values()))
            note(batch)
    rows: int = pq.read_metadata(catalog.items_file).num_rows
    if not rows:
        raise WiderankError(f"{path} has no rows")
    catalog.write(CatalogRecord(items=rows))
    add_columns(catalog, spec, kind, file.locate)
    return rows


def read_changes(path: Path, spec: Spec, kind: TableKind, note: Note) -> Iterator[Change]:
    """A change for each row, of the features that the file has."""
    file, sources = _opened(path, spec, kind, is_whole=False)
    id_feature, features = table_features(spec, kind)
    for batch in read_batches(file, sources):
        note(batch)
        is_missing = id_keys(file, id_feature, batch.cells[batch.places[id_feature]], 0) == MISSING_KEY
        if is_missing.any():
            where = file.locate(batch.first_row + int(is_missing.argmax()))
            raise WiderankError(f"{where}, column {id_feature}: the id is missing")
        for row in _as_objects(
            {name: batch.cells[place] for name, place in batch.places.items()}, features, file.decimal
        ):
            yield Change(category(row.pop(id_feature)), row)


def _as_objects(
    cells: dict[str, pa.Array], features: dict[str, Feature], decimal: str
) -> list[dict[str, Any]]:
    """Rows as a request would send them."""
    columns = {name: python_values(array) for name, array in cells.items()}
    for name in columns:
        if decimal == "," and features[name].has_decimal_mark:
            columns[name] = list(map(with_decimal_point, columns[name]))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def add_columns(
    catalog: Catalog, spec: Spec, kind: TableKind, locate: Callable[[int], str] | None = None
) -> None:
    """Parse what this spec needs and the snapshot does not hold yet. `locate` words a row's place."""
    if kind == "users" and spec.user_id and not catalog.has(user_stems(spec)[1]):
        _add_profiles(catalog, spec, _Snapshot(catalog, kind, locate))
    if kind == "items" and (features := catalog_features(spec)):
        lacking = [name for name in features if not catalog.has(item_stem(spec, name))]
        if lacking or not catalog.has(raw_items_stem(spec)):
            snapshot = _Snapshot(catalog, kind, locate)
            item_id = str(spec.item_id)
            order = snapshot.order_by(item_id)
            for name in lacking:
                catalog.add(item_stem(spec, name), snapshot.parsed(name, features[name]).take(order))
            catalog.add(raw_items_stem(spec), snapshot.as_json(item_id, features, order))


def _add_profiles(catalog: Catalog, spec: Spec, snapshot: "_Snapshot") -> None:
    user = str(spec.user_id)
    keys, profiles = user_stems(spec)
    order = snapshot.order_by(user)
    features = {name: feature for name, feature in profile_features(spec).items() if snapshot.has(name)}
    for name in features.keys() - {user}:
        snapshot.parsed(name, features[name])  # A value that no request could use is refused now.
    catalog.add(keys, snapshot.parsed(user, Category()).take(order))
    catalog.add(profiles, snapshot.as_json(user, features, order))


class _Snapshot:
    def __init__(self, catalog: Catalog, kind: TableKind, locate: Callable[[int], str] | None) -> None:
        self._kind = kind
        self._title = "the catalog" if kind == "items" else "the table of users"
        self._locate = locate or (lambda row: f"{self._title}'s row {row + 1}")
        try:
            self._file = pq.ParquetFile(catalog.items_file)
        except (OSError, pa.ArrowException):
            raise DamagedStore(
                f"{catalog.items_file} is missing or damaged; run `widerank {kind}` again"
            ) from None
        self._columns: list[str] = self._file.schema_arrow.names
        self.decimal: str = self._file.schema_arrow.metadata[DECIMAL_KEY].decode()

    def has(self, name: str) -> bool:
        return find_column(name, self._columns) is not None

    def cells(self, name: str) -> list[pa.Array]:
        if (place := find_column(name, self._columns)) is None:
            advice = ", or mark the feature `inline: true`" if self._kind == "items" else ""
            raise WiderankError(
                f"{self._title} has no column {shown(name)}.{suggestion(name, self._columns)} Run "
                f"`widerank {self._kind}` with a file that has it{advice}"
            )
        column = self._columns[place]
        return [batch.column(column) for batch in self._file.iter_batches(BATCH_ROWS, columns=[column])]

    def parsed(self, name: str, feature: Feature) -> Column:
        parts: list[Column] = []
        for part in self.cells(name):
            try:
                parts.append(feature.parse_cells(ArrowCells(part, self.decimal)))
            except BadValue as error:
                raise WiderankError(
                    f"{self._locate(sum(map(len, parts)) + error.index)}, column {name}: {error}"
                ) from None
        return Column.concat(parts)

    def as_json(self, id_feature: str, features: dict[str, Feature], order: Array) -> Column:
        """Each row's bytes, without its id."""
        names = [name for name in features if name != id_feature]
        parts = []
        for ids, *arrays in zip(*map(self.cells, [id_feature, *names]), strict=True):
            rows = _as_objects(dict(zip(names, arrays, strict=True)), features, self.decimal)
            parts.append(
                pa.array(
                    map(msgspec.json.Encoder(enc_hook=str).encode, rows or [{}] * len(ids)), pa.large_binary()
                )
            )
        _, offsets, content = pa.concat_arrays(parts).take(order).buffers()
        offsets = np.frombuffer(offsets, np.int64, len(order) + 1)
        return Column(np.frombuffer(content, np.uint8, offsets[-1]), offsets)

    def order_by(self, id_feature: str) -> Array:
        return sorted_ids(self.parsed(id_feature, Category()).values, id_feature, self._locate)
