"""Parsed tables on disk, as one Arrow IPC stream after another."""

from collections.abc import Container, Iterator
from pathlib import Path

import pyarrow as pa

from widerank_core.column import Column, Table, concat_rows


def append_table(path: Path, table: Table) -> None:
    batch = pa.record_batch(list(map(_to_arrow, table.values())), names=list(table))
    with path.open("ab") as file, pa.ipc.new_stream(file, batch.schema) as writer:
        writer.write_batch(batch)


def read_tables(path: Path, names: Container[str] | None = None) -> Iterator[Table]:
    """Each table that was appended, with all of its columns or the named ones. Its arrays are read-only."""
    with pa.OSFile(str(path)) as file:
        while file.tell() < file.size():
            (batch,) = pa.ipc.open_stream(file)
            columns = zip(batch.schema.names, batch.columns, strict=True)
            yield {name: _from_arrow(array) for name, array in columns if names is None or name in names}


def read_table(path: Path) -> Table:
    return concat_rows(list(read_tables(path)))


def _to_arrow(column: Column) -> pa.Array:
    values = pa.array(column.values.ravel())
    if column.weights is not None:
        values = pa.StructArray.from_arrays([values, pa.array(column.weights)], ["value", "weight"])
    if column.offsets is not None:
        return pa.LargeListArray.from_arrays(column.offsets, values)
    if column.values.ndim == 1:
        return values
    matrix = pa.list_(values.type, column.values.shape[1])
    return pa.Array.from_buffers(matrix, len(column), [None], children=[values])


def _from_arrow(array: pa.Array) -> Column:
    if pa.types.is_large_list(array.type):
        values, *weights = array.values.flatten() if pa.types.is_struct(array.values.type) else [array.values]
        return Column(values.to_numpy(), array.offsets.to_numpy(), *(part.to_numpy() for part in weights))
    if pa.types.is_fixed_size_list(array.type):
        return Column(array.values.to_numpy().reshape(len(array), array.type.list_size))
    return Column(array.to_numpy())
