"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles

from widerank_core.sections import SIDES
from widerank_core.store.bundle import REPORT
from widerank_service.http.access import DOCS_ASSETS, RequireKey, is_authorised
from widerank_service.http.admission import Admission
from widerank_service.http.errors import HANDLED, error_response, json_response
from widerank_service.http.feedback import FeedbackRoute
from widerank_service.http.openapi import Health, ModelInfo, Readiness, document
from widerank_service.http.score import ScoreRoute, deployed
from widerank_service.runtime.deployment import Deployment
from widerank_service.runtime.settings import ServerSettings
from widerank_service.runtime.worker import Worker
from widerank_service.telemetry import json_logs

_CONSOLE = Path(__file__).parents[1] / "console"
_POLICY = "Content-Security-Policy"


def create_app() -> FastAPI:
    json_logs.configure()
    worker = Worker(ServerSettings.of_worker())
    secret = worker.settings.api_key
    key = secret.get_secret_value().encode() if secret else None

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await asyncio.to_thread(worker.start)
        yield
        worker.stop()

    async def openapi(request: Request) -> Response:
        """The model's features and example are only for those who may score."""
        deployment = worker.watcher.deployment if is_authorised(request.scope, key) else None
        return json_response(document(deployment.live if deployment else None, has_key=bool(key)))

    async def handle(_: Request, error: Exception) -> Response:
        return error_response(error)

    app: FastAPI = FastAPIOffline(title="Widerank", redoc_url=None, static_url=DOCS_ASSETS, lifespan=lifespan)
    admission = Admission(worker.settings.max_queue_ms / 1000)
    # Plain routes, and first in line: they read the raw body, and need nothing that FastAPI would add.
    app.router.routes[:0] = [
        Route("/score", ScoreRoute(worker, admission).respond, methods=["POST"]),
        Route("/feedback", FeedbackRoute(worker, admission).respond, methods=["POST"]),
        Route("/openapi.json", openapi),
    ]
    _add_pages(app, worker)
    for kind in HANDLED:
        app.add_exception_handler(kind, handle)
    if key:
        app.add_middleware(RequireKey, key=key, metrics=worker.metrics)
    return app


def _add_pages(app: FastAPI, worker: Worker) -> None:
    @app.get("/healthz")
    async def healthz() -> Response:
        return json_response(Health(status="ok"))

    @app.get("/readyz")
    async def readyz() -> Response:
        redis, version = worker.watcher.redis, deployed(worker).live.version
        state = Readiness(status="ready", model_version=version, redis=None)
        return json_response(state | {"redis": "down" if redis.problem else "up"} if redis else state)

    @app.get("/model")
    async def model() -> Response:
        return json_response(_model_info(deployed(worker)))

    @app.get("/report")
    async def report() -> Response:
        path = deployed(worker).live.loaded.bundle.folder / REPORT
        return FileResponse(path, headers={_POLICY: "default-src 'none'; style-src 'unsafe-inline'"})

    @app.get("/metrics")
    def metrics() -> Response:
        worker.flush_metrics()
        return Response(worker.metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/")
    async def console() -> Response:
        policy = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
        return FileResponse(_CONSOLE / "index.html", headers={_POLICY: policy})

    app.mount("/console", StaticFiles(directory=_CONSOLE))


def _model_info(deployment: Deployment) -> ModelInfo:
    scorer = deployment.live
    manifest, spec = scorer.loaded.manifest, scorer.spec
    return ModelInfo(
        name=spec.name,
        version=scorer.version,
        created=manifest.created,
        kind=spec.model.kind,
        precision=spec.export.precision,
        item_id=spec.item_id,
        features={
            side: {name: feature.written() for name, feature in getattr(spec, side).items()} for side in SIDES
        },
        crosses=[list(cross.features) for cross in manifest.layout.crosses],
        metrics=manifest.metrics,
        catalog_items=scorer.catalog_items or None,
        experiment=deployment.experiment.model_dump() if deployment.experiment else None,
        example_request=manifest.example,
    )
