"""Who may call the service.

With an API key, only the health checks and the static pages are open, and changing the tables takes a key of
its own: a frontend must not rewrite prices. Without one, the danger is a web page in a browser that can reach
the service: it may post to it, or read from it under a name that it has pointed at loopback (DNS rebinding).
So the request's Origin and Host are checked.
"""

import hmac
import ipaddress
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from widerank_core.errors import shown
from widerank_core.sources.catalog import TABLE_KINDS
from widerank_service.http.errors import Refusal, error_response
from widerank_service.runtime.settings import ServerSettings
from widerank_service.telemetry.metrics import Metrics

DOCS_ASSETS = "/docs-assets"
_HEALTH_PATHS = frozenset({"/healthz", "/readyz"})
_OPEN_PATHS = _HEALTH_PATHS | {"/", "/docs", "/openapi.json"}
_OPEN_FOLDERS = ("/console/", f"{DOCS_ASSETS}/")
_UNAUTHORISED = Refusal(401, "unauthorized", "send the API key in the header `Authorization: Bearer KEY`")
_NOT_ADMIN = Refusal(401, "unauthorized", "send the admin key in the header `Authorization: Bearer KEY`")
_NO_ADMIN_KEY = Refusal(403, "tables_off", "the tables cannot be changed: start the service with --admin-key")


def is_authorised(scope: Scope, key: bytes | None) -> bool:
    if key is None:
        return True
    scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), key)


class AccessControl:
    def __init__(self, app: ASGIApp, settings: ServerSettings, metrics: Metrics) -> None:
        self._app, self._key, self._metrics = app, settings.key, metrics
        # A bare name admits all its ports.
        self._allowed = {
            _authority(text) if ":" in text.rpartition("]")[2] else _authority(text)[0]
            for text in settings.allowed_host
        }
        self._next = _Cors(self._admit, self._is_allowed) if self._allowed else self._admit
        self._is_on_loopback = _is_loopback(settings.host)
        self._admin_key = settings.admin_key.get_secret_value().encode() if settings.admin_key else None
        self._is_guarded = bool(self._key) or not self._is_on_loopback
        self._browser_refusal = lru_cache(256)(self._check_browser)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._next(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # The router would redirect /score/ to an http:// address, which is wrong behind TLS or a path prefix.
        path = scope["path"] = scope["path"].rstrip("/") or "/"
        is_table = path[1:].partition("/")[0] in TABLE_KINDS
        if is_table and self._admin_key:
            refusal = None if is_authorised(scope, self._admin_key) else _NOT_ADMIN
        elif is_table and self._is_guarded:
            refusal = _NO_ADMIN_KEY
        elif self._key:
            is_open = path in _OPEN_PATHS or path.startswith(_OPEN_FOLDERS) or is_authorised(scope, self._key)
            refusal = None if is_open else _UNAUTHORISED
        else:
            headers = dict(scope["headers"])
            refusal = (
                None
                if path in _HEALTH_PATHS
                else self._browser_refusal(headers.get(b"host"), headers.get(b"origin"))
            )
        if refusal:
            self._metrics.count_request(path if path in ("/score", "/feedback") else "other", refusal.status)
        return await (error_response(refusal) if refusal else self._app)(scope, receive, send)

    def _check_browser(self, host_header: bytes | None, origin_header: bytes | None) -> Refusal | None:
        host, origin = (
            _authority((header or b"").decode("latin-1")) for header in (host_header, origin_header)
        )
        if self._is_on_loopback and host_header and not (_is_loopback(host[0]) or self._is_allowed(host)):
            return _forbidden("host", f"{shown(host[0])} is not a loopback name")
        if origin_header and (origin != host or not origin[0]) and not self._is_allowed(origin):
            return _forbidden(
                "origin", f"a page from {shown(origin_header.decode('latin-1'))} may not call it"
            )
        return None

    def _is_allowed(self, authority: tuple[str, int | None]) -> bool:
        return bool(authority[0]) and (authority in self._allowed or authority[0] in self._allowed)


class _Cors(CORSMiddleware):
    """Lets the pages of an allowed frontend read the responses."""

    def __init__(self, app: ASGIApp, is_allowed: Callable[[tuple[str, int | None]], bool]) -> None:
        super().__init__(
            app,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_credentials=True,  # `sendBeacon` always sends them. The service reads no cookie.
            expose_headers=["X-Request-Id"],
        )
        self._is_allowed = is_allowed

    def is_allowed_origin(self, origin: str) -> bool:
        return self._is_allowed(_authority(origin))


def _authority(text: str) -> tuple[str, int | None]:
    """The name and port of a Host or an Origin.

    TLS may end at a proxy, so the scheme and its port do not count.
    """
    try:
        parts = urlsplit(text if "//" in text else f"//{text}")
        return (parts.hostname or "").rstrip("."), None if parts.port in (80, 443) else parts.port
    except ValueError:
        return "", None


def _is_loopback(name: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name.rpartition(".")[2] == "localhost"


def _forbidden(what: str, reason: str) -> Refusal:
    remedy = "start it with --allowed-host NAME, or with an API key"
    return Refusal(403, f"forbidden_{what}", f"the service has no API key, and {reason}; {remedy}")
