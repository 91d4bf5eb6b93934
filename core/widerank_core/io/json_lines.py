"""JSON Lines: an object on each line."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from widerank_core.errors import WiderankError
from widerank_core.io.database import database, stream
from widerank_core.io.log_file import READ_ERRORS, EmptyFile, LogFile
from widerank_core.io.text import blocks_of, lines_of, piped
from widerank_core.spec.schema import Data

_MOST_KEYS = 10_000
_MOST_NESTED_KEYS = 1_000  # An object with more is a map, such as tags with their weights.
_MOST_LEVELS = 5

Keys = tuple[str, ...]


class JsonLinesFile(LogFile):
    def __init__(self, path: Path, data: Data) -> None:
        self.path, self._encoding = path, data.encoding
        found: dict[str, Keys] = {}
        parents: list[Keys] = [()]
        while parents and len(parents[0]) < _MOST_LEVELS:
            children, levels = self._children(parents)
            found |= {".".join(keys): keys for keys in children if ".".join(keys) not in found}
            parents = [keys for keys in children if len(keys) < levels]
            if len(found) > _MOST_KEYS:
                raise WiderankError(f"{path} has more than the limit of {_MOST_KEYS:,} different keys")
        if not found:
            raise EmptyFile(f"{path} line 1: the file is empty")
        self._keys, self.nested = list(found.values()), {name for name in found if len(found[name]) > 1}
        super().__init__(path, list(found), [pa.json_()] * len(found))

    def _children(self, parents: list[Keys]) -> tuple[list[Keys], int]:
        """The keys below these, in any line, and a bound on how deep any line's objects go."""
        query = """
            SELECT json_type(json), strlen(json) - strlen(replace(json, '{', '')), json_keys(json, $2)
            FROM read_ndjson_objects($1)"""
        found: list[dict[str, None]] = [{} for _ in parents]
        most, levels = _MOST_NESTED_KEYS if parents[0] else _MOST_KEYS, 0
        for batch in self._query(query, list(map(_pointer, parents))):
            if batch[0].unique().to_pylist() != ["OBJECT"]:
                raise self._broken_line()
            levels = max(levels, batch[1].to_numpy().max())
            for place, keys in enumerate(found):
                if len(keys) <= most:
                    keys |= dict.fromkeys(pc.list_element(batch[2], place).flatten().unique().to_pylist())
        objects = zip(parents, found, strict=True)
        return [(*at, key) for at, keys in objects if not at or len(keys) <= most for key in keys], levels

    def _own_batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        cells = ", ".join(f"cells[{number + 1}]::VARCHAR" for number in range(len(places)))
        query = f"SELECT {cells} FROM (SELECT json_extract(json, $2) AS cells FROM read_ndjson_objects($1))"
        for batch in self._query(query, [_pointer(self._keys[place]) for place in places]):
            yield [pa.ExtensionArray.from_storage(pa.json_(), column) for column in batch.columns]

    def _query(self, query: str, pointers: list[str]) -> Iterator[pa.RecordBatch]:
        with piped(blocks_of(self.path, self._encoding)) as pipe, database() as connection:
            try:
                yield from stream(connection, query, [pipe, pointers])
            except READ_ERRORS:
                raise self._broken_line() from None

    def _lines(self) -> Iterator[tuple[int, str]]:
        lines = enumerate(lines_of(self.path, self._encoding), 1)
        return ((number, line) for number, line in lines if line.strip())

    def locate(self, row: int) -> str:
        return f"{self.path} line {next(islice(self._lines(), row, None))[0]}"

    def _broken_line(self) -> WiderankError:
        for number, line in self._lines():
            try:
                msgspec.json.decode(re.sub(r"\b(NaN|Infinity)\b", "0", line), type=dict[str, Any])
            except (msgspec.DecodeError, RecursionError):
                return WiderankError(f"{self.path} line {number}: expected one whole JSON object per line")
        return WiderankError(f"{self.path} is not JSON Lines")


def _pointer(keys: Keys) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys) or "$"
