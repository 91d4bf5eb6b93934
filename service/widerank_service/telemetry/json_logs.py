"""The service's own log: one JSON object per line on standard error, with no feature values."""

import logging
import sys
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

_MOST_WAITING_LINES = 20_000

# Lines wait here for `flush`, so that a stalled reader of the log cannot stall a request.
_waiting: deque[tuple[float, str, str, dict[str, Any]]] = deque(maxlen=_MOST_WAITING_LINES)
_flushing = threading.Lock()


def write(level: str, message: str, details: dict[str, Any]) -> None:
    _waiting.append((time.time(), level, message, details))


def _line(seconds: float, level: str, message: str, details: dict[str, Any]) -> bytes:
    line = {"time": datetime.fromtimestamp(seconds, UTC), "level": level, "message": message} | details
    return msgspec.json.encode(line, enc_hook=str) + b"\n"


def flush() -> None:
    if _flushing.acquire(timeout=1):
        with suppress(OSError, ValueError):
            if lines := [_line(*_waiting.popleft()) for _ in range(len(_waiting))]:
                sys.stderr.buffer.write(b"".join(lines))
                sys.stderr.buffer.flush()
        _flushing.release()


class JsonHandler(logging.Handler):
    def __init__(self, direct: bool) -> None:
        super().__init__()
        self._direct = direct

    def emit(self, record: logging.LogRecord) -> None:
        details = {"pid": record.process} | getattr(record, "details", {})
        if record.exc_info and record.exc_info[0]:  # An exception's text could quote a request.
            details |= {
                "error": record.exc_info[0].__name__,
                "stack": traceback.format_tb(record.exc_info[2]),
            }
        write(record.levelname.lower(), record.getMessage(), details)
        if self._direct:
            flush()


def configure(direct: bool = False) -> None:
    """Unless `direct`, the caller must `flush` from time to time."""
    logging.basicConfig(level=logging.INFO, handlers=[JsonHandler(direct)], force=True)
    logging.getLogger("uvicorn.error").setLevel(logging.INFO if direct else logging.WARNING)
