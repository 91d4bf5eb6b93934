"""Applying the value rules to Arrow columns. Each distinct value is parsed once."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widerank_core.column import Column
from widerank_core.errors import BadValue, shown
from widerank_core.limits import MAX_LIST_VALUES
from widerank_core.parsing import parse
from widerank_core.spec import Feature
from widerank_core.values import MISSING_KEY, category_keys, each, without_missing_items

Rule = Callable[[Sequence[Any]], Column]

_GROUPED_WITH_COMMA = re.compile(r"\s*[+-]?[0-9]{1,3}(?:\.[0-9]{3})+,[0-9]+\s*")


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
        values: list[Any] = cells.to_pylist()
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


def apply_rule(rule: Rule, cells: pa.Array) -> Column:
    """Raises BadValue with the index of the first cell that breaks the rule."""
    if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
        return rule(python_values(cells))
    is_json = isinstance(cells.type, pa.JsonType)
    encoded = (cells.storage if is_json else cells).dictionary_encode(null_encoding="encode")
    distinct = (
        pa.ExtensionArray.from_storage(cells.type, encoded.dictionary) if is_json else encoded.dictionary
    )
    codes = encoded.indices.to_numpy()
    try:
        return rule(python_values(distinct)).take(codes)
    except BadValue as error:
        error.index = int(np.argmax(codes == error.index))
        raise


def parse_cells(feature: Feature, cells: pa.Array, decimal: str = ".") -> Column:
    if feature.type == "categories" and pa.types.is_list(cells.type):
        return _parse_lists(cells)
    if feature.type == "number" and decimal == ",":
        return apply_rule(lambda values: parse(feature, each(with_decimal_point, values)), cells)
    return apply_rule(lambda values: parse(feature, values), cells)


def with_decimal_point(value: Any) -> Any:
    """A number from a file whose decimal mark is a comma."""
    if not isinstance(value, str):
        return value
    if "." in value and not _GROUPED_WITH_COMMA.fullmatch(value):
        raise BadValue(f'{shown(value)} has a point, but data.decimal is ","')
    return value.replace(".", "").replace(",", ".")


def _parse_lists(cells: pa.Array) -> Column:
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy().astype(np.int64)
    if lengths.max(initial=0) > MAX_LIST_VALUES:
        raise BadValue(
            f"the list is longer than the limit of {MAX_LIST_VALUES:,} values", int(lengths.argmax())
        )
    ends = lengths.cumsum()
    try:
        keys = apply_rule(lambda values: Column(category_keys(values)), cells.flatten()).values
    except BadValue as error:
        error.index = int(ends.searchsorted(error.index, side="right"))
        raise
    keys = np.insert(keys, ends[lengths == 0], MISSING_KEY)
    return without_missing_items(Column.of_lists(keys, np.maximum(lengths, 1)))
