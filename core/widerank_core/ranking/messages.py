"""The scoring request and response, and the limits on a request's shape."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Annotated, Any, NotRequired, TypedDict, TypeVar
from uuid import UUID

import msgspec
import numpy as np

from widerank_core.budget import value_count
from widerank_core.errors import BadRequest, shown, suggestion
from widerank_core.events.records import Candidate, ItemId
from widerank_core.limits import (
    MAX_CANDIDATES,
    MAX_EXPLAINED,
    MAX_EXTRA_BYTES,
    MAX_NESTING,
    MAX_REQUEST_VALUES,
)

T = TypeVar("T")

_PLACE = re.compile(r"(.*?)(?: - at `\$\.?([^`]*)`)?", re.DOTALL)
_NAMED_FIELD = re.compile(r"Object (contains unknown|missing required) field `(.*)`", re.DOTALL)


class ScoreRequest(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """One context, and the candidates to rank for it."""

    candidates: Annotated[list[ItemId | Candidate], msgspec.Meta(max_length=MAX_CANDIDATES)]
    context: dict[str, Any] = {}
    top_k: Annotated[int, msgspec.Meta(ge=0)] | None = None
    explain: bool = False
    extra: dict[str, Any] | None = None
    # The candidates' features and bids by columns, each as long as `candidates`.
    features: dict[str, list[Any]] | None = None
    bids: list[Annotated[float, msgspec.Meta(ge=0)]] | None = None


_SCORE_DECODER = msgspec.json.Decoder(ScoreRequest)


class Explanation(TypedDict):
    """`bias`, `deep` and `wide` sum to the score's logit. So do `base` and `features`, where given."""

    bias: float
    deep: float
    wide: dict[str, float]
    base: NotRequired[float]
    features: NotRequired[dict[str, float]]
    unknown: NotRequired[list[str]]
    stored: NotRequired[dict[str, Any]]


class ScoredItem(TypedDict):
    id: ItemId
    score: float
    explanation: NotRequired[Explanation]


class ScoreResponse(TypedDict):
    """The candidates, best first."""

    request_id: str
    model_version: int
    scores: list[ScoredItem]
    unknown_items: list[ItemId]
    shuffled: NotRequired[bool]
    degraded: NotRequired[bool]


def decode(
    body: bytes,
    decoder: msgspec.json.Decoder[T],
    fields: Sequence[str] = (),
    separators: Iterable[bytes] = (),
) -> T:
    """`fields` are the body's own, for hints.

    `separators` are those that split a text into a list's values.
    """
    if len(body) > MAX_REQUEST_VALUES and value_count(body, separators) > MAX_REQUEST_VALUES:
        raise BadRequest(
            None, f"the request holds more than the limit of {MAX_REQUEST_VALUES:,} values", "limit"
        )
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise _as_bad_request(error, fields) from None
    except RecursionError:
        raise _too_deep(None) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        detail = error if isinstance(error, msgspec.DecodeError) else "it is not UTF-8"
        raise BadRequest(None, f"the body is not valid JSON ({detail})", "invalid_json") from None


def decode_request(body: bytes, separators: Iterable[bytes] = ()) -> ScoreRequest:
    return decode(body, _SCORE_DECODER, ScoreRequest.__struct_fields__, separators)


def as_request(fields: Mapping[str, Any]) -> ScoreRequest:
    """A request from Python, read by way of JSON like any other."""
    with suppress(TypeError):
        # JSON turns an infinity into null, where it must be an error.
        body = _encode(fields)
        if body.count(b"null") == sum(value is None for value in fields.values()):
            return decode_request(body)
    return decode_request(_encode(_plain(fields)))


def _plain(value: Any) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float | np.floating):
        # Through its spelling, a float32 0.7 stays 0.7.
        return str(value) if math.isinf(value) else float(str(value))
    if isinstance(value, np.datetime64) or hasattr(value, "isoformat"):
        return None if value != value else str(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | Decimal | UUID):
        return value
    if hasattr(value, "items"):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if getattr(value, "dtype", None) in (np.float64, np.int64) and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, Iterable):
        return list(map(_plain, value))
    raise BadRequest(None, f"a value of type {type(value).__name__} cannot be scored")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def _as_bad_request(error: msgspec.ValidationError, fields: Sequence[str]) -> BadRequest:
    placed = _PLACE.fullmatch(str(error))
    assert placed
    reason = placed[1].replace("`", "")
    field = placed[2]
    if named := _NAMED_FIELD.fullmatch(placed[1]):
        fields = Candidate.__struct_fields__ if str(field).startswith("candidates") else fields
        field = f"{field}.{named[2][:100]}" if field else named[2][:100]
        if named[1] == "missing required":
            return BadRequest(field, "this field is required", "missing_field")
        hint = suggestion(named[2], fields) or f" Known fields: {', '.join(fields)}."
        return BadRequest(field, f"{shown(named[2])} is no field here.{hint}", "unknown_field")
    if "array of length <=" in reason:
        return BadRequest(
            field or None, f"more than the limit of {int(reason.split()[-1]):,} entries", "limit"
        )
    return BadRequest(field or None, reason[0].lower() + reason[1:200])


def check_options(request: ScoreRequest) -> None:
    """The limits on `extra` and `explain`."""
    if request.extra:
        check_nesting("extra", [request.extra])
        if len(msgspec.json.encode(request.extra)) > MAX_EXTRA_BYTES:
            raise BadRequest("extra", f"larger than the limit of {MAX_EXTRA_BYTES:,} bytes", "limit")
    if request.explain and min(len(request.candidates), request.top_k or math.inf) > MAX_EXPLAINED:
        raise BadRequest("explain", f"the limit is {MAX_EXPLAINED:,} explained entries; set top_k", "limit")


def check_nesting(field: str, values: Sequence[Any]) -> None:
    """For values that are logged but not parsed, where no other rule bounds their depth."""
    for _ in range(MAX_NESTING):
        nested = (v.values() if type(v) is dict else v for v in values if type(v) is dict or type(v) is list)
        values = list(chain.from_iterable(nested))
        if not values:
            return
    raise _too_deep(field)


def _too_deep(field: str | None) -> BadRequest:
    return BadRequest(field, f"nested deeper than the limit of {MAX_NESTING} levels", "limit")
