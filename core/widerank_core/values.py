"""The value rules for categories, lists and numbers, the same for files and requests."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue, shown
from widerank_core.hashing import byte_keys, text_key
from widerank_core.limits import MAX_LIST_VALUES, MAX_TEXT_CHARACTERS
from widerank_core.printed_lists import printed_items

T = TypeVar("T")

MISSING_KEY = np.uint64(text_key(""))
MISSING_WORDS = frozenset({"", "na", "n/a", "nan", "null", "?"})
# Each branch starts differently, so that matching takes linear time.
NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")

_WHOLE_WITH_ZEROS = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9.]*,[0-9]+")
_NOT_IN_A_NUMBER = re.compile(r"[^0-9.eE+-]")
_PRINTABLE_ASCII = bytes(range(32, 127))
_LARGEST_EXACT_FLOAT = 2**53


def each(rule: Callable[[Any], T], values: Sequence[Any]) -> list[T]:
    """Apply a rule to every value; a failure carries the value's index."""
    results: list[T] = []
    try:
        for value in values:
            results.append(rule(value))
    except BadValue as error:
        error.index = len(results)
        raise
    return results


def category(value: object) -> str:
    """The one spelling of a category; "" means missing."""
    if isinstance(value, str):
        return _text_category(value)
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        return _whole_float(value) if math.isinf(value) or value.is_integer() else repr(float(value))
    if isinstance(value, np.generic):
        return category(float(str(value)) if isinstance(value, np.floating) else value.item())
    if isinstance(value, Decimal):
        return str(int(value)) if value == value.to_integral_value() else f"{value:f}"
    raise BadValue(f"expected one text, number or boolean, not {shown(value)}")


def _text_category(text: str) -> str:
    text = text.strip()
    if len(text) > MAX_TEXT_CHARACTERS:
        raise BadValue(f"{shown(text)} is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters")
    if not text.isascii():
        return unicodedata.normalize("NFC", text)
    if "." in text and (whole := _WHOLE_WITH_ZEROS.fullmatch(text)):
        return _whole_float(float(whole[1]))
    return text.lower() if len(text) in (4, 5) and text.lower() in ("true", "false") else text


def _whole_float(value: float) -> str:
    if abs(value) >= _LARGEST_EXACT_FLOAT:
        raise BadValue(f"the float {value!r} is too large to be an exact id; write ids as text or integers")
    return str(int(value))


def category_keys(values: Sequence[Any]) -> Array:
    """The 64-bit hash of each value's category."""
    texts = _already_canonical(values) if len(values) > 4 else None
    if texts is None:
        texts = [text.encode(errors="surrogatepass") for text in each(category, values)]
    return byte_keys(texts)


def _already_canonical(values: Sequence[Any]) -> list[bytes] | None:
    """The values as bytes if no rule would change any, found by scanning them all at once."""
    try:
        joined = "\n".join(values)
    except TypeError:
        if not set(map(type, values)) <= {int, str, type(None)}:
            return None
        joined = "\n".join(["" if value is None else str(value) for value in values])
    if not joined.isascii():
        return None
    raw = joined.encode()
    if len(raw.translate(None, _PRINTABLE_ASCII)) != len(values) - 1:
        return None
    if b" " in raw and (b" \n" in raw or b"\n " in raw or raw.strip(b" ") != raw):
        return None
    lowered = raw.lower()
    if b".0" in raw or (lowered != raw and (b"true" in lowered or b"false" in lowered)):
        return None
    step = MAX_TEXT_CHARACTERS // 2  # A text past the limit would fill a whole step.
    if any(raw.find(b"\n", at, at + step) < 0 for at in range(0, len(raw) - step, step)):
        return None
    return raw.split(b"\n")


def list_items(value: object, separator: str) -> Sequence[Any]:
    """The raw items of a multi-valued cell: a real list, separated text, or a printed list."""
    items: Sequence[Any]
    if isinstance(value, list | tuple):
        items = value
    elif isinstance(value, np.ndarray):
        items = list(value)
    elif not isinstance(value, str):
        items = (value,)
    elif "[" in value and (printed := printed_items(value, separator)) is not None:
        items = printed
    else:
        items = value.split(separator, MAX_LIST_VALUES)
    if len(items) > MAX_LIST_VALUES:
        raise BadValue(f"the list is longer than the limit of {MAX_LIST_VALUES:,} values")
    return items


def list_keys(values: Sequence[Any], separator: str) -> Column:
    """Each row's category keys. Missing items are left out, and an empty list holds just the missing key."""
    is_plain = set(map(type, values)) == {list} and all(values) and max(map(len, values)) <= MAX_LIST_VALUES
    lists = values if is_plain else each(lambda value: list_items(value, separator) or (None,), values)
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    try:
        keys = Column.of_lists(category_keys(list(chain.from_iterable(lists))), lengths)
    except BadValue as error:
        error.index = int(np.searchsorted(lengths.cumsum(), error.index, side="right"))
        raise
    return without_missing_items(keys)


def without_missing_items(keys: Column) -> Column:
    """Drop the missing keys from lists that each hold at least one key, but leave no list empty."""
    kept = keys.values != MISSING_KEY
    if kept.all():
        return keys
    assert keys.offsets is not None
    present = np.bincount(keys.owners[kept], minlength=len(keys))
    kept[keys.offsets[:-1][present == 0]] = True
    return Column.of_lists(keys.values[kept], np.maximum(present, 1))


def number(value: object) -> float:
    """A finite float64, or NaN for missing."""
    if value is None:
        return math.nan
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in MISSING_WORDS:
            return math.nan
        if not NUMBER.fullmatch(text):
            hint = ' (if its comma is a decimal mark, set data.decimal: ",")'
            raise BadValue(f"{shown(value)} is not a number{hint if _DECIMAL_COMMA.fullmatch(text) else ''}")
    elif isinstance(value, bool) or not isinstance(value, int | float | Decimal | np.number):
        raise BadValue(f"{shown(value)} is not a number")
    # Through its spelling, a float32 0.7 becomes the float64 0.7.
    result = float(str(value))
    if math.isinf(result):
        raise BadValue(f"{shown(value)} is not a finite number")
    return result


def numbers(values: Sequence[Any]) -> Array:
    if len(values) > 4 and _plain_numbers(values):
        try:
            result = np.array(values, np.float64)
            if not np.isinf(result).any():
                return result
        except (OverflowError, ValueError):
            pass  # The rule below names the value.
    return np.array(each(number, values), np.float64)


def _plain_numbers(values: Sequence[Any]) -> bool:
    """Whether NumPy would read these values as `number` does, or else fail."""
    types = set(map(type, values)) - {type(None)}
    if types == {str}:
        return not _NOT_IN_A_NUMBER.search("".join(filter(None, values)))
    return types <= {int, float}
