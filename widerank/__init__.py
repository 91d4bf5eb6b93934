"""Widerank: from a click log to a live ranking service.

>>> widerank.train("shop.yaml", store="models")
>>> widerank.Scorer.load("models").score({"user_id": 42}, ["item-1", "item-2"])
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from widerank.api import train
    from widerank.outcome import Outcome
    from widerank_core.errors import BadRequest, WiderankError
    from widerank_core.ranking.scorer import Scorer

__all__ = ["BadRequest", "Outcome", "Scorer", "WiderankError", "train"]

_HOMES = {
    "BadRequest": "widerank_core.errors",
    "Outcome": "widerank.outcome",
    "Scorer": "widerank_core.ranking.scorer",
    "WiderankError": "widerank_core.errors",
    "train": "widerank.api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Each part is imported when it is first used, so that a command starts quickly."""
        if name not in _HOMES:
            raise AttributeError(f"module 'widerank' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
