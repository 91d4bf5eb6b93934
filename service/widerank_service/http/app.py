"""The routes."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from widerank_core.sources.catalog import TABLE_KINDS
from widerank_core.store.bundle import REPORT
from widerank_service.http.access import DOCS_ASSETS, AccessControl, is_authorised
from widerank_service.http.admission import Admission
from widerank_service.http.bodies import Bodies
from widerank_service.http.errors import HANDLED, error_response, json_response
from widerank_service.http.feedback import FeedbackRoute
from widerank_service.http.openapi import Health, Readiness, document
from widerank_service.http.score import ScoreRoute, deployed
from widerank_service.http.status import model_info, status
from widerank_service.http.tables import TableRoute
from widerank_service.runtime.settings import ServerSettings
from widerank_service.runtime.worker import Worker
from widerank_service.telemetry import json_logs

_CONSOLE = Path(__file__).parents[1] / "console"
_POLICY = "Content-Security-Policy"
_UNCACHED = {"Cache-Control": "no-store"}  # A promotion changes what these paths give.
_PAGE_HEADERS = _UNCACHED | {
    _POLICY: "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
}


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # An id may hold a line break.


register_url_convertor("any", _AnyText())


def create_app() -> ASGIApp:
    json_logs.configure()
    worker = Worker(ServerSettings.of_worker())
    key = worker.settings.key
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The supervisor gets it too, and ends the workers in order.

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await asyncio.to_thread(worker.start)
        yield
        worker.stop()

    async def openapi(request: Request) -> Response:
        """The model's features and example are only for those who may score."""
        deployment = worker.watcher.deployment if is_authorised(request.scope, key) else None
        described = document(deployment.live if deployment else None, has_key=bool(key))
        return json_response(described, headers=_UNCACHED)

    async def handle(_: Request, error: Exception) -> Response:
        return error_response(error)

    app: FastAPI = FastAPIOffline(
        docs_url=None, redoc_url=None, static_url=DOCS_ASSETS, lifespan=lifespan, redirect_slashes=False
    )
    bodies = Bodies()
    admission = Admission(bodies, worker.settings.max_queue_ms / 1000)
    score = ScoreRoute(worker, admission)
    # Plain routes, and first in line: they read the raw body, and need nothing that FastAPI would add.
    app.router.routes[:0] = [
        Route("/score", score, methods=["POST"]),
        Route("/feedback", FeedbackRoute(worker, bodies).respond, methods=["POST"]),
        Route("/openapi.json", openapi),
    ]
    for table in TABLE_KINDS:
        change = TableRoute(worker, bodies, table).respond
        app.router.routes += [
            Route(f"/{table}", change, methods=["POST"]),
            Route(f"/{table}/{{id:any}}", change, methods=["DELETE"]),
        ]
    _add_pages(app, worker)
    for kind in HANDLED:
        app.add_exception_handler(kind, handle)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        """POST /score skips FastAPI's middleware and router, which would cost a tenth of a small request."""
        is_score = scope.get("path") == "/score" and scope["method"] == "POST"
        await (score if is_score else app)(scope, receive, send)

    return AccessControl(dispatch, worker.settings, worker.metrics)


def _add_pages(app: FastAPI, worker: Worker) -> None:
    @app.get("/healthz")
    async def healthz() -> Response:
        return json_response(Health(status="ok"))

    @app.get("/readyz")
    async def readyz() -> Response:
        redis = worker.watcher.redis
        state = Readiness(status="ready", model_version=deployed(worker).live.version, redis=None)
        if redis:
            state["redis"] = "down" if redis.problem else "up"
        return json_response(state | {"reason": redis.problem} if redis and redis.problem else state)

    @app.get("/model")
    async def model() -> Response:
        return json_response(model_info(worker), headers=_UNCACHED)

    @app.get("/status")
    def status_page() -> Response:
        return json_response(status(worker), headers=_UNCACHED)

    @app.get("/report")
    async def report() -> Response:
        path = deployed(worker).live.loaded.bundle.folder / REPORT
        return FileResponse(
            path, headers=_UNCACHED | {_POLICY: "default-src 'none'; style-src 'unsafe-inline'"}
        )

    @app.get("/metrics")
    def metrics() -> Response:
        worker.flush_metrics()
        return Response(worker.metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/docs")
    async def docs(request: Request) -> Response:
        """Its links are relative, so that it works under a proxy's path prefix."""
        root = ".." if request.scope["raw_path"].endswith(b"/") else "."
        return HTMLResponse((_CONSOLE / "docs.html").read_text().replace("{root}", root))

    @app.get("/")
    async def console() -> Response:
        return FileResponse(_CONSOLE / "index.html", headers=_PAGE_HEADERS)

    app.mount("/console", _ConsoleFiles(directory=_CONSOLE))


class _ConsoleFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_PAGE_HEADERS)
        return response
