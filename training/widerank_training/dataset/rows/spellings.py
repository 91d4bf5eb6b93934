"""The text behind category keys, for examples, messages and the report. Models hold only the hashes."""

import numpy as np

from widerank_core.features.feature import Feature
from widerank_core.features.field import Spellings
from widerank_core.io.rows import ParsedBatch

SpellingsByFeature = dict[str, Spellings]

_FIRST_ROWS = 10_000
_LATER_ROWS = 1_000
_MOST_SPELLINGS = 30_000


def note_spellings(spellings: SpellingsByFeature, batch: ParsedBatch, features: dict[str, Feature]) -> None:
    """From an even spread of a batch's rows, of those that hold a value that is new."""
    for name, feature in features.items():
        known = spellings.setdefault(name, {})
        if feature.is_categorical and not feature.is_live and len(known) < _MOST_SPELLINGS:
            column = batch.table[name]
            rows = np.arange(
                0, len(column), len(column.values) // (_LATER_ROWS if known else _FIRST_ROWS) + 1
            )
            spread = column.take(rows)
            keys, firsts = np.unique(spread.values, return_index=True)
            owners = spread.owners[firsts[[key not in known for key in keys.tolist()]]]
            known.update(feature.spellings(batch.raw(name, rows[np.unique(owners)])))
