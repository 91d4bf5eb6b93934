"""The OpenAPI document, made from the types that really decode requests, and the live model's features."""

from importlib.metadata import version
from typing import Any, Literal, NotRequired, TypedDict

import msgspec

from widerank_core.features.feature import Feature
from widerank_core.ranking.messages import ScoreRequest, ScoreResponse
from widerank_core.ranking.scorer import Scorer
from widerank_core.sources.catalog import TABLE_KINDS
from widerank_service.http.errors import ErrorResponse
from widerank_service.http.feedback import FeedbackRequest, FeedbackResponse
from widerank_service.http.status import ModelInfo, Status
from widerank_service.http.tables import ChangeRequest, ChangeResponse

_REFUSALS = {
    "400": "The body is not JSON, or this route is off",
    "401": "The API key is absent or wrong",
    "403": "There is no API key, and the Host or Origin is foreign; or there is no admin key",
    "413": "The body is too large",
    "415": "The body is compressed, but not with gzip",
    "422": "A field is wrong, or past a limit",
    "503": "Not ready, or overloaded; see Retry-After",
}


class Health(TypedDict):
    status: Literal["ok"]


class Readiness(TypedDict):
    status: Literal["ready"]
    model_version: int
    redis: Literal["up", "down"] | None
    reason: NotRequired[str]


def document(scorer: Scorer | None, has_key: bool) -> dict[str, Any]:
    """Without a `scorer`, features are described in general."""
    types = [
        ScoreRequest,
        ScoreResponse,
        FeedbackRequest,
        FeedbackResponse,
        ChangeRequest,
        ChangeResponse,
        ErrorResponse,
        Health,
        Readiness,
        ModelInfo,
        Status,
    ]
    listed, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, listed, strict=True))

    def content(kind: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schemas[kind]}}}

    def operation(
        name: str, summary: str, answer: Any, refusals: list[str], body: Any = None
    ) -> dict[str, Any]:
        success = (
            {"content": {answer: {"schema": {"type": "string"}}}}
            if isinstance(answer, str)
            else content(answer)
        )
        responses = {"200": {"description": "Success"} | success}
        responses |= {
            status: {"description": _REFUSALS[status]} | content(ErrorResponse) for status in refusals
        }
        described: dict[str, Any] = {"operationId": name, "summary": summary, "responses": responses}
        if has_key and "401" in refusals:
            described["security"] = [{"key": []}]
        return described | ({"requestBody": {"required": True} | content(body)} if body else {})

    score = operation(
        "score", "Rank candidates for one context", ScoreResponse, list(_REFUSALS), ScoreRequest
    )
    components["Candidate"]["properties"]["features"] = {"type": ["object", "null"]}
    if scorer:
        spec = scorer.spec
        components["ScoreRequest"]["properties"]["context"] = _features(spec.context)
        components["Candidate"]["properties"]["features"] = _features(spec.item) | {
            "type": ["object", "null"]
        }
        score["requestBody"]["content"]["application/json"]["example"] = scorer.loaded.manifest.example
    tables = {}
    for kind in TABLE_KINDS:
        admin: dict[str, Any] = {"security": [{"admin_key": []}]} if has_key else {}
        tables[f"/{kind}"] = {
            "post": operation(
                f"upsert_{kind}", f"Add or change {kind}", ChangeResponse, list(_REFUSALS), ChangeRequest
            )
            | admin
        }
        named = {"parameters": [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}]}
        tables[f"/{kind}/{{id}}"] = {
            "delete": operation(
                f"delete_{kind.removesuffix('s')}",
                f"Delete one of the {kind}",
                ChangeResponse,
                list(_REFUSALS),
            )
            | named
            | admin
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Widerank", "version": version("widerank")},
        "paths": {
            "/score": {"post": score},
            "/feedback": {
                "post": operation(
                    "send_feedback",
                    "Store clicks, views and other events",
                    FeedbackResponse,
                    list(_REFUSALS),
                    FeedbackRequest,
                )
            },
            **tables,
            "/model": {
                "get": operation("get_model", "Describe the live version", ModelInfo, ["401", "403", "503"])
            },
            "/status": {
                "get": operation("get_status", "Versions, the experiment and drift", Status, ["401", "403"])
            },
            "/report": {
                "get": operation(
                    "get_report", "The live version's report", "text/html", ["401", "403", "503"]
                )
            },
            "/metrics": {"get": operation("get_metrics", "Prometheus metrics", "text/plain", ["401", "403"])},
            "/healthz": {"get": operation("get_health", "Whether the process runs", Health, [])},
            "/readyz": {"get": operation("get_readiness", "Whether it can score", Readiness, ["503"])},
        },
        "components": {
            "schemas": components,
            "securitySchemes": {name: {"type": "http", "scheme": "bearer"} for name in ("key", "admin_key")},
        },
    }


def _features(features: dict[str, Feature]) -> dict[str, Any]:
    properties = {
        name: feature.request_schema() | {"description": feature.type} for name, feature in features.items()
    }
    return {"type": "object", "properties": properties, "additionalProperties": False}
