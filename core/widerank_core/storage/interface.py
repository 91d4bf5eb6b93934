"""What a folder and a bucket both offer.

Every file is named by its path below `local`. For a folder that is the file itself; for a bucket it is where
the object's copy goes. Failures are OSErrors.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class Conflict(Exception):
    """Another writer has changed the file since it was read."""


class Stored(NamedTuple):
    content: bytes
    revision: Any = None


class Storage(Protocol):
    location: str  # As the user gave it.
    local: Path
    is_remote: bool

    def name_of(self, path: Path) -> str:
        """For messages."""

    def read(self, path: Path) -> Stored | None: ...

    def write(self, path: Path, content: bytes) -> None:
        """Whole or not at all."""

    def replace(self, path: Path, content: bytes, before: Stored | None) -> None:
        """A conditional write, which raises Conflict. A folder's writers hold a lock instead."""

    def exists(self, path: Path) -> bool: ...

    def folders(self, parent: Path) -> list[Path]: ...

    def files(self, folder: Path, after: str = "") -> Iterator[tuple[Path, float]]:
        """Those below the folder whose names sort after `after`, in order, with when each was written."""

    def fetch(self, path: Path) -> None:
        """Make a file local, if it exists."""

    def fetch_folder(
        self, folder: Path, is_wanted: Callable[[Path], bool] = bool, after: str = ""
    ) -> None: ...

    def upload(self, source: Path, target: Path) -> None:
        """Store a local file. It may be the target's own local path."""

    def remove(self, paths: Iterable[Path]) -> None:
        """Files. A bucket's local copies stay."""

    def append(self, path: Path, content: bytes) -> None:
        """Durably, and in one order for all writers."""

    def follow(self, path: Path) -> None:
        """Bring the local file up to date with what has been appended."""
