"""Storage in a folder, whose files need no fetching."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from widerank_core.files import flush, replacing
from widerank_core.storage.interface import Stored


class Folder:
    is_remote = False

    def __init__(self, path: Path) -> None:
        self.local, self.location = path, str(path)

    def name_of(self, path: Path) -> str:
        return str(path)

    def read(self, path: Path) -> Stored | None:
        return Stored(path.read_bytes()) if path.exists() else None

    def write(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(content)

    def replace(self, path: Path, content: bytes, before: Stored | None) -> None:
        self.write(path, content)

    def exists(self, path: Path) -> bool:
        return path.exists()

    def folders(self, parent: Path) -> list[Path]:
        return list(parent.glob("*/"))

    def files(self, folder: Path, after: str = "") -> Iterator[tuple[Path, float]]:
        for path in sorted(folder.rglob("*")):
            with suppress(FileNotFoundError):
                if path.is_file() and str(path.relative_to(folder)) > after:
                    yield path, path.stat().st_mtime

    def fetch(self, path: Path) -> None:
        pass

    def fetch_folder(self, folder: Path, is_wanted: Callable[[Path], bool] = bool, after: str = "") -> None:
        pass

    def follow(self, path: Path) -> None:
        pass

    def upload(self, source: Path, target: Path) -> None:
        if source != target:
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target) as draft:
                shutil.copyfile(source, draft)

    def remove(self, paths: Iterable[Path]) -> None:
        for path in paths:
            path.unlink(missing_ok=True)

    def append(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        flush(path.parent)
