"""A file's column in Arrow, as the feature kinds read it."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue, shown
from widerank_core.features.feature import Rule, each

_EXACT_SECONDS = 2**53 / 1e6  # Up to here, a float holds every microsecond.


@dataclass(frozen=True)
class ArrowCells:
    """The `Cells` that `Feature.parse_cells` takes."""

    array: pa.Array
    decimal: str = "."

    def apply(self, rule: Rule) -> Column:
        """Raises BadValue with the index of the first cell that breaks the rule."""
        cells = self.array
        if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
            return rule(python_values(cells))
        is_json = isinstance(cells.type, pa.JsonType)
        encoded = (cells.storage if is_json else cells).dictionary_encode(null_encoding="encode")
        distinct = encoded.dictionary
        codes = encoded.indices.to_numpy()
        try:
            return rule(python_values(cells.type.wrap_array(distinct) if is_json else distinct)).take(codes)
        except BadValue as error:
            error.index = int(np.argmax(codes == error.index))
            raise

    def flattened(self) -> tuple["ArrowCells", Array] | None:
        if not pa.types.is_list(self.array.type):
            return None
        lengths = pc.list_value_length(self.array).fill_null(0).to_numpy().astype(np.int64)
        return ArrowCells(self.array.flatten(), self.decimal), lengths

    def filled_rows(self) -> Array:
        return np.flatnonzero(pc.is_valid(self.array).to_numpy(zero_copy_only=False))

    def as_numbers(self) -> Array | None:
        is_plain = pa.types.is_floating(self.array.type) or pa.types.is_integer(self.array.type)
        return self.array.to_numpy(zero_copy_only=False) if is_plain else None

    def as_seconds(self, is_utc: bool) -> Array | None:
        is_timestamp = pa.types.is_timestamp(self.array.type)
        has_zone = is_timestamp and self.array.type.tz
        if not (has_zone or (is_utc and (is_timestamp or pa.types.is_string(self.array.type)))):
            return None
        try:
            times = self.array.cast(pa.timestamp("us", "UTC" if has_zone else None))
        except pa.ArrowInvalid:
            return None
        seconds: Array = times.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
        return None if (np.abs(seconds) > _EXACT_SECONDS).any() else seconds


def python_values(cells: pa.Array) -> list[Any]:
    if isinstance(cells.type, pa.JsonType):
        return each(_from_json, cells.storage.to_pylist())
    if pa.types.is_string(cells.type):
        return list(cells.to_numpy(zero_copy_only=False))
    if pa.types.is_float32(cells.type):  # Through its shortest spelling, a float32 0.7 stays 0.7.
        cells = cells.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp("us", cells.type.tz), safe=False)
    elif pa.types.is_binary(cells.type):
        return [cell and cell.decode(errors="backslashreplace") for cell in cells.to_pylist()]
    try:
        values: list[Any] = cells.to_pylist(maps_as_pydicts="lossy")
    except OverflowError:  # One by one, to name the cell.
        values = each(_within_the_calendar, cells)
    return values


def _within_the_calendar(cell: pa.Scalar) -> Any:
    try:
        return cell.as_py()
    except OverflowError:
        raise BadValue("the time is outside the years 1 to 9999") from None


def _from_json(text: str | None) -> Any:
    if text is None or text == "NaN":
        return None
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        raise BadValue(f"{shown(text)} is not a JSON value that can be used") from None
