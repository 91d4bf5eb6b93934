"""The store of live state where there is no Redis: a SQLite file that one machine's workers share.

It lasts only as long as the service, as the log folder holds the truth. So nothing is synced to the disk.
"""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from widerank_core.errors import StateUnavailable

_FIELDS_PER_QUERY = 500


class EmbeddedStore:
    """The same methods as `RedisStateStore`."""

    def __init__(self, path: Path) -> None:
        self._path, self._local = path, threading.local()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            if not hasattr(self._local, "connection"):
                connection = sqlite3.connect(self._path, timeout=1)
                connection.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
                    "CREATE TABLE IF NOT EXISTS state (field BLOB PRIMARY KEY, value BLOB)"
                )
                self._local.connection = connection
            yield self._local.connection
        except sqlite3.Error as error:
            raise StateUnavailable(str(error)) from None

    def peek(self, fields: Sequence[bytes]) -> list[bytes | None]:
        found: dict[bytes, bytes] = {}
        with self._connection() as connection:
            for start in range(0, len(fields), _FIELDS_PER_QUERY):
                part = fields[start : start + _FIELDS_PER_QUERY]
                found.update(
                    connection.execute(
                        f"SELECT * FROM state WHERE field IN ({','.join('?' * len(part))})", part
                    )
                )
        return list(map(found.get, fields))

    get = peek

    def begin(self) -> None:
        """The folder's lock already keeps other writers out."""

    def scan(self, cursor: int, count: int) -> tuple[int, dict[bytes, bytes]]:
        with self._connection() as connection:
            query = "SELECT rowid, * FROM state WHERE rowid > ? ORDER BY rowid LIMIT ?"
            rows = connection.execute(query, (cursor, count)).fetchall()
        return rows[-1][0] if len(rows) == count else 0, {field: value for _, field, value in rows}

    def commit(self, changes: Mapping[bytes, bytes | None], is_fresh: bool) -> None:
        with self._connection() as connection, connection:
            if is_fresh:
                connection.execute("DELETE FROM state")
            connection.executemany(
                "DELETE FROM state WHERE field = ?", [(f,) for f, v in changes.items() if v is None]
            )
            upsert = (
                "INSERT INTO state VALUES (?, ?) ON CONFLICT (field) DO UPDATE SET value = excluded.value"
            )
            connection.executemany(upsert, [change for change in changes.items() if change[1] is not None])
