"""Writing rows to CSV or Parquet, whole or not at all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from widerank_core.errors import WiderankError
from widerank_core.features.kinds.number import NUMBER
from widerank_core.files import replacing
from widerank_core.io.cells import python_values

WriteBatch = Callable[[Sequence[pa.Array]], object]
_FORMULA = r"^(?:[\pZ\p{Cc}]*[=+@-]|[\t\r])"


def check_output(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise WiderankError(f"{path}: the output's name must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise WiderankError(f"cannot write {path}: there is no folder {path.parent}")


def distinct_names(names: Sequence[str]) -> list[str]:
    """Number a name that repeats, and one that is empty."""
    taken: dict[str, str] = {}
    for place, name in enumerate(names, 1):
        while not name or name.casefold() in taken:
            name = f"{name or 'column'}_{place}"
        taken[name.casefold()] = name
    return list(taken.values())


@contextmanager
def parquet_writer(path: Path, schema: pa.Schema) -> Iterator[WriteBatch]:
    with replacing(path) as draft, pq.ParquetWriter(draft, schema, compression="zstd") as writer:
        yield lambda columns: writer.write_batch(pa.record_batch(list(columns), schema=schema))


@contextmanager
def csv_writer(path: Path, schema: pa.Schema) -> Iterator[WriteBatch]:
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(_csv_lines([pa.array([name]) for name in schema.names]))
        yield lambda columns: file.write(_csv_lines(columns))


def _csv_lines(columns: Sequence[pa.Array]) -> pa.Buffer:
    """Arrow quotes every text or none, so only a batch that needs quotes gets them."""
    batch = pa.record_batch(list(map(_csv_cells, columns)), list(map(str, range(len(columns)))))

    def written(quoting: str) -> pa.Buffer:
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
        pyarrow.csv.write_csv(batch, lines := pa.BufferOutputStream(), options)
        return lines.getvalue()

    try:
        return written("none")
    except pa.ArrowInvalid:
        return written("needed")


def _csv_cells(cells: pa.Array) -> pa.Array:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    if pa.types.is_integer(cells.type):
        return cells
    if pa.types.is_floating(cells.type):
        return pc.if_else(pc.is_nan(cells), None, cells)
    if not pa.types.is_string(cells.type):
        cells = pa.array(as_texts(cells), pa.string())
    if not pc.any(starts := pc.match_substring_regex(cells, _FORMULA)).as_py():
        return cells
    is_number = pc.match_substring_regex(pc.utf8_trim_whitespace(cells), f"^(?:{NUMBER.pattern})$")
    return pc.if_else(pc.and_not(starts, is_number), pc.binary_join_element_wise("'", cells, ""), cells)


def as_texts(cells: pa.Array) -> list[str | None]:
    return [as_text(value) for value in python_values(cells)]


def as_text(value: Any) -> str | None:
    """Text that the value rules read as they read the value itself."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list):
        value = [item for item in value if item is not None]
    if isinstance(value, list | dict | bool):
        return msgspec.json.encode(value, enc_hook=str).decode()
    return None if value != value else str(value)
