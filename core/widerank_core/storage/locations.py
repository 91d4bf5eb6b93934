"""From what people type, a path or a bucket's URL, to its storage."""

import glob
import os
import re
from importlib.util import find_spec
from pathlib import Path

from widerank_core.errors import WiderankError
from widerank_core.hashing import digest
from widerank_core.storage.folder import Folder
from widerank_core.storage.interface import Storage

_URL = re.compile(r"\A((?:s3|s3a|gs|az|azure|abfs|abfss)://)([^/]*)/*(.*?)/*\Z", re.DOTALL)
_ENDPOINT_VARIABLES = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT",
    "AWS_ENDPOINT_URL_S3",
    "AZURE_STORAGE_ACCOUNT_NAME",
)


def is_url(location: str | Path) -> bool:
    return isinstance(location, str) and bool(_URL.fullmatch(location))


def open_storage(location: str | Path, local: Path | None = None) -> Storage:
    """A bucket's copies go to `local`, and by default to the user's cache."""
    if not is_url(location):
        return Folder(Path(location))
    scheme, name, prefix = _parts_of(str(location))
    if not find_spec("obstore"):
        raise WiderankError(f"{scheme} needs the `bucket` extra. Install Widerank again as widerank[bucket]")
    from widerank_core.storage.bucket import Bucket

    return Bucket(scheme + name, prefix, local or _cache() / "stores" / name / prefix)


def _parts_of(url: str) -> tuple[str, str, str]:
    ((scheme, name, key),) = _URL.findall(url)
    if not re.fullmatch(r"\w[\w.@-]*", name):  # It is not quoted, as it may hold a password.
        raise WiderankError(
            f"write a bucket as {scheme}NAME/PREFIX, and give its credentials in the environment"
        )
    if key and {"", ".", ".."} & set(key.split("/")):
        raise WiderankError(f"{url} has an empty part, or one that is only dots")
    return scheme, name, key


def _cache() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "widerank"
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    return cache / digest(str([os.environ.get(name) for name in _ENDPOINT_VARIABLES]).encode())[:8]


def _of_inputs(location: str) -> tuple[Storage, Path]:
    """The whole bucket, and the key. Input files are cached apart, as a glob may also cover a store."""
    scheme, name, key = _parts_of(location)
    return open_storage(scheme + name, _cache() / "inputs" / name), Path(key)


def local_file(location: str | Path) -> Path:
    """The path itself, or a current copy of the object."""
    if not is_url(location):
        return Path(location)
    storage, key = _of_inputs(str(location))
    path = storage.local / key
    if not storage.exists(path):
        raise FileNotFoundError(2, "there is no such object", location)
    storage.fetch(path)
    return path


def local_pattern(pattern: str | Path) -> Path:
    """For a file, a folder or a glob in a bucket: the same in the cache, once its matches are current."""
    if not is_url(pattern):
        return Path(pattern)
    storage, key = _of_inputs(str(pattern))
    parts = key.parts
    plain = next((place for place, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    base, local = storage.local.joinpath(*parts[:plain]), storage.local.joinpath(*parts)
    if storage.exists(local):
        storage.fetch(local)
        return local
    listed = {path for path, _ in storage.files(base)}
    parents = {parent for path in listed for parent in path.parents}
    for stale in set(filter(Path.is_file, base.rglob("*"))) - listed:
        if not stale.name.startswith("."):  # Such as another run's download.
            stale.unlink(missing_ok=True)
    for path in listed - parents:  # Empty stand-ins, so that the glob is matched as in any folder.
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    matches = set(map(Path, glob.glob(str(local), recursive=True))) if listed else set()  # noqa: PTH207
    if not matches:
        raise WiderankError(f"no file matches {pattern}")
    storage.fetch_folder(base, lambda path: not matches.isdisjoint([path, *path.parents]))
    return local
