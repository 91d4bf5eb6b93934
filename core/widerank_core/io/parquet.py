"""Parquet, as DuckDB reads it: it gives the many writers' types one form each."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from widerank_core.errors import WiderankError
from widerank_core.io.database import Database, database, stream
from widerank_core.io.log_file import READ_ERRORS, LogFile

DECIMAL_KEY = b"decimal"  # In a catalog's metadata: the decimal mark of the file that it came from.
_PERIOD_KEY = b"widerank period"  # In the metadata of a file that `dataset` wrote.
_FILE = "FROM read_parquet($1, hive_partitioning = false)"


class ParquetFile(LogFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._pattern = glob.escape(str(path.absolute()))
        with self._reading() as connection:
            schema = connection.sql(f"{_FILE} LIMIT 0", params=[self._pattern]).to_arrow_table().schema
            metadata = pq.read_schema(path).metadata or {}
        self.decimal = "," if metadata.get(DECIMAL_KEY) == b"," else "."
        self.holds_impressions = _PERIOD_KEY in metadata
        columns = schema.names
        types = schema.types
        self._routes = [[place] for place in range(len(columns))]  # A column's place, then its fields'.
        for name, kind, route in zip(columns, types, self._routes, strict=True):  # They grow as we go.
            for place, field in enumerate(kind if pa.types.is_struct(kind) else ()):
                if f"{name}.{field.name}" not in columns:
                    columns.append(f"{name}.{field.name}")
                    types.append(field.type)
                    self._routes.append([*route, place])
        self.nested = set(columns[len(schema) :])
        super().__init__(path, columns, types)

    def _own_batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        routes = [self._routes[place] for place in places]
        query = f"SELECT {', '.join(f'#{route[0] + 1}' for route in routes)} {_FILE}"
        with self._reading() as connection:
            for batch in stream(connection, query, [self._pattern]):
                columns = zip(batch.columns, routes, strict=True)
                yield [pc.struct_field(array, route[1:]) if route[1:] else array for array, route in columns]

    @contextmanager
    def _reading(self) -> Iterator[Database]:
        with database() as connection:
            try:
                yield connection
            except READ_ERRORS as error:
                cause = str(error).splitlines()[0]
                raise WiderankError(f"{self.path} is not a whole, readable Parquet file ({cause})") from None

    def locate(self, row: int) -> str:
        return f"{self.path} row {row + 1}"


def period_metadata(since: float, until: float) -> dict[bytes, str]:
    """For a file that holds the logged rankings of this period."""
    return {_PERIOD_KEY: f"{max(since, 0)!r} {until!r}"}


def logged_period(path: Path) -> tuple[float, float] | None:
    """Of a file that `dataset` wrote."""
    is_parquet = path.suffix.lower() in (".parquet", ".pq") and path.stat().st_size
    metadata = (pq.read_schema(path).metadata or {}) if is_parquet else {}
    if _PERIOD_KEY not in metadata:
        return None
    since, until = map(float, metadata[_PERIOD_KEY].split())
    return since, until
