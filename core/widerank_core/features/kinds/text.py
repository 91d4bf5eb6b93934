"""`text`: a query or a title, as the list of its distinct words."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.features.feature import each
from widerank_core.features.field import Spellings
from widerank_core.features.kinds.categories import as_lists, typical_list
from widerank_core.features.kinds.category import DATABASE_NULL, Category, category, normalised, trimmed
from widerank_core.hashing import MISSING_KEY, byte_keys, text_key
from widerank_core.limits import MAX_TEXT_CHARACTERS

# Scripts that put no spaces between words: Thai, Lao, Burmese, Khmer, Japanese and Chinese.
UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\U00020000-\U000323af]+)"
)
_ASCII_WORD = re.compile(r"[a-z0-9]+")


class Text(Category):
    type: str = "text"

    json_schema = {
        "type": ["string", "number", "null"],
        "maxLength": MAX_TEXT_CHARACTERS,
        "examples": ["Red running shoes", "blue kettle"],
    }
    is_id, is_list = False, True

    def parse(self, values: Sequence[Any]) -> Column:
        lists = each(words, values)
        encoded = [word.encode() for word in chain.from_iterable(lists)]
        return as_lists(lambda: byte_keys(encoded), np.fromiter(map(len, lists), np.int64, len(lists)))

    def canonical(self, values: Sequence[Any]) -> Sequence[Any]:
        return [text or None for text in each(_text, values)]

    def to_raw(self, column: Column, spellings: Spellings) -> Any:
        return " ".join(spellings[key] for key in column.values.tolist() if key in spellings) or None

    def typical(self, column: Column, spellings: Spellings, rank: int) -> Any:
        return self.to_raw(typical_list(column, spellings, rank), spellings)

    def spellings(self, values: Sequence[Any]) -> Spellings:
        return {text_key(word): word for value in values for word in words(value)}

    @property
    def fixed_vocabulary(self) -> Array | None:
        return np.setdiff1d(self.parse(self.values).values, MISSING_KEY) if self.values else None

    @property
    def separators(self) -> tuple[str, ...]:
        return (" ",)


def words(value: object) -> list[str]:
    """Case-folded runs of letters, marks and digits. A run in a script without spaces gives its pairs."""
    text = _text(value)
    if text.isascii():
        return list(dict.fromkeys(_ASCII_WORD.findall(text.lower())))
    found: list[str] = []
    for place, run in enumerate(UNSPACED.split(normalised("".join(map(_folded, text))))):
        found += [run[at : at + 2] for at in range(max(len(run) - 1, 1))] if place % 2 else run.split()
    return list(dict.fromkeys(found))


def _text(value: object) -> str:
    text = trimmed(value) if isinstance(value, str) else category(value)
    return "" if text == DATABASE_NULL else text


@lru_cache(maxsize=2**16)
def _folded(character: str) -> str:
    """Its plain form, as of a full-width letter, and a space for whatever is no part of a word."""
    plain = unicodedata.normalize("NFKC", character).casefold()
    return "".join(part if unicodedata.category(part)[0] in "LMN" else " " for part in plain)
