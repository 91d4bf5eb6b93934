"""Vocabulary tables in Redis. Redis errors stop in this module.

A table is one hash, named by the digest of its content. Its sorted keys are cut into buckets by their top
bits, and a field holds one bucket: the index of its first key, then the keys. Every bucket is stored, even an
empty one, so an absent field always means a lost table and never an unseen value.

While Redis cannot answer, look-ups read the version's own files, which hold the same tables.
"""

import logging
import re
import threading
import time
import weakref
from bisect import bisect_left
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import hiredis
import numpy as np
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from widerank_core.column import Array
from widerank_core.errors import WiderankError
from widerank_core.features.field import FIRST_VALUE_INDEX, MISSING_INDEX, OOV_INDEX
from widerank_core.features.vocabulary import ArrayVocabularies, Query
from widerank_core.hashing import MISSING_KEY, digest
from widerank_core.store.bundle import Bundle

PREFIX = "widerank:1:"  # The 1 is the format's version.
_TABLES = f"{PREFIX}tables"  # The set of all tables.
_LEASE = f"{PREFIX}lease:"  # A key that expires unless a worker uses that table.
MOST_KEYS_FOR_REDIS = 100_000  # More at once would hold up both this worker and Redis.
_KEYS_PER_BUCKET = 16
_BUCKETS_AT_ONCE = 1_000
_INDEX_BYTES = 8
_SYNC_TIMEOUT = 1.0
_MISSING_KEY = int(MISSING_KEY)
FAILURES = (redis.RedisError, OSError)

log = logging.getLogger("widerank")


def connect(url: str, timeout: float) -> redis.Redis:
    """Options in a URL would beat keyword arguments, so ours are laid over the parsed URL."""
    try:
        options: dict[str, Any] = dict(parse_url(url))  # type: ignore[no-untyped-call]
        options |= {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "retry": Retry(NoBackoff(), 0),
        }
        options |= {"retry_on_timeout": False, "health_check_interval": 0, "decode_responses": False}
        options |= {"max_connections": 8, "protocol": 2}
        pool = redis.ConnectionPool(**options)
        # Unknown options fail here, not at the first request.
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, redis.RedisError):
        # The cause could quote the URL's password.
        raise WiderankError("--redis-url must look like redis://[[user]:password@]host[:port][/db]") from None
    return redis.Redis(connection_pool=pool)


def _bits(values: int) -> int:
    """How many of a key's top bits name its bucket."""
    return (values // _KEYS_PER_BUCKET).bit_length()


class Channel:
    """One connection. A client's pool and pipeline would cost more than the round trip."""

    def __init__(self, url: str, timeout: float) -> None:
        self._connection: Any = connect(url, timeout).connection_pool.make_connection()
        self._sending = threading.Lock()

    def send(self, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
        with self._sending:
            try:
                self._connection.send_packed_command(
                    [b"".join(map(hiredis.pack_command, commands))], check_health=False
                )
                return [self._connection.read_response() for _ in commands]
            except BaseException:
                self._connection.disconnect()  # Late answers must not reach the next caller.
                raise

    def disconnect(self) -> None:
        with self._sending:
            self._connection.disconnect()


class RedisTables:
    """A worker's link to Redis. `sync` loads what Redis lacks, and removes what nobody uses."""

    def __init__(self, url: str, timeout: float, lease_seconds: float) -> None:
        self.url = url
        self._lookups = Channel(url, timeout)
        self._client = connect(url, _SYNC_TIMEOUT)
        self._lease_seconds = lease_seconds
        self._users: weakref.WeakSet[RedisVocabularies] = weakref.WeakSet()
        self._syncing = threading.Lock()
        self._present: frozenset[str] = frozenset()
        self._healthy_since: float | None = None
        self.problem: str | None = "not reached yet"
        self.was_usable = self.is_unreachable = False
        self.errors = self.round_trips = self.fallbacks = 0

    def vocabularies(self, bundle: Bundle) -> "RedisVocabularies":
        user = RedisVocabularies(self, bundle)
        with self._syncing:
            self._users.add(user)
        self.sync()
        return user

    def ask(self, commands: Sequence[tuple[Any, ...]]) -> list[Any] | None:
        """A request's one round trip. None if it fails, and at once from then on until Redis is back."""
        if self.is_unreachable:
            return None
        try:
            self.round_trips += 1
            return self._lookups.send(commands)
        except FAILURES as error:
            self._failed(described(error))
            self.is_unreachable = True
            return None

    def fetch(self, wanted: Sequence[tuple[str, list[int]]]) -> list[list[bytes]] | None:
        """These tables' buckets; None if Redis cannot give them all."""
        if not all(table in self._present for table, _ in wanted):
            return None
        answers = self.ask([("HMGET", PREFIX + table, *buckets) for table, buckets in wanted])
        if answers and not all(map(all, answers)):
            self._failed("a vocabulary table is gone")
            return None
        return answers

    def download(self, table: str, size: int) -> Array | None:
        """All of a table's keys; None if Redis cannot give them."""
        if table not in self._present:
            return None
        parts = []
        numbers = range(2 ** _bits(size))
        try:
            for first in numbers[::_BUCKETS_AT_ONCE]:
                buckets: Any = self._client.hmget(
                    PREFIX + table, list(numbers[first : first + _BUCKETS_AT_ONCE])
                )
                parts += [bucket[_INDEX_BYTES:] for bucket in buckets if bucket]
        except FAILURES as error:
            self._failed(described(error))
            return None
        content = b"".join(parts)
        return np.frombuffer(content, np.uint64) if digest(content) == table else None

    def sync(self) -> None:
        with self._syncing:
            try:
                self._restore_tables()
            except FAILURES as error:
                self._failed(described(error))
                if isinstance(error, redis.OutOfMemoryError):  # That passes, and is no wrong setting.
                    self.was_usable = True
                else:
                    self._healthy_since = None
                    self.is_unreachable = True
                    self._disconnect()

    def _disconnect(self) -> None:
        """After a failover, the same address leads to the new primary only on a new connection."""
        self._client.connection_pool.disconnect()
        self._lookups.disconnect()

    def _try_every_command(self) -> None:
        """A replica, or a user who lacks a right, must fail now and not at the next promotion."""
        table, group, text = (f"{PREFIX}probe:{kind}" for kind in ("hash", "set", "string"))
        pipeline: Any = self._client.pipeline(transaction=False)
        pipeline.ping().hlen(table).hmget(table, ["0"]).mget([text]).pexpire(text, 1).srem(group, "0").unlink(
            text
        )
        # A full Redis refuses only these three writes, so they come last.
        pipeline.hset(table, "0", "0").sadd(group, "0").set(text, "0").unlink(table, group, text)
        with suppress(redis.OutOfMemoryError):
            pipeline.execute()

    def _restore_tables(self) -> None:
        users = list(self._users)
        owners = {table: user for user in users for table in user.sizes}
        if self.problem:
            self._try_every_command()
        self._remove_unused(owners)
        self._renew_leases(owners)
        pipeline = self._client.pipeline(transaction=False)
        for table in owners:
            pipeline.hlen(PREFIX + table)
        for (table, owner), length in zip(owners.items(), pipeline.execute(), strict=True):
            if length != 2 ** _bits(owner.sizes[table]):
                self._load(table, owner.bundle.vocabulary(table))
        self._lookups.send([("PING",)])  # Keeps it open, so that no request has to wait for a new connection.
        self.is_unreachable = False
        if self.problem:
            log.info("redis is usable")
        self._present = frozenset(owners)
        self.problem = None
        self.was_usable = True
        for user in users:
            user.close_files()

    def _load(self, table: str, keys: Array) -> None:
        """Any number of workers may do this at once: they all write the same."""
        count = 2 ** _bits(len(keys))
        lowest = np.arange(count, dtype=np.uint64) << np.uint64(63 - _bits(len(keys))) << np.uint64(1)
        bounds = np.append(keys.searchsorted(lowest), len(keys))
        for first in range(0, count, _BUCKETS_AT_ONCE):
            cuts = bounds[first : first + _BUCKETS_AT_ONCE + 1].tolist()
            fields: dict[Any, bytes] = {
                first + n: (start + FIRST_VALUE_INDEX).to_bytes(_INDEX_BYTES, "little")
                + keys[start : cuts[n + 1]].tobytes()
                for n, start in enumerate(cuts[:-1])
            }
            self._client.hset(PREFIX + table, mapping=fields)

    def _renew_leases(self, tables: Collection[str]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        milliseconds = int(1000 * self._lease_seconds)
        for table in tables:
            pipeline.pexpire(_LEASE + table, milliseconds)  # Unlike the other two, it works in a full Redis.
            pipeline.set(_LEASE + table, 1, px=milliseconds)
            pipeline.sadd(_TABLES, table)
        with suppress(redis.OutOfMemoryError):
            pipeline.execute()

    def _remove_unused(self, own: Collection[str]) -> None:
        """After an outage every lease has run out, so wait until the other replicas can have new ones."""
        listed: Any = self._client.smembers(_TABLES)
        self._healthy_since = self._healthy_since or time.monotonic()
        if time.monotonic() - self._healthy_since > self._lease_seconds:
            others = [table for table in map(bytes.decode, listed) if table not in own]
            leases: Any = self._client.mget([_LEASE + table for table in others]) if others else []
            for table, lease in zip(others, leases, strict=True):
                if not lease:
                    self._client.unlink(PREFIX + table)
                    self._client.srem(_TABLES, table)

    def _failed(self, problem: str) -> None:
        if problem != self.problem:
            log.error("redis cannot be used", extra={"details": {"reason": problem}})
        self._present = frozenset()
        self.problem = problem
        self.errors += 1


def described(error: Exception) -> str:
    """In our own words: an error's text can quote a command, and with it a password or a value's hash."""
    kinds = {
        redis.AuthenticationError: "the password or user name is wrong",
        redis.OutOfMemoryError: "it is out of memory",
        redis.ReadOnlyError: "it is a read-only replica; name the primary",
        redis.exceptions.NoPermissionError: f"its user may not use the keys {PREFIX}*",
        redis.TimeoutError: "it does not answer in time",
        redis.BusyLoadingError: "it is still loading its data",
        redis.ConnectionError: "it cannot be reached",
    }
    if denied := re.search(r"permissions to run the '([a-z|]+)' command", str(error)):
        return f"its user may not run {denied[1].upper()}"
    phrases = {
        "CERTIFICATE_VERIFY_FAILED": "its TLS certificate is not trusted; add ?ssl_ca_certs=FILE to the URL",
        "DB index is out of range": "it has no database of the number in the URL",
        "NOREPLICAS": "it takes no writes, as it has too few replicas",
        "MISCONF": "it takes no writes, as it cannot save to its disk",
    }
    if known := next((text for phrase, text in phrases.items() if phrase in str(error)), None):
        return known
    return next((text for kind, text in kinds.items() if isinstance(error, kind)), type(error).__name__)


class RedisVocabularies:
    """One version's tables. They stay in Redis for as long as some worker holds such an object."""

    def __init__(self, tables: RedisTables, bundle: Bundle) -> None:
        self._redis = tables
        self.bundle = bundle
        self.sizes = {
            field.table: field.size - FIRST_VALUE_INDEX for field in bundle.manifest.layout.vocabularies
        }
        self._files: dict[str, Array] = {}

    def lookup(self, query: Query) -> Array:
        if len(query.keys) > MOST_KEYS_FOR_REDIS:
            return self._from_files(query)
        asked = [(table, keys.tolist(), 64 - _bits(self.sizes[table])) for table, keys in query.by_table()]
        wanted = [(table, list({key >> shift for key in keys})) for table, keys, shift in asked]
        answers = self._redis.fetch(wanted)
        if answers is None:
            self._redis.fallbacks += 1
            return self._from_files(query)
        indices = []
        for (_, keys, shift), (_, numbers), buckets in zip(asked, wanted, answers, strict=True):
            by_number = dict(zip(numbers, buckets, strict=True))
            indices += [_index_in(by_number[key >> shift], key) for key in keys]
        return np.array(indices, np.int64)

    def whole(self, table: str) -> Array:
        keys = self._redis.download(table, self.sizes[table])
        if keys is None:
            self._redis.fallbacks += 1
            return self.bundle.vocabulary(table)
        return keys

    def _from_files(self, query: Query) -> Array:
        files = self._files
        for table in set(query.tables) - files.keys():
            files[table] = self.bundle.vocabulary(table)
        return ArrayVocabularies(files).lookup(query)

    def close_files(self) -> None:
        self._files = {}


def _index_in(bucket: bytes, key: int) -> int:
    words = memoryview(bucket).cast("Q")
    place = bisect_left(words, key, 1)
    if place < len(words) and words[place] == key:
        return words[0] + place - 1
    return MISSING_INDEX if key == _MISSING_KEY else OOV_INDEX
