"""Lists in a text cell, as JSON, Python, NumPy, Postgres, DuckDB and Spark print them."""

import re
from itertools import islice

from widerank_core.errors import BadValue, shown
from widerank_core.limits import MAX_LIST_VALUES, MAX_TEXT_CHARACTERS

PRINTED_ENDS = ("]", "}", ")")
_QUOTES = ("'", '"')
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = re.compile(rf"""{_QUOTED}|[^\s,\[\]'"][^,\[\]]*+""")
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[,\s]*+)*+\]")
_SPACED_NUMBERS = re.compile(r"\[\s*+(?:(?:-?[0-9][0-9.]*+(?:e[+-][0-9]++)?|nan)\s*+)++\]")
_SHORTENED = re.compile(r"[0-9'.],?\s++\.\.\.,?\s++[0-9'-]")
_ESCAPE = re.compile(r"""\\(x[0-9a-f]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4}|[bfnrt\\/'"])""")
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_CONTROLS = dict(zip("bfnrt", "\b\f\n\r\t", strict=True))
_NUMPY_SCALAR = re.compile(rf"{_QUOTED}|np\.\w++\(({_QUOTED}|[^()]*+)\)")
_NUMPY_ARRAY = re.compile(r"array\((\[.*\])(?:,\s*(?:dtype|shape)=[^\[\]]*)?\)", re.DOTALL)
# Only with a comma between quoted texts or numbers: "(not set)" is a value.
_TUPLE = re.compile(rf"\((?:\s*+(?:{_QUOTED}|-?[0-9.]++|np\.\w++\([^()]*+\))(?:,|(?=\))))++\)")
_OBJECT = re.compile(rf"\{{\s*+(?:{_QUOTED})\s*+:")
_NOTHING = frozenset({"None", "nan", "NaN", "null", "NULL", "<NA>"})


def printed_items(text: str, separator: str) -> list[str | None] | None:
    """None if the text is no printed list. At most one item more than the limit is read."""
    text = text.strip()
    if not text.endswith(PRINTED_ENDS):
        return None
    text = _in_brackets(text)
    if _SHORTENED.search(text):
        raise BadValue(f"{shown(text)} was shortened when it was printed; write it whole, as with tolist()")
    if _SPACED_NUMBERS.fullmatch(text):
        items = [number.removesuffix(".") for number in text[1:-1].split(maxsplit=MAX_LIST_VALUES)]
    elif _LIST.fullmatch(text):
        items = [match[0].strip() for match in islice(_ITEM.finditer(text), MAX_LIST_VALUES + 1)]
        if len(items) == 1 and not items[0].startswith(_QUOTES):
            items = items[0].split(separator, MAX_LIST_VALUES)
    else:
        return None
    return [None if item in _NOTHING else _unquoted(item) for item in items]


def _in_brackets(text: str) -> str:
    """Another form of a list, in the brackets of a plain one."""
    if text in ("()", "set()"):
        return "[]"
    if _OBJECT.match(text):
        raise BadValue(f"{shown(text)} is an object; if it gives each value a weight, set weight_separator")
    if array := _NUMPY_ARRAY.fullmatch(text):
        text = array[1]
    elif text[0] + text[-1] == "{}" or ("," in text and _TUPLE.fullmatch(text)):
        text = f"[{text[1:-1]}]"
    return _NUMPY_SCALAR.sub(lambda found: found[1] or found[0], text) if "np." in text else text


def _unquoted(item: str) -> str:
    if not item.startswith(_QUOTES) or item[-1] != item[0]:
        return item
    if "\\" not in item or len(item) > _LONGEST_ESCAPE * MAX_TEXT_CHARACTERS + 2:  # Too long in any case.
        return item[1:-1]
    text = _ESCAPE.sub(_character, item[1:-1])
    try:  # JSON writes a character past U+FFFF as two escapes.
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise BadValue(f"{shown(item)} holds half of a character") from None


def _character(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)
