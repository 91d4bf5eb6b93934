"""A text file's characters, and a way to hand them to DuckDB, which knows few encodings and compressions."""

import fcntl
import io
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from widerank_core.errors import WiderankError

LONGEST_LINE = 2**21
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
_BLOCK_CHARACTERS = 2**21


def _compression_of(path: Path) -> str | None:
    return COMPRESSIONS.get(path.suffix.lower())


def opening_bytes(path: Path) -> bytes:
    with _opened(path, "latin-1") as text:
        return text.read(64).encode("latin-1")


def bytes_among(path: Path, wanted: bytes) -> bytes:
    """Those that the file holds anywhere. This takes a tenth of the time of reading its rows."""
    found: set[int] = set()
    with _opened(path, "latin-1") as text:
        while len(found) < len(wanted) and (block := text.buffer.read(_BLOCK_CHARACTERS)):
            found.update(byte for byte in wanted if byte in block)
    return bytes(found)


def _open(path: Path, encoding: str, errors: str) -> TextIO:
    stream = pa.input_stream(str(path), compression=_compression_of(path), buffer_size=2**20)
    return io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, errors)


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    """Decompressed and decoded, with every line ending in a newline character."""
    try:
        with _open(path, encoding, "strict") as text:
            yield text
    except UnicodeError:
        raise WiderankError(
            f"{path} line {_first_undecodable_line(path, encoding)}: the text is not {encoding}; "
            "set data.encoding, such as cp1252 or utf-16"
        ) from None
    except OSError as error:
        if error.errno or not _compression_of(path):
            raise WiderankError(f"cannot read {path}: {os.strerror(error.errno or 5)}") from None
        raise WiderankError(
            f"{path} line {_readable_lines(path) + 1}: the {_compression_of(path)} data is cut off "
            "or damaged near here; copy the file again"
        ) from None


def _first_undecodable_line(path: Path, encoding: str) -> int:
    with suppress(UnicodeError, OSError), _open(path, encoding, "replace") as text:
        return next((number for number, line in enumerate(text, 1) if "\ufffd" in line), 1)
    return 1


def _readable_lines(path: Path) -> int:
    lines = 0
    with suppress(OSError), pa.input_stream(str(path), compression=_compression_of(path)) as stream:
        while block := stream.read(4096):
            lines += block.count(b"\n")
    return lines


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    with _opened(path, encoding) as text:
        yield from iter(lambda: text.readline(LONGEST_LINE), "")


def blocks_of(path: Path, encoding: str, skipped_lines: int = 0) -> Iterator[str]:
    """Many lines at a time."""
    with _opened(path, encoding) as text:
        for _ in range(skipped_lines):
            text.readline(LONGEST_LINE)
        yield from iter(lambda: text.read(_BLOCK_CHARACTERS) + text.readline(LONGEST_LINE), "")


@contextmanager
def piped(blocks: Iterable[str]) -> Iterator[str]:
    """A path from which the blocks can be read once. A failure to make them is raised at the end."""
    source, sink = os.pipe()
    with suppress(OSError, AttributeError):  # A larger pipe is quicker, where the system allows one.
        fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, 2**20)
    failures: list[Exception] = []

    def write() -> None:
        try:
            with suppress(BrokenPipeError), os.fdopen(sink, "wb") as pipe:
                for block in blocks:
                    pipe.write(block.encode())
        except Exception as error:
            failures.append(error)

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    try:
        yield f"/dev/fd/{source}"
    finally:
        os.close(source)
        writer.join(timeout=5)
        if failures:  # It is the cause of whatever the reader made of the cut-off text.
            raise failures[0] from None
