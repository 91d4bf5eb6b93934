"""One log file, of any format, as batches of Arrow columns."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import duckdb
import pyarrow as pa

from widerank_core.errors import BadValue, WiderankError, shown, suggestion
from widerank_core.io.layouts import TWO_FILES
from widerank_core.io.names import find_column, folded
from widerank_core.io.paths import partitions_of

READ_ERRORS = (duckdb.Error, pa.ArrowException, OSError)


class EmptyFile(WiderankError):
    """It has not even a header. Spark and Hive leave such parts among the others."""


class LogFile(ABC):
    """Text is read as text. JSON cells come as Arrow's JSON type, so that they keep their own types.

    After the file's own columns come those that only its partition folders name, such as `country=DE`.
    """

    decimal = "."
    nested: Collection[str] = ()  # The columns that are fields of another one, such as geo.country.
    joined: Collection[str] = ()  # The columns that come from a table of users or items.
    holds_impressions = False  # True where that is certain, whatever the spec says of its other files.

    def __init__(self, path: Path, columns: list[str], types: list[pa.DataType]) -> None:
        own = set(map(folded, columns))
        partitions = {name: value for name, value in partitions_of(path).items() if folded(name) not in own}
        self.path = path
        self._partition_values = list(partitions.values())
        self.columns = [*columns, *partitions]
        self.types = types + [pa.string()] * len(partitions)

    @abstractmethod
    def _own_batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]: ...

    @abstractmethod
    def locate(self, row: int) -> str:
        """Where a person finds the row with this index."""

    def batches(self, places: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The columns at these places, in the file's order of rows."""
        first_partition = len(self.columns) - len(self._partition_values)
        own = [place for place in places if place < first_partition] or [0]
        for arrays in filter(lambda arrays: len(arrays[0]), self._own_batches(own)):
            by_place = dict(zip(own, arrays, strict=True))
            for place, value in enumerate(self._partition_values, first_partition):
                by_place[place] = pa.repeat(pa.scalar(value, pa.string()), len(arrays[0]))
            yield [by_place[place] for place in places]

    def remarks(self) -> list[str]:
        """What the user should know of how it was read, once it has been."""
        return []

    def find(self, name: str) -> int | None:
        try:
            return find_column(name, self.columns)
        except BadValue as error:
            raise WiderankError(f"{self.path}: {error}") from None

    def require(self, name: str) -> int:
        place = self.find(name)
        if place is None:
            hint = suggestion(name, self.columns) or self._what_it_has()
            hint += f" {TWO_FILES}" if "click" in name.lower() else ""
            raise WiderankError(f"{self.path} has no column {shown(name)}.{hint}")
        return place

    def _what_it_has(self) -> str:
        return f" It has: {', '.join(shown(column, 30) for column in self.columns[:30])}."
