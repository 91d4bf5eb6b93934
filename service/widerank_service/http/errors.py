"""Every refusal has one shape: {"error": {"code", "message", "field"}}."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import Response

from widerank_core.errors import BadRequest, DamagedStore


class ErrorDetail(TypedDict):
    code: str
    message: str
    field: str | None


class ErrorResponse(TypedDict):
    error: ErrorDetail


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


HANDLED = (Refusal, BadRequest, HTTPException, DamagedStore)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def json_response(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def describe(error: Exception) -> tuple[int, ErrorDetail]:
    if isinstance(error, BadRequest):
        status = 400 if error.code == "invalid_json" else 422
        return status, ErrorDetail(code=error.code, message=str(error), field=error.field)
    if isinstance(error, HTTPException):
        code = error.detail.lower().replace(" ", "_")
        return error.status_code, ErrorDetail(code=code, message=error.detail, field=None)
    if isinstance(error, Refusal):
        return error.status, ErrorDetail(code=error.code, message=str(error), field=None)
    return 503, ErrorDetail(code="unavailable", message="neither Redis nor the store can be read", field=None)


def error_response(error: Exception) -> Response:
    status, detail = describe(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else _HEADERS.get(status)
    return json_response(ErrorResponse(error=detail), status, headers)


def overloaded() -> Refusal:
    return Refusal(503, "overloaded", "the service is overloaded; try again shortly")


@contextmanager
def storing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(
            503, "not_stored", f"the {what} was not stored ({error.strerror}); send it again"
        ) from None
