"""Writing rows to CSV or Parquet, whole or not at all."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from widerank_core.errors import WiderankError
from widerank_core.features.kinds.number import NUMBER
from widerank_core.files import replacing
from widerank_core.io.cells import python_values

WriteBatch = Callable[[Sequence[pa.Array]], None]
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")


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
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, schema.names))
        yield lambda columns: writer.writerows(zip(*(map(_inert, as_texts(c)) for c in columns), strict=True))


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


def _inert(text: str | None) -> str | None:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{text}" if text and _FORMULA.match(text) and not NUMBER.fullmatch(text.strip()) else text
