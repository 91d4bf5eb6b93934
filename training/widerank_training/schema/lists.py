"""Which columns hold several values each: lists, weighted lists, vectors or words."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from widerank_core.errors import BadValue
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.categories import Categories
from widerank_core.features.kinds.number import NUMBER, numbers
from widerank_core.features.kinds.text import UNSPACED, words
from widerank_core.features.kinds.vector import Vector, vector_items
from widerank_core.features.kinds.weighted import WeightedCategories, printed_object
from widerank_core.features.printed_lists import printed_items
from widerank_training.schema import hints

_TRIED = 2_000
_SEPARATORS = "|^\x02;, "
_WEIGHT_SEPARATORS = ":=\x03"


def list_kind(name: str, values: Sequence[Any]) -> Feature | None:
    tried = list(islice((value for value in values if value not in (None, "", [], {})), _TRIED))
    if holds_weights(tried):
        return WeightedCategories(weight_separator=":")
    if _are_vectors(name, tried):
        return Vector()
    if not (separator := _separator(tried)):
        return None
    items = [item for value in tried for item in Categories(separator=separator).items(value)]
    for mark in _WEIGHT_SEPARATORS:
        pairs = [str(item).rpartition(mark) for item in items]
        are_pairs = items and all(value and NUMBER.fullmatch(weight.strip()) for value, _, weight in pairs)
        # In `size:42|brand:7` the numbers are codes. Weights have fractions, or are counts of many values.
        if are_pairs and (any("." in weight for *_, weight in pairs) or _are_counts(pairs)):
            return WeightedCategories(separator=separator, weight_separator=mark)
    return Categories(separator=separator)


def _are_counts(pairs: list[tuple[str, str, str]]) -> bool:
    """The smaller a count is, the more common."""
    sizes = np.array([float(weight) for *_, weight in pairs])
    return (
        len({value for value, *_ in pairs}) >= 5
        and sizes.min() >= 0
        and np.median(sizes) <= 10
        and np.ptp(sizes) > 0
    )


def holds_weights(values: Sequence[Any]) -> bool:
    """Whether they are objects of numbers whose keys come and go. A record's keys stay."""
    objects = [value for value in map(_as_object, values[:_TRIED]) if value]
    if not objects or not all(isinstance(value, dict) for value in objects):
        return False
    numbers = [number for value in objects for number in value.values()]
    keys = set(chain.from_iterable(objects))
    is_printed = any(isinstance(value, str) for value in values[:_TRIED])  # Then its fields have no names.
    return set(map(type, numbers)) <= {int, float} and (
        is_printed or len(numbers) <= 0.7 * len(keys) * len(objects)
    )


def _as_object(value: Any) -> Any:
    return printed_object(value) if isinstance(value, str) else value


def _are_vectors(name: str, values: list[Any]) -> bool:
    """Lists of numbers, nearly all of one length, with fractions or signs that no ids have."""
    try:
        lists = [numbers(vector_items(value)) for value in values[:200]]
    except BadValue:
        return False
    length, count = Counter(map(len, lists)).most_common(1)[0] if lists else (0, 0)
    if length < 2 or count < 0.9 * len(lists):
        return False
    items = np.concatenate(lists)
    is_named = bool({"embedding", "emb", "vector", "vec"} & set(hints.words_of(name)))
    return bool((items % 1 > 0).any() or (items < -1).any() or is_named)


def _separator(values: list[Any]) -> str | None:
    """A list's values turn up again in other lists. Words of a name or an address mostly do not."""
    if not all(isinstance(value, str) for value in values):
        return "|"
    try:
        if all(printed_items(text, "|") is not None for text in values):
            return "|"  # Printed lists need none.
    except BadValue:
        return None
    for separator in _SEPARATORS:
        lists = [[item.strip() for item in text.split(separator)] for text in values]
        items, several = [item for parts in lists for item in parts], sum(len(parts) > 1 for parts in lists)
        recur = len(set(items)) < 0.7 * len(items) and len(set(map(len, lists))) > 1
        are_ids = all(any(map(str.isdigit, item)) and " " not in item for item in items)
        is_prose = sum(len(item.split()) for item in items) > 3 * len(items)
        is_only_for_lists = separator in "|^\x02" and not is_prose
        if several >= 0.2 * len(values) and (
            is_only_for_lists or are_ids or (recur and separator != " " and not is_prose)
        ):
            return separator
    return None


def reads_as_text(name: str, texts: list[str]) -> bool:
    """Many different phrases, whose words come again in other ones."""
    phrases = [text for text in texts if " " in text or UNSPACED.search(text)]
    if len(texts) < 20 or len(phrases) < 0.3 * len(texts):
        return False
    found = [word for text in texts for word in words(text)]
    is_wordy = len(texts) >= 50 and len(found) >= 3 * len(texts)
    return (
        hints.suggests(name, hints.TEXT)
        or is_wordy
        or (len(texts) >= 50 and len(set(found)) < len(found) / 2)
    )
