"""Bounds on a connection, which uvicorn's HTTP/1.1 protocol lacks: headers, silence, and open files.

This reaches into uvicorn, so pyproject.toml bounds its version, and the tests use real sockets.
"""

import asyncio
import resource
from itertools import chain
from typing import ClassVar

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from widerank_core.limits import MAX_HEADER_BYTES
from widerank_service.http.bodies import HAS_ARRIVED, SMALL_BODY_BYTES
from widerank_service.http.errors import Refusal, error_response

HEADER_SECONDS = 10
_FILES_FOR_CONNECTIONS = 0.75  # The rest are for the store, the logs and Redis.


class BoundedProtocol(HttpToolsProtocol):
    _by_last_request: ClassVar[dict["BoundedProtocol", None]] = {}  # All of this worker's, the oldest first.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._header_bytes = 0  # Since the last progress: trailers and chunk extensions count too.
        self._timer: asyncio.TimerHandle | None = self.loop.call_later(HEADER_SECONDS, transport.abort)
        self._by_last_request[self] = None
        if (
            len(self._by_last_request)
            > _FILES_FOR_CONNECTIONS * resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        ):
            oldest = next(iter(self._by_last_request))
            del self._by_last_request[oldest]
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._by_last_request.pop(self, None)
        self._cancel_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._header_bytes += len(data)
        try:
            while data:
                data = self._feed(data)
        except httptools.HttpParserError:
            self._refuse(400, "invalid_http", "this is not a valid HTTP/1.1 request")
        if self._header_bytes > MAX_HEADER_BYTES:
            self._refuse_headers()
        elif not (self._timer or self.timeout_keep_alive_task) and (
            not self.cycle or self.cycle.response_complete
        ):
            self._timer = self.loop.call_later(HEADER_SECONDS, self.transport.abort)

    def _feed(self, data: bytes) -> bytes:
        """Returns what has to be parsed again.

        The parser skips the body of a request that offers an upgrade, as Java's client does for HTTP/2. A
        server may ignore the offer, so a new parser gets the same request without it.
        """
        try:
            self.parser.feed_data(data)
            return b""
        except httptools.HttpParserUpgrade as upgrade:
            headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
            if len(headers) == len(self.headers):
                raise httptools.HttpParserError from None  # CONNECT
            line = b"%b %b HTTP/%b\r\n" % (
                self.parser.get_method(),
                self.url,
                self.parser.get_http_version().encode(),
            )
            self.parser = httptools.HttpRequestParser(self)
            return b"".join([line, *headers, b"\r\n", data[upgrade.args[0] :]])

    def on_headers_complete(self) -> None:
        if (
            self._header_bytes > MAX_HEADER_BYTES
            and sum(map(len, chain([self.url], *self.headers))) > MAX_HEADER_BYTES
        ):
            self._refuse_headers()
            raise httptools.HttpParserError
        self._header_bytes = 0
        if not self.parser.should_upgrade():
            self._cancel_timer()
            self._by_last_request[self] = self._by_last_request.pop(self, None)
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self.scope[HAS_ARRIVED] = len(self.cycle.body) <= SMALL_BODY_BYTES  # type: ignore[literal-required]
            if self.cycle.response_complete:  # It was refused before its body had come, and is now idle.
                self._cancel_timer()
                self.timeout_keep_alive_task = self.loop.call_later(
                    self.timeout_keep_alive, self.transport.abort
                )

    def on_message_begin(self) -> None:
        self._unset_keepalive_if_required()
        super().on_message_begin()

    def timeout_keep_alive_handler(self) -> None:
        self.transport.abort()  # Closing would wait for ever on a client that does not read its response.

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _refuse_headers(self) -> None:
        self._refuse(431, "too_large", f"the headers are larger than the limit of {MAX_HEADER_BYTES:,} bytes")

    def _refuse(self, status: int, code: str, message: str) -> None:
        if not self.transport.is_closing():
            response = error_response(Refusal(status, code, message))
            headers = [
                b"%b: %b\r\n" % header for header in [*response.raw_headers, (b"connection", b"close")]
            ]
            self.transport.write(b"".join([STATUS_LINE[status], *headers, b"\r\n", response.body]))
            self.transport.close()
