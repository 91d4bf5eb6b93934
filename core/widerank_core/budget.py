"""Bounds on the work that parsing one request may take: its number of values, and CPU time.

Its size does not settle the time: a date in words costs a thousand times a plain id.
"""

import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TypeVar

from widerank_core.errors import BadRequest
from widerank_core.limits import MAX_PARSING_MS

T = TypeVar("T")

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


def within_parsing_budget(work: Callable[[], T]) -> T:
    token = _deadline.set(time.thread_time() + MAX_PARSING_MS / 1000)
    try:
        return work()
    finally:
        _deadline.reset(token)


def check_parsing_budget() -> None:
    """Called between values. Outside a request it does nothing."""
    if (deadline := _deadline.get()) and time.thread_time() > deadline:
        reason = f"the request's values take over the limit of {MAX_PARSING_MS} ms to parse"
        raise BadRequest(None, f"{reason}; send fewer, or plainer ones such as ISO 8601 times", "limit")


def value_count(text: bytes, separators: Iterable[bytes]) -> int:
    """Of JSON, without decoding it. `separators` are those that split a text into a list's values."""
    return sum(map(text.count, {b",", b"[", b"{", *separators}))
