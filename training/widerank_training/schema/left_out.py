"""Why a column is no feature. Each reason completes "it ..."."""

from typing import Any

import numpy as np

from widerank_core.column import Array, Column
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.number import Number
from widerank_core.io.cells import python_values
from widerank_core.limits import MAX_TEXT_CHARACTERS
from widerank_training.dataset.checks.columns import check_feature, funnel_step
from widerank_training.schema import hints
from widerank_training.schema.lists import holds_weights
from widerank_training.schema.roles import Keys
from widerank_training.schema.sample import Sample

_FEWEST_ROWS = 20


def why_unusable(name: str, values: list[Any]) -> str | None:
    if name.startswith("#"):
        return "has a name that starts with #, which a feature's cannot"
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    if any(isinstance(item, dict | list) for item in items) and not holds_weights(values):
        return "holds lists of objects or of lists, or objects of many keys"
    texts = {"" if value is None else str(value).strip() for value in values}
    if len(texts) == 1:
        return f"{'has the same value' if any(texts) else 'is empty'} in all {len(values):,} sampled rows"
    is_unique = len(texts) >= max(_FEWEST_ROWS, 0.95 * len(values))
    if (
        is_unique
        and hints.names_an_id(name)
        and hints.words_of(name)[-1] != "ids"
        and not _names_a_user_or_item(name)
    ):
        return f"has {len(texts):,} distinct values in {len(values):,} rows, like a row id"
    if hints.names_a_model_output(name):
        return "seems to come from the system that showed the item, and no request will know it"
    longest = max((value for value in values if isinstance(value, str)), key=len, default="")
    if (
        len(longest) > MAX_TEXT_CHARACTERS
        and " " in longest
        and sum(map(str.isalpha, longest)) > len(longest) / 2
    ):
        return f"holds texts past the limit of {MAX_TEXT_CHARACTERS:,} characters"
    return None


def why_useless(
    name: str, feature: Feature, column: Column, clicks: Array, sample: Sample, keys: Keys
) -> str | None:
    if isinstance(feature, Number) and _numbers_the_rows(column.values, sample):
        return "numbers the rows"
    spellings = feature.spellings(python_values(sample.cells[name][:2000]))
    finding = check_feature(feature, column, clicks, np.arange(len(clicks)) % 2, spellings)
    if finding and (
        finding.kind == "leak" or (finding.kind == "distinct" and not _names_a_user_or_item(name))
    ):
        return finding.text
    if step := funnel_step(feature, column, clicks):
        return step.text
    # Not every outcome needs a click, so the values cannot always tell.
    if hints.names_an_outcome(name) and not keys.deciding(column):
        return "is named like something that happens after the item is shown"
    return None


def _names_a_user_or_item(name: str) -> bool:
    """In a small sample of a large log, nearly all of their ids are distinct too."""
    return hints.names_the_id_of(name, hints.USER | hints.ITEM)


def _numbers_the_rows(values: Array, sample: Sample) -> bool:
    if not len(np.unique(values)) == len(values) >= _FEWEST_ROWS or (values % 1).any():
        return False
    steps = np.diff(values[np.lexsort((sample.rows, sample.file_numbers))])
    return bool((steps > 0).mean() > 0.99 or (steps < 0).mean() > 0.99 or np.ptp(values) < len(values))
