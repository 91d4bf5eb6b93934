"""Target statistics: how often a value, or a combination of values, was seen and clicked in training.

Each gives both parts of the model four numbers: the log odds of a click, smoothed at two strengths; the log
of the count; and whether the value is new. Training's `ordered_statistics` keeps a row from seeing its own
label in them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.features.layout import STATISTIC_INPUTS, Statistic
from widerank_core.features.vocabulary import KeyIndex
from widerank_core.files import map_array, save_array
from widerank_core.hashing import GOLDEN
from widerank_core.logits import log_odds

NUMBER_SHIFT = np.uint64(56)  # A key's top byte is its statistic's number, so one table serves all.
NEW_VALUE = np.array([0, 0, 0, 1], np.float32)  # The inputs of a value that was never counted.
_NUMBER_BITS = np.uint64(8)
_PRIOR_ROWS = (2, 20)
_WIDEST_LOG_ODDS, _LARGEST_LOG_COUNT = 4, 10  # They fill an input's range, which is from -1 to 1.
_MOST_PREPARED_KEYS = 2**20
_FILES = ("statistics/keys.npy", "statistics/counts.npy")


@dataclass(frozen=True)
class CountTable:
    keys: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # Sorted.
    # [keys + 1, 2]: rows and clicks. The last row, of zeros, is for any other key.
    counts: Array = field(default_factory=lambda: np.zeros((1, 2), np.float32))
    _inputs: dict[float, Array] = field(default_factory=dict, init=False)  # Of every key, by click rate.

    @classmethod
    def load(cls, folder: Path) -> "CountTable":
        return cls(*(map_array(folder / name) for name in _FILES)) if (folder / _FILES[0]).exists() else cls()

    def save(self, folder: Path) -> None:
        for name, array in zip(_FILES, (self.keys, self.counts), strict=True):
            save_array(folder / name, array)

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    def lookup(self, keys: Array) -> Array:
        """The shape of `keys`, and then [rows, clicks]."""
        return self.counts.take(self.places(keys), axis=0)

    def places(self, keys: Array) -> Array:
        return self._index.find(keys.ravel()).reshape(keys.shape)

    def inputs(self, keys: Array, click_rate: float) -> Array:
        """From [n, statistics] to [n, 4 * statistics]. A small table's are worked out once."""
        if len(self.keys) > _MOST_PREPARED_KEYS:
            return served_inputs(self.lookup(keys), click_rate)
        if click_rate not in self._inputs:
            self._inputs[click_rate] = served_inputs(self.counts[:, None], click_rate)
        found = self._inputs[click_rate].take(self.places(keys), axis=0)
        return found.reshape(len(keys), keys.shape[1] * STATISTIC_INPUTS)


def _joined(features: Sequence[str], cross_keys: Table) -> Array:
    """A feature with one row is shared by all rows."""
    return reduce(np.bitwise_xor, [cross_keys[name].values for name in features])


def _in_56_bits(keys: Array) -> Array:
    shortened: Array = keys * GOLDEN >> _NUMBER_BITS
    return shortened


def combination_keys(features: Sequence[str], cross_keys: Table) -> Array:
    return _in_56_bits(_joined(features, cross_keys))


def statistic_keys(statistics: Sequence[Statistic], cross_keys: Table) -> Array:
    """[n, statistics]"""
    numbers = np.array([statistic.number << int(NUMBER_SHIFT) for statistic in statistics], np.uint64)
    keys: Array = _in_56_bits(np.array([_joined(s.features, cross_keys) for s in statistics])).T | numbers
    return keys


def served_inputs(counts: Array, click_rate: float) -> Array:
    """From [n, statistics, 2], for rows that see all of the counted ones."""
    return statistic_inputs(counts[..., 0], counts[..., 1], counts[..., 0], click_rate)


def statistic_inputs(rows: Array, clicks: Array, count: Array, click_rate: float) -> Array:
    """From arrays of [n, statistics] to [n, 4 * statistics]."""
    shape = len(rows), rows.shape[1] * STATISTIC_INPUTS
    rows = rows.ravel()
    clicks = clicks.ravel()
    count = count.ravel()
    inputs = np.empty((STATISTIC_INPUTS, len(rows)), np.float32)
    misses = rows - clicks
    base = log_odds(click_rate)
    for place, prior in enumerate(_PRIOR_ROWS):
        odds = (clicks + prior * click_rate) / (misses + prior * (1 - click_rate))
        inputs[place] = (np.log(odds) - base) / _WIDEST_LOG_ODDS
    inputs[2] = np.log1p(count) / _LARGEST_LOG_COUNT
    inputs[3] = np.maximum(1 - count, 0)
    return np.ascontiguousarray(np.minimum(np.maximum(inputs, -1), 1).T).reshape(shape)
