"""Storage in a bucket of S3, GCS or Azure, through obstore, with local copies of its objects.

An object cannot grow. So what is appended to a file becomes parts in a folder beside it, each named by its
offset. A part is only written if there is none of its name, which puts all writers in one order.
"""

import errno
import fcntl
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import obstore.store
from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
)

from widerank_core.batching import batched
from widerank_core.errors import WiderankError
from widerank_core.hashing import text_key
from widerank_core.storage.interface import Conflict, Stored

if TYPE_CHECKING:
    from obstore import ObjectMeta

_REQUEST_SECONDS = 5  # For a small request. It is tried again only within as long.
_STALL_SECONDS = 20  # For a transfer of a file.
_CONDITIONAL_TRIES = 4
_TRANSFERS_AT_ONCE, _DELETIONS_AT_ONCE = 16, 1000


class Bucket:
    is_remote = True

    def __init__(self, bucket: str, prefix: str, local: Path) -> None:
        """`bucket` is a URL such as s3://name."""
        self.local, self.location = local, f"{bucket}/{prefix}".rstrip("/")
        self._bucket, self._prefix = bucket, Path(prefix)
        self._followed: dict[Path, tuple[str, int]] = {}  # Each file's last part, and where that ends.
        self._quick = self._client(_REQUEST_SECONDS, timedelta(seconds=_REQUEST_SECONDS))
        self._bulk = self._client(_STALL_SECONDS, timedelta(days=1))
        local.mkdir(parents=True, exist_ok=True)

    def _client(self, stall_seconds: float, timeout: timedelta) -> Any:
        stall = timedelta(seconds=stall_seconds)
        with self._translated():
            return obstore.store.from_url(
                self._bucket,
                # Only an endpoint that the user states can be plain HTTP.
                client_options={"allow_http": True, "read_timeout": stall, "timeout": timeout},
                retry_config={"max_retries": 4, "retry_timeout": stall},
            )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """The library's own message can quote a key's id, a signature or the endpoint's password."""
        try:
            yield
        except (AlreadyExistsError, PreconditionError):
            raise Conflict from None
        except FileNotFoundError:
            raise FileNotFoundError(
                errno.ENOENT, "there is no such bucket or object", self.location
            ) from None
        except (BaseError, ValueError) as error:
            code = re.search(r"<Code>(\w{1,60})</Code>", str(error))
            if isinstance(error, PermissionDeniedError | UnauthenticatedError) or re.search(
                r"\b40[13] ", str(error)
            ):
                reason = "access is denied; check the credentials and their rights"
            elif code or "Server returned" in str(error):
                reason = "the request failed; check the bucket's name and region"
            else:
                reason = "it cannot be reached; check the endpoint, and that credentials are set"
            raise OSError(errno.EIO, f"{reason} ({code[1]})" if code else reason, self.location) from None

    def _key(self, path: Path) -> str:
        key = self._prefix / path.relative_to(self.local)
        return key.as_posix() if key.parts else ""

    def _path(self, key: str) -> Path:
        return self.local / Path(key).relative_to(self._prefix)

    def name_of(self, path: Path) -> str:
        return f"{self._bucket}/{self._key(path)}"

    def read(self, path: Path) -> Stored | None:
        with suppress(FileNotFoundError), self._translated():
            result = self._quick.get(self._key(path))
            revision = {key: result.meta[key] for key in ("e_tag", "version") if result.meta[key]}
            return Stored(bytes(result.bytes()), revision)
        return None

    def write(self, path: Path, content: bytes) -> None:
        with self._translated():
            self._quick.put(self._key(path), content, use_multipart=False)

    def replace(self, path: Path, content: bytes, before: Stored | None) -> None:
        if not self._honours_conditions:
            raise WiderankError(
                f"the server of {self.location} ignores conditional writes, which Widerank needs"
            )
        try:
            self._put_if(path, content, before.revision if before else "create")
        except Conflict:
            # If the answer to a write is lost, the next try conflicts with that very write.
            if not (now := self.read(path)) or now.content != content:
                raise

    def _put_if(self, path: Path, content: bytes, condition: Any) -> None:
        """The library never repeats these. But a server may close a connection after refusing one."""
        for tries_left in reversed(range(_CONDITIONAL_TRIES)):
            started = time.monotonic()
            try:
                with self._translated():
                    self._bulk.put(self._key(path), content, mode=condition)
                return
            except OSError:
                if not tries_left or time.monotonic() > started + 1:
                    raise

    @cached_property
    def _honours_conditions(self) -> bool:
        """A server that ignored them would lose one of two writes in silence."""
        self.write(probe := self.local / ".conditional-writes", b"")
        conditions: list[Any] = ["create", {"e_tag": '"0"', "version": "1"}]
        for condition in conditions:
            with suppress(Conflict):
                self._put_if(probe, b"", condition)
                return False
        return True

    def _head(self, path: Path) -> "ObjectMeta | None":
        with suppress(FileNotFoundError), self._translated():
            found: ObjectMeta | None = self._quick.head(self._key(path)) if self._key(path) else None
            return found
        return None

    def exists(self, path: Path) -> bool:
        return self._head(path) is not None

    def folders(self, parent: Path) -> list[Path]:
        with self._translated():
            return list(
                map(self._path, self._quick.list_with_delimiter(self._key(parent))["common_prefixes"])
            )

    def _objects(self, folder: Path, after: str = "") -> Iterator["ObjectMeta"]:
        prefix = self._key(folder)
        with self._translated():
            for page in self._quick.list(
                prefix, offset=self._key(folder / after) if after else None, chunk_size=1000
            ):
                yield from (found for found in page if found["path"] != prefix)

    def files(self, folder: Path, after: str = "") -> Iterator[tuple[Path, float]]:
        for found in self._objects(folder, after):
            yield self._path(found["path"]), found["last_modified"].timestamp()

    def fetch(self, path: Path) -> None:
        if found := self._head(path):
            self._download(found)

    def fetch_folder(self, folder: Path, is_wanted: Callable[[Path], bool] = bool, after: str = "") -> None:
        """An empty object that is named like a folder is some tool's mark for that folder."""
        objects = {self._path(found["path"]): found for found in self._objects(folder, after)}
        parents = {parent for path in objects for parent in path.parents}
        with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
            wanted = (found for path, found in objects.items() if path not in parents and is_wanted(path))
            list(pool.map(self._download, wanted))

    def _download(self, found: "ObjectMeta") -> None:
        path = self._path(found["path"])
        with suppress(FileNotFoundError):
            if (path.stat().st_size, path.stat().st_mtime_ns) == (found["size"], _stamp(found)):
                return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".download-{uuid.uuid4().hex}")
        try:
            with draft.open("wb") as file, self._translated():
                file.writelines(self._bulk.get(found["path"]).stream() if found["size"] else ())
                file.flush()
                os.fsync(file.fileno())
            os.utime(draft, ns=(_stamp(found), _stamp(found)))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def upload(self, source: Path, target: Path) -> None:
        with self._translated():
            self._bulk.put(self._key(target), source, chunk_size=2**23, max_concurrency=4)
        if source == target and (found := self._head(target)):
            os.utime(source, ns=(_stamp(found), _stamp(found)))

    def remove(self, paths: Iterable[Path]) -> None:
        for chunk in batched(paths, lambda _: 1, _DELETIONS_AT_ONCE):
            with suppress(FileNotFoundError), self._translated():
                self._bulk.delete(list(map(self._key, chunk)))

    def append(self, path: Path, content: bytes) -> None:
        with _locked(path) as file:
            while True:
                end = self._follow(path, file)
                with suppress(Conflict):
                    self.replace(_parts(path) / f"{end:016}", content, None)
                    os.pwrite(file.fileno(), content, end)
                    return

    def follow(self, path: Path) -> None:
        with _locked(path) as file:
            self._follow(path, file)

    def _follow(self, path: Path, file: IO[bytes]) -> int:
        """Returns the length. The first time reads all, as the local file may be of a store that is gone."""
        if path in self._followed:
            last, end = self._followed[path]
        else:
            whole = self.read(path)  # If it was copied from a folder.
            last, end = "", os.pwrite(file.fileno(), whole.content if whole else b"", 0)
        parts = [found["path"] for found in self._objects(_parts(path), last)]
        with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
            for key, content in zip(parts, pool.map(self._content, parts), strict=True):
                last = key.rpartition("/")[2]
                end = int(last) + os.pwrite(file.fileno(), content, int(last))
        file.truncate(end)
        self._followed[path] = last, end
        return end

    def _content(self, key: str) -> bytes:
        with self._translated():
            return bytes(self._bulk.get(key).bytes())


def _stamp(found: "ObjectMeta") -> int:
    """A copy's time of last change, in ns. Its microseconds tell apart two writes within one second."""
    return int(found["last_modified"].timestamp()) * 10**9 + text_key(str(found["e_tag"])) % 10**6 * 1000


def _parts(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


@contextmanager
def _locked(path: Path) -> Iterator[IO[bytes]]:
    """A machine's processes share the local file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file
