"""The catalog rows behind logged rankings."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from widerank_core.catalog import DECIMAL_KEY
from widerank_core.column import Array
from widerank_core.errors import WiderankError
from widerank_core.spec import Feature
from widerank_core.vocabulary import find
from widerank_training.logs.cells import parse_cells, python_values
from widerank_training.logs.names import find_column


class LoggedCatalog:
    def __init__(self, path: Path) -> None:
        try:
            schema = pq.read_schema(path)
        except (OSError, pa.ArrowException):
            raise WiderankError(f"{path} is not a whole, readable Parquet file") from None
        self._path = path  # Not kept open: a day's log can name thousands.
        self.columns: list[str] = schema.names
        self.decimal: str = schema.metadata[DECIMAL_KEY].decode()
        self._loaded: tuple[str, pa.Table, Array, Array] | None = None

    def rows(self, item_id: str, keys: Array) -> list[dict[str, Any] | None]:
        """The raw values of each item by column, or None where the catalog lacks it."""
        if not self._loaded or self._loaded[0] != item_id:
            with pq.ParquetFile(self._path) as file:
                table = file.read().combine_chunks()
            own = parse_cells(
                Feature(type="category"), table[find_column(item_id, self.columns)].chunk(0)
            ).values
            order = own.argsort()
            self._loaded = (item_id, table, own[order], order)
        _, table, sorted_keys, order = self._loaded
        places = find(sorted_keys, keys)
        columns = [python_values(column.combine_chunks()) for column in table.take(order[places]).columns]
        rows = (dict(zip(self.columns, values, strict=True)) for values in zip(*columns, strict=True))
        return [row if place >= 0 else None for row, place in zip(rows, places.tolist(), strict=True)]

    def unload(self) -> None:
        self._loaded = None
