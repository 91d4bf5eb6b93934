"""Files that appear whole or not at all, and locks that mark them as in use."""

import fcntl
import io
import os
import secrets
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from widerank_core.column import Array
from widerank_core.errors import DamagedStore

LARGE_FILE_BYTES = 2**25
OWNER = "owner"  # The file in a working folder that its process keeps locked.
_SCRATCH = ".widerank-draft-"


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


def claim(folder: Path) -> IO[bytes]:
    """Make a working folder that `remove_unless_held(folder, OWNER)` spares while the result is open."""
    unclaimed = folder.with_name(f".new-{uuid.uuid4().hex}")  # Under its own name it is never seen unlocked.
    unclaimed.mkdir(mode=0o700 if folder.parent == Path(tempfile.gettempdir()) else 0o777)
    (unclaimed / OWNER).touch()
    owner = hold(unclaimed / OWNER, exclusive=True)
    assert owner
    unclaimed.rename(folder)
    return owner


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty folder that is removed at the end. Those that killed processes left in `parent` go first."""
    parent = parent or Path(tempfile.gettempdir())
    for stale in parent.glob(f"{_SCRATCH}*"):
        with suppress(OSError):  # It may be another user's.
            remove_unless_held(stale, OWNER)
    folder = parent / f"{_SCRATCH}{uuid.uuid4().hex}"
    with claim(folder):
        try:
            (folder / "content").mkdir()
            yield folder / "content"
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to, which replaces `target` if the block ends well."""
    with scratch_folder(target.parent) as folder:
        yield folder / target.name
        move_into_place(folder / target.name, target)


def map_array(path: Path) -> Array:
    """A .npy file. A large one is read on demand and shared between processes."""
    return np.asarray(np.load(path, mmap_mode="r" if path.stat().st_size > LARGE_FILE_BYTES else None))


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


def save_array(path: Path, array: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        # np.save's own fast path hides the cause of a failed write.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


def shared_token(path: Path) -> str:
    """The file's text, which is random if there was none. A link appears whole, so racing processes agree."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_hex(24), file=draft, flush=True)
            os.link(draft.name, path)
    return path.read_text().strip()
