"""The store of live state in Redis: one hash for each version that serves.

As it is one key, an eviction or a flush takes all of it, which shows. A write is a transaction that fails if
the hash has changed since it was read, so nothing is ever written on top of a lost state.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from widerank_core.errors import StateChanged, StateUnavailable
from widerank_service.redis.tables import FAILURES, PREFIX, Channel, RedisTables, described

# A version that no longer serves frees its state after this. A rollback then builds it again.
_LEASE_SECONDS = 600
_WRITE_TIMEOUT = 2.0


class RedisStateStore:
    def __init__(self, tables: RedisTables, name: str) -> None:
        self._tables, self._key = tables, f"{PREFIX}live:{name}"
        self._channel = Channel(tables.url, _WRITE_TIMEOUT)

    def peek(self, fields: Sequence[bytes]) -> list[bytes | None]:
        """For a request: one round trip with a short time-out, and none while Redis is known to be down."""
        if (answers := self._tables.ask([("HMGET", self._key, *fields)])) is None:
            raise StateUnavailable(self._tables.problem)
        values: list[bytes | None] = answers[0]
        return values

    def begin(self) -> None:
        if self._tables.is_unreachable:
            raise StateUnavailable(self._tables.problem)
        self._send(("UNWATCH",), ("WATCH", self._key))

    def get(self, fields: Sequence[bytes]) -> list[bytes | None]:
        return self._send(("HMGET", self._key, *fields))[0] if fields else []

    def scan(self, cursor: int, count: int) -> tuple[int, dict[bytes, bytes]]:
        after, flat = self._send(("HSCAN", self._key, cursor, "COUNT", count))[0]
        return int(after), dict(zip(flat[::2], flat[1::2], strict=True))

    def commit(self, changes: Mapping[bytes, bytes | None], is_fresh: bool) -> None:
        """None removes a field. If it `is_fresh`, all that was there goes."""
        removed = [field for field, value in changes.items() if value is None]
        commands: list[tuple[Any, ...]] = [("UNLINK", self._key)] * is_fresh + [
            ("HDEL", self._key, *removed)
        ] * bool(removed)
        commands.append(
            ("HSET", self._key, *chain.from_iterable(c for c in changes.items() if c[1] is not None))
        )
        if (
            self._send(("MULTI",), *commands, ("PEXPIRE", self._key, 1000 * _LEASE_SECONDS), ("EXEC",))[-1]
            is None
        ):
            raise StateChanged

    def _send(self, *commands: tuple[Any, ...]) -> list[Any]:
        try:
            return self._channel.send(commands)
        except FAILURES as error:
            raise StateUnavailable(described(error)) from None
