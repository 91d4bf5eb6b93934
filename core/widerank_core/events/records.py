"""A log folder's formats: what the service writes, and `dataset` and `experiment report` read.

impressions/*.jsonl   one Impression per line
feedback/*.jsonl      one Event per line
models/*.json         the ServedModel that an impression names
catalogs/*.parquet    the catalog that an impression names, as the store held it
stores/*              an empty file for each store that has served into the folder
readers/*.json        for each store that `daily` trains, the time from which it still needs the rankings
state/*/              for each model: changes to its tables, deleted users, and marks of the live state
removed.json          how far `daily --keep-logs` has removed them
"""

import math
import random
import re
import time
from typing import Annotated, Any, Literal

import msgspec

from widerank_core.records import Record
from widerank_core.spec.schema import Spec
from widerank_core.store.migrations import migrate_served_model

LOG_FORMAT = 3
IMPRESSIONS, FEEDBACK, MODELS, CATALOGS, READERS = "impressions", "feedback", "models", "catalogs", "readers"
STORES = "stores"
IN_USE = "state/in-use"  # What a service writes to a bucket as it starts.

ItemId = str | int | float
Arm = Literal["control", "treatment"]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]  # It must fit the join's tables.

NO_FEATURES = msgspec.Raw(b"null")
_FIRST_REQUEST = 1.7e9
_random = random.Random()


class Candidate(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """An item to score. Features sent here override the catalog's."""

    id: ItemId
    # An object, which is only decoded if the item is not cached.
    features: msgspec.Raw = msgspec.field(default_factory=lambda: NO_FEATURES)
    bid: Annotated[float, msgspec.Meta(ge=0)] | None = None
    extra: dict[str, Any] | None = None


class Assignment(msgspec.Struct):
    experiment: _Count
    arm: Arm
    unit: str  # The value that the experiment divides by, such as a user's id.


class Impression(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One ranking. `candidates` are the returned ones, and `scores` is the response's.

    `context` and `candidates` are as they were sent, with what the profile, the live state and changes to the
    catalog added.
    """

    format: int
    request_id: str
    time: float
    version: int
    model: str
    catalog: str | None
    top_k: int | None
    shuffled: bool
    assignment: Assignment | None
    context: dict[str, Any]
    extra: dict[str, Any] | None
    candidates: list[ItemId | Candidate]
    scores: msgspec.Raw
    counters: dict[str, list[list[float]]] = {}  # Those of the items: a value for each of `candidates`.
    degraded: bool = False
    store: str = ""  # Its id. Formats 1 and 2 named none.


class Event(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: int
    request_id: str
    time: float
    id: str  # As the value rules spell it.
    event: str
    position: _Count | None = None  # Where the item was displayed, from 1.
    value: float | None = None


class ServedModel(Record):
    format: int = LOG_FORMAT
    spec: Spec
    position_logits: tuple[float, ...]

    @classmethod
    def migrate(cls, content: dict[str, Any]) -> None:
        migrate_served_model(content)


def file_stamp(seconds: float) -> str:
    """How the name of a file starts that was begun at this time."""
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(seconds))


def request_clock() -> float:
    """The time, in the whole milliseconds that a request id holds."""
    return time.time_ns() // 1_000_000 / 1000


def request_time(request_id: str) -> float | None:
    """None for an id that is not one of ours."""
    seconds = int(request_id[:12], 16) / 1000 if re.fullmatch("[0-9a-f]{32}", request_id) else math.inf
    return seconds if _FIRST_REQUEST < seconds < time.time() + 86_400 else None


def new_request_id(now: float) -> str:
    """32 hex digits that start with the time, so that feedback tells which day's impression it is for."""
    return f"{round(now * 1000):012x}{_random.getrandbits(80):020x}"
