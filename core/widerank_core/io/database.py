"""DuckDB connections that keep to a memory bound and reach no network."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from widerank_core.batching import batched
from widerank_core.column import Array
from widerank_core.files import scratch_folder
from widerank_core.resources import usable_cpus

BATCH_ROWS = 65_536
Database = duckdb.DuckDBPyConnection


@contextmanager
def database(scratch: Path | None = None) -> Iterator[Database]:
    """Work that outgrows the bound spills to a temporary folder, inside `scratch` if that is given."""
    threads = min(usable_cpus(), 8)
    with scratch_folder(scratch) as folder:
        config: dict[str, Any] = {
            "memory_limit": f"{1024 + 128 * threads}MB",
            "threads": threads,
            "temp_directory": str(folder),
            "autoinstall_known_extensions": False,
        }
        with duckdb.connect(config=config) as connection:
            # The buffer lets DuckDB read ahead while Python works on a batch.
            connection.execute("SET TimeZone = 'UTC'; SET streaming_buffer_size = '32MB'")
            # In a notebook without ipywidgets the bar is off already, and setting it is an error.
            if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall() == [(True,)]:
                connection.execute("SET enable_progress_bar = false")
            yield connection


def stream(connection: Database, query: str, parameters: object = None) -> Iterator[pa.RecordBatch]:
    yield from connection.sql(query, params=parameters).to_arrow_reader(BATCH_ROWS)


def insert(connection: Database, table: str, *columns: Array | Sequence[Any]) -> None:
    """Add rows to an existing table, whose name comes from our code and never from a user."""
    connection.from_arrow(pa.table(list(columns), list(map(str, range(len(columns)))))).insert_into(table)


def insert_rows(connection: Database, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
    for chunk in batched(rows, lambda _: 1, BATCH_ROWS):
        insert(connection, table, *map(list, zip(*chunk, strict=True)))
