"""The catalog rows behind logged rankings."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from widerank_core.column import Array
from widerank_core.errors import WiderankError
from widerank_core.features.kinds.category import Category
from widerank_core.features.vocabulary import find
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.names import find_column
from widerank_core.io.parquet import DECIMAL_KEY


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

    def lookup(self, item_id: str, keys: Array) -> tuple[dict[str, list[Any]], Array]:
        """The raw values of these items by column, and each key's place among them, or -1."""
        if not self._loaded or self._loaded[0] != item_id:
            with pq.ParquetFile(self._path) as file:
                table = file.read().combine_chunks()
            own = (
                Category().parse_cells(ArrowCells(table[find_column(item_id, self.columns)].chunk(0))).values
            )
            order = own.argsort()
            self._loaded = (item_id, table, own[order], order)
        _, table, sorted_keys, order = self._loaded
        places = find(sorted_keys, keys)
        distinct = np.unique(places[places >= 0])
        columns = (python_values(column.combine_chunks()) for column in table.take(order[distinct]).columns)
        return dict(zip(self.columns, columns, strict=True)), find(distinct, places)

    def unload(self) -> None:
        self._loaded = None
