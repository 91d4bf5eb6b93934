"""Writing files so that they appear whole or not at all, and reading versioned records."""

import fcntl
import io
import json
import math
import os
import shutil
import uuid
import weakref
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
from pydantic import BaseModel

from widerank_core.column import Array, Column, Table, concat_rows
from widerank_core.errors import WiderankError

LARGE_FILE_BYTES = 2**25
Record = TypeVar("Record", bound=BaseModel)


class DamagedStore(WiderankError):
    """A stored file is missing, cut short, changed, or of a newer format."""


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move_into_place(draft: Path, target: Path) -> None:
    """Rename a finished file or folder, so that it also survives a loss of power."""
    for path in [*draft.rglob("*"), draft]:
        flush(path)
    draft.replace(target)
    flush(target.parent)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to, which replaces `target` if the block ends well."""
    draft = target.with_name(f".{uuid.uuid4().hex}-{target.name}")
    try:
        yield draft
        move_into_place(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def write_record(path: Path, record: BaseModel) -> None:
    with replacing(path) as draft:
        draft.write_text(record.model_dump_json(indent=1), encoding="utf-8")


def read_record(path: Path, kind: type[Record]) -> Record:
    """Read a JSON record whose class has a `format` field, refusing newer formats."""
    known = kind.model_fields["format"].default
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > known:
            raise DamagedStore(
                f"{path} has format {content['format']}; this release reads up to {known}. Upgrade Widerank"
            )
        return kind.model_validate(content)
    except OSError as error:
        raise DamagedStore(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise DamagedStore(f"{path} is damaged") from None


def map_array(path: Path) -> Array:
    """A .npy file. A large one is read on demand and shared between processes."""
    return np.asarray(np.load(path, mmap_mode="r" if path.stat().st_size > LARGE_FILE_BYTES else None))


def append_table(path: Path, table: Table) -> None:
    """Add rows to a table file: a JSON line that names the arrays, then their bytes."""
    arrays = [(name, "values", column.values) for name, column in table.items()]
    arrays += [(name, "offsets", c.offsets) for name, c in table.items() if c.offsets is not None]
    header = [(name, part, array.dtype.str, array.shape) for name, part, array in arrays]
    with path.open("ab") as file:
        file.write(json.dumps(header).encode() + b"\n")
        for _, _, array in arrays:
            file.write(np.ascontiguousarray(array).data)


def read_tables(path: Path, names: Container[str] | None = None) -> Iterator[Table]:
    """Each table that was appended to a file, with all of its columns or the named ones."""
    with path.open("rb") as file:
        while header := file.readline():
            table: Table = {}
            for name, part, dtype, shape in json.loads(header):
                if names is not None and name not in names:
                    file.seek(math.prod(shape) * np.dtype(dtype).itemsize, os.SEEK_CUR)
                    continue
                array = np.empty(shape, dtype)
                if file.readinto(array.data) != array.nbytes:
                    raise DamagedStore(f"{path} is cut short")
                table[name] = Column(array) if part == "values" else Column(table[name].values, array)
            yield table


def read_table(path: Path) -> Table:
    return concat_rows(list(read_tables(path)))


def hold(path: Path, exclusive: bool = False) -> IO[bytes] | None:
    """Lock a file until the result is closed or the process ends. None if another holds it against us."""
    file = path.open("r+b" if exclusive else "rb")
    try:
        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def hold_for(holder: object, path: Path) -> None:
    lock = hold(path) if path.exists() else None
    if lock is None:
        raise DamagedStore(f"{path} is missing")
    weakref.finalize(holder, lock.close)


def remove_unless_held(folder: Path, lock_name: str) -> bool:
    try:
        lock = hold(folder / lock_name, exclusive=True)
    except FileNotFoundError:
        lock = io.BytesIO()
    if lock is None:
        return False
    with lock:
        shutil.rmtree(folder, ignore_errors=True)
    return True
