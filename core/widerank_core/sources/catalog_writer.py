"""Making a catalog snapshot from a file, and parsing the columns that a version needs from it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from widerank_core.column import Column
from widerank_core.errors import BadValue, DamagedStore, WiderankError, shown, suggestion
from widerank_core.hashing import MISSING_KEY
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.database import BATCH_ROWS
from widerank_core.io.names import find_column
from widerank_core.io.output import distinct_names, parquet_writer
from widerank_core.io.parquet import DECIMAL_KEY
from widerank_core.io.rows import ParsedBatch, Source, open_logs, read_batches
from widerank_core.sources.catalog import Catalog, CatalogRecord, catalog_features
from widerank_core.spec.schema import Spec


def write_catalog(path: Path, spec: Spec, catalog: Catalog, note: Callable[[ParsedBatch], None]) -> int:
    """Returns the number of items. `note` sees each batch."""
    if not spec.item_id:
        raise WiderankError(
            "a catalog needs `item_id` in the spec: the item feature that a candidate's id fills"
        )
    sources = {name: Source(name, feature.parse_cells) for name, feature in catalog_features(spec).items()}
    (file,) = open_logs([path], spec, sources)
    schema = pa.schema(
        zip(distinct_names(file.columns), file.types, strict=True), {DECIMAL_KEY: file.decimal}
    )
    with parquet_writer(catalog.items_file, schema) as write:
        for batch in read_batches(file, sources, all_columns=True):
            write(list(batch.cells.values()))
            note(batch)
    items: int = pq.read_metadata(catalog.items_file).num_rows
    if not items:
        raise WiderankError(f"{path} has no rows")
    catalog.write(CatalogRecord(items=items))
    add_columns(catalog, spec, file.locate)
    return items


def add_columns(catalog: Catalog, spec: Spec, locate: Callable[[int], str] | None = None) -> None:
    """Parse what this spec needs and the snapshot does not hold yet. `locate` words a row's place."""
    lacking = [name for name in catalog_features(spec) if not catalog.has(spec, name)]
    if not lacking or not spec.item_id:
        return
    where = locate or (lambda row: f"the catalog's row {row + 1}")
    try:
        items = pq.ParquetFile(catalog.items_file)
    except (OSError, pa.ArrowException):
        raise DamagedStore(
            f"{catalog.items_file} is missing or damaged; run `widerank items` again"
        ) from None

    decimal = items.schema_arrow.metadata[DECIMAL_KEY].decode()

    def cells(name: str) -> list[pa.Array]:
        columns = items.schema_arrow.names
        if (place := find_column(name, columns)) is None:
            raise WiderankError(
                f"the catalog has no column {shown(name)}.{suggestion(name, columns)} Run `widerank items` "
                "with a file that has it, or mark the feature `inline: true`"
            )
        batches = items.iter_batches(BATCH_ROWS, columns=[columns[place]])
        return [batch.column(columns[place]) for batch in batches]

    def parsed(name: str) -> Column:
        parts: list[Column] = []
        for part in cells(name):
            try:
                parts.append(spec.item[name].parse_cells(ArrowCells(part, decimal)))
            except BadValue as error:
                raise WiderankError(
                    f"{where(sum(map(len, parts)) + error.index)}, column {name}: {error}"
                ) from None
        return Column.concat(parts)

    keys = parsed(spec.item_id).values
    if (keys == MISSING_KEY).any():
        raise WiderankError(
            f"{where(int((keys == MISSING_KEY).argmax()))}, column {spec.item_id}: the id is missing"
        )
    order = keys.argsort(kind="stable")
    if len(repeats := order[1:][keys[order[1:]] == keys[order[:-1]]]):
        row = int(repeats.min())
        value = python_values(pa.concat_arrays(cells(spec.item_id)).slice(row, 1))[0]
        raise WiderankError(
            f"{where(row)}, column {spec.item_id}: the id {shown(value)} is also at "
            f"{where(int(np.argmax(keys == keys[row])))}. {len(repeats):,} row(s) repeat an id; keep one of "
            "each"
        )
    for name in lacking:
        catalog.add(spec, name, parsed(name).take(order))
