"""Errors that are shown to people as one plain message."""

import difflib
import json
from collections.abc import Iterable


class WiderankError(Exception):
    """Something that the user can put right. The message says what and where."""


class Refused(WiderankError):
    """A version may not go live."""


class DamagedStore(WiderankError):
    """A stored file is missing, cut short, changed, or from a newer release."""


class StateUnavailable(Exception):
    """The store of live state cannot be used just now."""


class StateChanged(StateUnavailable):
    """Another writer changed it during a fold, which must start again."""


class BadValue(WiderankError):
    """A value breaks a rule. Callers turn `index` into a file's line or a JSON field."""

    def __init__(self, reason: str, index: int = 0, for_files: str = "") -> None:
        """`for_files` is further advice, which a request could not follow."""
        super().__init__(reason)
        self.index, self.for_files = index, for_files


class BadRequest(WiderankError):
    """A scoring request that cannot be answered as it is."""

    def __init__(self, field: str | None, reason: str, code: str = "invalid_value") -> None:
        super().__init__(f"{field}: {reason}" if field else reason)
        self.field, self.reason, self.code = field, reason, code


def shown(value: object, limit: int = 60) -> str:
    """A user's value as it appears in a message: quoted, on one line, and short."""
    if isinstance(value, list | tuple | dict):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value[:limit] if isinstance(value, str) else value, ensure_ascii=False, default=str)
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= limit else text[:limit] + "..."


def suggestion(name: str, known: Iterable[str]) -> str:
    """' Did you mean "x"?' for the nearest known name, or nothing if none is near."""
    by_folded = {option.casefold(): option for option in known if option != name}
    nearest = difflib.get_close_matches(name[:100].casefold(), by_folded, n=1)
    return f" Did you mean {shown(by_folded[nearest[0]])}?" if nearest else ""
