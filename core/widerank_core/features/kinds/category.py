"""`category`: one id or code. It is parsed to the 64-bit hash of its text, which is called its key."""

import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np
import pydantic
from pydantic import BeforeValidator, model_validator

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue, shown
from widerank_core.features.feature import Feature, Observed, each
from widerank_core.features.field import FIRST_VALUE_INDEX, MISSING_INDEX, OOV_INDEX, Field, Spellings
from widerank_core.features.vocabulary import table_digest
from widerank_core.hashing import MISSING_KEY, byte_keys
from widerank_core.limits import MAX_TEXT_CHARACTERS
from widerank_core.sections import Buckets, SpecProblem, as_list

_WHOLE_WITH_ZEROS = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
# A spreadsheet shows a long id with a few of its digits, as in 4.00638E+12. A hex id such as 1234e567 has
# neither mark nor sign.
_ROUNDED = re.compile(r"-?[0-9](?:[.,][0-9]{1,10}[eE]\+?|[eE]\+)[0-9]+")
_MAY_BE_ROUNDED = re.compile(rb"e\+|[.,][0-9]+e")
DATABASE_NULL = "\\N"
_PRINTABLE_ASCII = bytes(range(32, 127))
_NEVER_CHANGED = b"abcdefghijklmnopqrstuvwxyz0123456789_-:/#@"
_SHORT_TEXT = 64
_FLOAT_OR_NONE = {float, type(None)}
_LARGEST_EXACT_FLOAT = 2**53


def _listed_category(value: object) -> str:
    try:
        return category(value)
    except BadValue as error:
        raise SpecProblem(str(error)) from None


CategoryList = Annotated[
    tuple[Annotated[str, BeforeValidator(_listed_category)], ...], BeforeValidator(as_list)
]


class VocabularyField(Field):
    """Each value of a vocabulary has its own index. Crosses use the key, so they need no look-up."""

    kind: str = "vocabulary"
    typical_weight: float | None = None  # Of a weighted list: the median size of its weights.
    fallback_index = OOV_INDEX

    @property
    def is_weighted(self) -> bool:
        return self.typical_weight is not None

    def list_weights(self, column: Column) -> Array | None:
        """w / (|w| + typical), which keeps their order and their sign, whatever their scale."""
        if self.typical_weight is None:
            return None
        weights = column.weights_or_ones
        bounded = weights / (np.abs(weights) + np.float32(self.typical_weight))
        return np.where(column.values == MISSING_KEY, np.float32(1), bounded)

    def cross_values(self, values: Array) -> Array:
        return values

    def describe(self, value: Array, spellings: Spellings) -> str | None:
        text = spellings.get(int(value[0]))
        return text and f"{'includes' if self.is_list else 'is'} {text}"


class HashedField(VocabularyField):
    """The hashing trick: no vocabulary is kept, and values may share an index."""

    kind: str = "hashed"
    size_key = "its hash_buckets"

    def indices(self, values: Array) -> Array:
        indices: Array = (values % np.uint64(self.size - FIRST_VALUE_INDEX)).view(
            np.int64
        ) + FIRST_VALUE_INDEX
        indices[values == MISSING_KEY] = MISSING_INDEX
        return indices


class Category(Feature):
    type: str = "category"
    values: Annotated[CategoryList, pydantic.Field(min_length=1)] | None = None
    hash_buckets: Buckets | None = None

    json_schema = {
        "type": ["string", "number", "boolean", "null"],
        "maxLength": MAX_TEXT_CHARACTERS,
        "examples": ["a7", 42],
    }
    field_types = (VocabularyField, HashedField)
    python_type = str
    fixed_keys: ClassVar[tuple[str, ...]] = ("hash_buckets",)
    is_categorical = True
    is_id = True

    @model_validator(mode="after")
    def _one_encoding(self) -> Self:
        if self.values and self.hash_buckets:
            raise SpecProblem("give `values` or `hash_buckets`, not both")
        return self

    def parse(self, values: Sequence[Any]) -> Column:
        return Column(category_keys(values))

    def fields(self, observed: Observed) -> list[Field]:
        if (keys := observed.vocabulary) is None:
            return [observed.field(HashedField, self.hash_buckets or 0)]
        return [observed.field(VocabularyField, len(keys), table=table_digest(keys))]

    def canonical(self, values: Sequence[Any]) -> Sequence[Any]:
        return [text or None for text in each(category, values)]

    def is_missing(self, column: Column) -> Array:
        missing: Array = column.values[column.starts] == MISSING_KEY
        return missing

    def value_keys(self, column: Column) -> Column:
        return column

    def to_raw(self, column: Column, spellings: Spellings) -> Any:
        return spellings.get(int(column.values[0]))

    def typical(self, column: Column, spellings: Spellings, rank: int) -> Any:
        keys = most_common(column, spellings)
        return spellings[keys[rank % len(keys)]] if keys else None

    def spellings(self, values: Sequence[Any]) -> Spellings:
        texts = [text for text in set(map(category, values)) if text]
        return dict(zip(category_keys(texts).tolist(), texts, strict=True))

    @property
    def learns_vocabulary(self) -> bool:
        return self.values is None and self.hash_buckets is None

    @property
    def fixed_vocabulary(self) -> Array | None:
        return np.setdiff1d(category_keys(self.values), MISSING_KEY) if self.values else None


class UserId(Category):
    """The spec's `user_id`, where it lists `anonymous` ids. Those are missing values."""

    anonymous: tuple[str, ...] = pydantic.Field(exclude=True)

    @cached_property
    def _anonymous_keys(self) -> list[np.uint64]:
        return list(category_keys(self.anonymous))

    def parse(self, values: Sequence[Any]) -> Column:
        keys = category_keys(values)
        for key in self._anonymous_keys:
            keys[keys == key] = MISSING_KEY
        return Column(keys)

    @property
    def parser_id(self) -> str:
        return f"{super().parser_id} {sorted(self.anonymous)}"


def most_common(column: Column, spellings: Spellings) -> list[int]:
    """The keys whose text is known, the most frequent first."""
    keys, counts = np.unique(column.values, return_counts=True)
    return [key for key in keys[np.argsort(-counts, kind="stable")].tolist() if key in spellings]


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
    if type(value) is date:
        return value.isoformat()
    raise BadValue(f"expected one text, number or boolean, not {shown(value)}")


def trimmed(text: str) -> str:
    if len(text := text.strip()) > MAX_TEXT_CHARACTERS:
        raise BadValue(f"{shown(text)} is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return text


def _text_category(text: str) -> str:
    text = trimmed(text)
    if not text.isascii():
        return normalised(text)
    if text == DATABASE_NULL:
        return ""
    if ("+" in text or "." in text or "," in text) and _ROUNDED.fullmatch(text):
        raise BadValue(
            f"{shown(text)} is an id that a spreadsheet has rounded, so different ids have become one. "
            "Export the column again, as text"
        )
    if "." in text and (whole := _WHOLE_WITH_ZEROS.fullmatch(text)):
        return _whole_float(float(whole[1]))
    return text.lower() if len(text) in (4, 5) and text.lower() in ("true", "false") else text


def normalised(text: str) -> str:
    """NFC. Python orders combining marks in quadratic time, so those of a long text are sorted first."""
    if len(text) > _SHORT_TEXT and not unicodedata.is_normalized("NFC", text):
        parts = (text[at : at + _SHORT_TEXT] for at in range(0, len(text), _SHORT_TEXT))
        decomposed = "".join(unicodedata.normalize("NFD", part) for part in parts)
        runs = groupby(decomposed, lambda character: unicodedata.combining(character) > 0)
        text = "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)
    return unicodedata.normalize("NFC", text)


def _whole_float(value: float) -> str:
    if abs(value) >= _LARGEST_EXACT_FLOAT:
        raise BadValue(f"the float {value!r} is too large to be an exact id; write ids as text or integers")
    return str(int(value))


def category_keys(values: Sequence[Any]) -> Array:
    """The 64-bit hash of each value's category."""
    texts = _already_canonical(values) if len(values) > 4 else None
    if texts is None:
        texts = each(_float_text if set(map(type, values)) <= _FLOAT_OR_NONE else _text, values)
    return byte_keys(texts)


def _text(value: object) -> bytes:
    return category(value).encode(errors="surrogatepass")


_float_text = lru_cache(4096)(_text)  # A dataframe sends a column of codes with gaps as floats.


def _already_canonical(values: Sequence[Any]) -> list[bytes] | None:
    """The values as bytes if no rule would change any, found by scanning them all at once."""
    try:
        joined = "\n".join(values)
    except TypeError:
        types = set(map(type, values))
        if types == {int}:
            return msgspec.json.encode(list(values))[1:-1].split(b",")
        if not types <= {int, str, type(None)}:
            return None
        joined = "\n".join(["" if value is None else str(value) for value in values])
    if not joined.isascii():
        return None
    raw = joined.encode()
    unusual = raw.translate(None, _NEVER_CHANGED)
    if unusual != b"\n" * (len(values) - 1) and _may_change(raw, unusual, len(values)):
        return None
    step = MAX_TEXT_CHARACTERS // 2  # A text past the limit would fill a whole step.
    for start in range(0, len(raw) - step, step):
        if raw.find(b"\n", start, start + step) < 0:
            return None
    return raw.split(b"\n")


def _may_change(lines: bytes, unusual: bytes, count: int) -> bool:
    """Whether a rule may apply to one of so many ASCII texts. `unusual` has their characters that could."""
    if len(unusual.translate(None, _PRINTABLE_ASCII)) != count - 1:
        return True
    if b" " in unusual and (b" \n" in lines or b"\n " in lines or lines.strip(b" ") != lines):
        return True
    lowered = lines.lower()
    if (
        b".0" in lines
        or b"\\N" in lines
        or (lowered != lines and (b"true" in lowered or b"false" in lowered))
    ):
        return True
    return (b"+" in unusual or b"." in unusual or b"," in unusual) and bool(_MAY_BE_ROUNDED.search(lowered))
