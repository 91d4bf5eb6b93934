"""Which type of feature a column's values make."""

import re
from collections.abc import Callable, Sequence
from datetime import date, datetime
from itertools import product
from typing import Any

import numpy as np

from widerank_core.column import Array
from widerank_core.errors import BadValue, shown
from widerank_core.features.feature import Feature, each
from widerank_core.features.kinds.boolean import Boolean
from widerank_core.features.kinds.categories import Categories
from widerank_core.features.kinds.category import Category, category
from widerank_core.features.kinds.number import MISSING_WORDS, NUMBER, Number, numbers, with_decimal_point
from widerank_core.features.kinds.text import Text
from widerank_core.features.kinds.time import Time, epoch_seconds
from widerank_training.schema import hints
from widerank_training.schema.lists import list_kind, reads_as_text
from widerank_training.schema.quantities import clicks_show_codes, looks_like_codes

_TRIED = 2_000  # Distinct values.
_COMPACT_TIMES = ("%Y%m%d", "%y%m%d%H", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%y%m%d")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S.%f")
_DAY_AND_MONTH = re.compile(r"[0-9]{1,2}([./-])[0-9]{1,2}\1(?:[0-9]{4}|[0-9]{2})(?: .*)?")
_COMMA_NUMBER = re.compile(r"[+-]?(?:[0-9]+|[0-9]{1,3}(?:\.[0-9]{3})+(?=,))(?:,[0-9]+)?")
# Such as 1,234.5 or $9.99 or 12 kg.
_DRESSED_NUMBER = re.compile(
    r"[+-]?[$€£¥]? ?[0-9]+(?:[, '][0-9]{3})*(?:[.,][0-9]+)? ?(?:[$€£¥%]|[A-Za-z]{1,3})?"
)
_LEADING_ZERO = re.compile(r"0[0-9]")
_MOSTLY = 0.98


def kind_of(
    name: str, values: Sequence[Any], labels: Array, decimal: str, declared: str | None, telling_rows: Array
) -> Feature:
    """Raises BadValue where the values have more than one reading, or a few of them are broken.

    `declared` is the type that a header in RecBole's form states. Only the `telling_rows` decide between
    codes and quantities.
    """
    if declared in ("token_seq", "float_seq"):
        return (
            Categories(separator=" ")
            if declared == "token_seq"
            else list_kind(name, values) or Categories(separator=" ")
        )
    if any(isinstance(value, list | dict) for value in values):
        return list_kind(name, values) or Categories()
    if any(isinstance(value, date) for value in values):
        return Time()
    # Not by the value rules: to them a whole float past 2^53 is a broken id, and here it may be a quantity.
    texts = [repr(value) if isinstance(value, float) and abs(value) > 1e15 else value for value in values]
    texts = each(lambda value: value.strip() if isinstance(value, str) else category(value), texts)
    distinct = [text for text in dict.fromkeys(texts) if text.lower() not in MISSING_WORDS]
    if not distinct:
        return Category()
    if _are_booleans(distinct):
        return Boolean()
    if declared == "token":
        return Category()
    try:
        if time := _time(name, distinct[:_TRIED]):
            return time
        if _are_numbers(name, distinct, texts, decimal):
            parsed = numbers(each(with_decimal_point, texts) if decimal == "," else texts)
            are_codes = _are_codes(name, distinct, parsed[telling_rows], labels[telling_rows])
            return Category() if are_codes and not declared else Number()
    except _Unclear as unclear:
        raise BadValue(f"{shown(unclear.text)} {unclear.reason}", texts.index(unclear.text)) from None
    return list_kind(name, distinct) or (Text() if reads_as_text(name, distinct[:_TRIED]) else Category())


def _are_booleans(texts: list[str]) -> bool:
    try:
        return set(Boolean().parse(texts[:_TRIED]).values) == {0.0, 1.0}
    except BadValue:
        return False


class _Unclear(Exception):
    def __init__(self, text: str, reason: str) -> None:
        self.text = text
        self.reason = reason


def _all_fit(read: Callable[[str], object], texts: Sequence[str]) -> bool:
    try:
        return all(map(read, texts))
    except (BadValue, ValueError):
        return False


def _time(name: str, texts: list[str]) -> Feature | None:
    def fits(time_format: str, exactly: bool = False) -> bool:
        def read(text: str) -> bool:
            moment = datetime.strptime(text, time_format)
            return not exactly or (moment.strftime(time_format) == text and 1990 <= moment.year < 2050)

        return _all_fit(read, texts)

    if all(map(NUMBER.fullmatch, texts)):
        named = hints.suggests(name, hints.TIME)
        if hints.names_an_id(name) or not (named or len(texts) >= 20):
            return None
        first = texts[0]
        digits = [text.removesuffix(".0") for text in texts]
        texts, epochs = digits, _all_fit(lambda text: 1e9 < epoch_seconds(text) < 2e9 or named, texts)
        if compact := next(
            (f for f in _COMPACT_TIMES if (named or "%Y" in f) and fits(f, exactly=True)), None
        ):
            return Time(format=compact)
        if {"date", "timestamp", "datetime"} & set(hints.words_of(name)) and all(
            3e4 < float(t) < 7e4 for t in texts
        ):
            raise _Unclear(
                first, "looks like a spreadsheet's day number. Save the column as dates, such as 2024-01-31"
            )
        return Time() if epochs else None
    if (mark := _DAY_AND_MONTH.fullmatch(texts[0])) and all(map(_DAY_AND_MONTH.fullmatch, texts)):
        forms = product((("%d", "%m"), ("%m", "%d")), ("%Y", "%y"), _CLOCKS)
        fitting = [f for order, year, clock in forms if fits(f := mark[1].join([*order, year]) + clock)]
        if len(fitting) > 1:
            setting = f'context.{name}={{type: time, format: "{fitting[0]}"}}'
            raise _Unclear(
                texts[0], f"could have the day or the month first; give its format, as in --set '{setting}'"
            )
        if fitting:
            return Time(format=fitting[0])
    return Time() if _all_fit(epoch_seconds, texts) else None


def _are_numbers(name: str, distinct: list[str], texts: list[str], decimal: str) -> bool:
    others = [text for text in distinct if not NUMBER.fullmatch(text)]
    if not others:
        return True
    if all(map(_COMMA_NUMBER.fullmatch, distinct)):
        if decimal == ",":
            return True
        raise _Unclear(
            others[0],
            "could be a number with a decimal comma, or a list. For a number, pass --set data.decimal=, and "
            f"for a list, --set 'context.{name}={{type: categories, separator: \",\"}}'",
        )
    if hints.names_an_id(name) or list_kind(name, distinct):
        return False
    # A stray word must not turn a column of amounts into categories unnoticed.
    strays = set(others)
    is_amount = hints.suggests(name, hints.QUANTITY) or any("." in text for text in distinct)
    few = sum(text in strays for text in texts) < (1 - _MOSTLY) * len(texts)
    are_many_or_money = len(distinct) > 20 or bool(set(others[0]) & set("$€£¥"))
    if is_amount and are_many_or_money and (few or all(map(_DRESSED_NUMBER.fullmatch, others))):
        raise _Unclear(
            others[0],
            "is not a number, though others in the column are. Mend it, or pass --set "
            f"context.{name}=category",
        )
    return False


def _are_codes(name: str, distinct: list[str], parsed: Array, labels: Array) -> bool:
    if hints.names_an_id(name) or any(map(_LEADING_ZERO.match, distinct)):
        return True
    if (parsed % 1 > 0).any():
        return False
    if hints.names_the_id_of(name, hints.USER | hints.ITEM):
        return True
    if (np.abs(parsed) >= 2**53).any():
        return all(text.lstrip("-").isdigit() for text in distinct)
    if hints.suggests(name, hints.QUANTITY) and not hints.suggests(name, hints.KIND):
        return False
    if (verdict := clicks_show_codes(parsed, labels)) is not None:
        return verdict
    if hints.suggests(name, hints.KIND) and not hints.suggests(name, hints.QUANTITY):
        return True
    return looks_like_codes(parsed, labels)
