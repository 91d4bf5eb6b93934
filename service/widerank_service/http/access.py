"""The API key. With one set, only the health checks and the static pages are open."""

import hmac

from starlette.types import ASGIApp, Receive, Scope, Send

from widerank_service.http.errors import Refusal, error_response
from widerank_service.telemetry.metrics import Metrics

DOCS_ASSETS = "/docs-assets"
_OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
_OPEN_FOLDERS = ("/console/", f"{DOCS_ASSETS}/")


def is_authorised(scope: Scope, key: bytes | None) -> bool:
    if key is None:
        return True
    scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), key)


class RequireKey:
    def __init__(self, app: ASGIApp, key: bytes, metrics: Metrics) -> None:
        self._app, self._key, self._metrics = app, key, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = (
            scope["type"] != "http" or scope["path"] in _OPEN_PATHS or scope["path"].startswith(_OPEN_FOLDERS)
        )
        if is_open or is_authorised(scope, self._key):
            await self._app(scope, receive, send)
            return
        self._metrics.count_request(
            scope["path"] if scope["path"] in ("/score", "/feedback") else "other", 401
        )
        refusal = Refusal(401, "unauthorized", "send the API key in the header `Authorization: Bearer KEY`")
        await error_response(refusal)(scope, receive, send)
