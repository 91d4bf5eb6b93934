"""What a store of live state holds. Values are MessagePack, and the store's name has the format's number.

head, progress   how far the log is folded
u + key          a user's entries, if they have changed since the version's
r + request id   a ranking's events so far, for as long as its window is open
d + number       one fold's additions to the counters across users
sum              all such additions up to a number
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import msgspec
import numpy as np

from widerank_core.column import Array
from widerank_core.live.entries import OWNER

FORMAT = 1
HEAD, PROGRESS, SUM = b"head", b"progress", b"sum"
DELETED = "deleted"  # A cursor's name for the file of deleted users.
USER, RANKING, DELTA = b"u", b"r", b"d"

encode = msgspec.msgpack.Encoder().encode


class StateStore(Protocol):
    """Each method raises StateUnavailable. Only `peek` may be called without the folder's lock."""

    def peek(self, fields: Sequence[bytes]) -> list[bytes | None]: ...

    def begin(self) -> None: ...

    def get(self, fields: Sequence[bytes]) -> list[bytes | None]: ...

    def scan(self, cursor: int, count: int) -> tuple[int, dict[bytes, bytes]]: ...

    def commit(self, changes: Mapping[bytes, bytes | None], is_fresh: bool) -> None: ...


class Head(msgspec.Struct, array_like=True):
    epoch: int  # New at each rebuild.
    commits: int = 0
    pause: float | None = None  # The seconds between the end of the version's log and its first ranking.
    deltas: int = 0
    summed: int = 0  # So many of the deltas are in the sum, and no longer stored.


class Cursor(msgspec.Struct):
    floor: str  # Files with earlier names are done.
    offsets: dict[str, int] = {}

    def raise_floor(self, floor: str) -> None:
        self.floor = max(self.floor, floor)
        self.offsets = {
            n: at for n, at in self.offsets.items() if n == DELETED or n.partition("/")[2] >= self.floor
        }


class Progress(msgspec.Struct):
    cursor: Cursor
    clock: float = 0  # The time of the latest line.
    clicked_rankings: float = 0
    clicked_with_views: float = 0
    users: int = 0
    sweep: int = 0


class Timed(msgspec.Struct, array_like=True):
    """The start of a user's record and of a ranking's."""

    time: float


class UserRecord(Timed, array_like=True):
    entries: dict[str, bytes]


class RankingRecord(Timed, array_like=True):
    line: tuple[str, int, int] | None = None  # Its file, start and length. None until that line is read.
    needs_views: bool = False
    events: list[tuple[str, str]] = []  # Each item's id with an event, once.


decode_head = msgspec.msgpack.Decoder(Head).decode
decode_user = msgspec.msgpack.Decoder(UserRecord).decode
decode_ranking = msgspec.msgpack.Decoder(RankingRecord).decode
_decode_shared = msgspec.msgpack.Decoder(dict[str, bytes]).decode


def user_field(user: int | np.uint64) -> bytes:
    return USER + int(user).to_bytes(8)


def delta_field(number: int) -> bytes:
    return b"%b%d" % (DELTA, number)


def pack(entries: Array) -> bytes:
    """Without the owners, which the field's name or the keys give."""
    return entries[OWNER + 1 :].tobytes()


def unpack(content: bytes, owner: int | np.uint64 | None = None) -> Array:
    rest = np.frombuffer(content, np.uint64).reshape(3, -1)
    entries = np.empty((4, rest.shape[1]), np.uint64)
    entries[OWNER], entries[OWNER + 1 :] = rest[0] if owner is None else owner, rest
    return entries


def encode_shared(counters: Mapping[str, Array]) -> bytes:
    return encode({name: pack(entries) for name, entries in counters.items()})


def decode_shared(content: bytes) -> dict[str, Array]:
    return {name: unpack(packed) for name, packed in _decode_shared(content).items()}
