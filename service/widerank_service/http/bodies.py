"""Reading request bodies, within a bound on each one's size and on the bytes that a worker holds."""

import asyncio
import zlib
from contextlib import suppress
from dataclasses import dataclass

from starlette.types import Message, Receive, Scope

from widerank_core.errors import shown
from widerank_core.limits import MAX_BODY_BYTES
from widerank_service.http.errors import Refusal, overloaded

HAS_ARRIVED = "widerank.has_arrived"  # In a scope: the protocol has the whole body, which is small.
SMALL_BODY_BYTES = 65_536
_HELD_BYTES = 8 * MAX_BODY_BYTES
_UPLOAD_SECONDS = 30
# Another Content-Encoding is ignored: some clients name their charset there.
_COMPRESSIONS = frozenset({b"gzip", b"x-gzip", b"deflate", b"br", b"zstd", b"compress"})


@dataclass(eq=False, slots=True)
class _Upload:
    timeout: asyncio.Timeout
    chunks: list[bytes]
    size: int = 0
    is_dropped: bool = False


class Bodies:
    def __init__(self) -> None:
        self.held_bytes = 0  # Callers add the bodies that wait for their turn.
        self._uploads: dict[_Upload, None] = {}  # The one that has been silent longest comes first.

    async def read(self, scope: Scope, receive: Receive) -> bytes:
        """Bytes are counted as they arrive, so a chunked body has the same limit."""
        headers = dict(scope["headers"])
        if float(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            raise _too_large()
        # A small body comes with its headers. It then needs no timer, and holds up no other.
        body = _content(await receive()) if scope.get(HAS_ARRIVED) else await self._upload(receive)
        encoding = headers.get(b"content-encoding", b"").lower()
        return _decompressed(body, encoding) if encoding in _COMPRESSIONS else body

    async def _upload(self, receive: Receive) -> bytes:
        upload = _Upload(asyncio.timeout(_UPLOAD_SECONDS), [])
        try:
            async with upload.timeout:
                while self._add(upload, await receive()):
                    pass
        except TimeoutError:
            slow = Refusal(400, "too_slow", f"the body did not arrive within {_UPLOAD_SECONDS} seconds")
            raise overloaded() if upload.is_dropped else slow from None
        finally:
            self._uploads.pop(upload, None)
            self.held_bytes -= upload.size
        return b"".join(upload.chunks)

    def _add(self, upload: _Upload, message: Message) -> bool:
        """Returns whether more is to come."""
        chunk = _content(message)
        upload.chunks.append(chunk)
        upload.size += len(chunk)
        self.held_bytes += len(chunk)
        if upload.size > MAX_BODY_BYTES:
            raise _too_large()
        self._uploads[upload] = self._uploads.pop(upload, None)
        # Stalled uploads give way to those that are moving. This one is the last to go.
        while self.held_bytes > _HELD_BYTES and not upload.is_dropped:
            self._drop(next(iter(self._uploads)))
        if upload.is_dropped:
            raise overloaded()
        return bool(message.get("more_body"))

    def _drop(self, upload: _Upload) -> None:
        del self._uploads[upload]
        self.held_bytes -= upload.size
        upload.chunks = []
        upload.size = 0
        upload.is_dropped = True
        if not upload.timeout.expired():
            upload.timeout.reschedule(0)


def _content(message: Message) -> bytes:
    if message["type"] != "http.request":
        raise Refusal(400, "disconnected", "the client left before it had sent the body")
    content: bytes = message["body"]
    return content


def _decompressed(body: bytes, encoding: bytes) -> bytes:
    if encoding not in (b"gzip", b"x-gzip"):
        reason = f"cannot read Content-Encoding {shown(encoding.decode('latin-1'))}; send gzip, or plain JSON"
        raise Refusal(415, "unsupported_encoding", reason)
    stream = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    with suppress(zlib.error):
        plain = stream.decompress(body, MAX_BODY_BYTES + 1)
        if len(plain) > MAX_BODY_BYTES:
            raise _too_large()
        if stream.eof and not stream.unused_data:
            return plain
    raise Refusal(400, "invalid_gzip", "the body is not one whole gzip stream, as its Content-Encoding says")


def _too_large() -> Refusal:
    return Refusal(413, "too_large", f"the body is larger than the limit of {MAX_BODY_BYTES:,} bytes")
