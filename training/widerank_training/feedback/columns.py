"""The columns of a training file that is made from logs, and how raw values are stored in them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice
from typing import Any, get_args

import msgspec
import numpy as np
import pyarrow as pa

from widerank_core.errors import BadValue
from widerank_core.events.records import Candidate, Impression
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.category import Category
from widerank_core.features.kinds.number import number
from widerank_core.io.names import folded
from widerank_core.io.output import as_text
from widerank_core.progress import say
from widerank_core.spec.schema import Spec

TIMESTAMP = pa.timestamp("us", "UTC")
_PLAIN_TYPES = {str: pa.string(), float: pa.float64(), bool: pa.bool_(), datetime: TIMESTAMP}
_OWN_TYPES = {
    "request_id": pa.string(),
    "served_at": TIMESTAMP,
    "model_version": pa.int64(),
    "candidate_id": pa.string(),
    "position": pa.int64(),
    "logged_score": pa.float64(),
    "shuffled": pa.bool_(),
}
MOST_EXTRA_COLUMNS = 500
_INLINE = msgspec.json.Decoder(list[dict[str, msgspec.Raw] | None])


class LoggedNames:
    """The names under which requests sent values, in the order of their first use."""

    def __init__(self) -> None:
        self.features: dict[str, None] = {}  # Also those that only another version declares.
        self.extras: dict[str, None] = {}

    def note(self, impression: Impression) -> None:
        objects = [candidate for candidate in impression.candidates if isinstance(candidate, Candidate)]
        inline = _INLINE.decode(b"[%b]" % b",".join(candidate.features for candidate in objects))
        for names, mappings in (
            (self.features, [impression.context, *inline]),
            (self.extras, [impression.extra, *(candidate.extra for candidate in objects)]),
        ):
            names.update(dict.fromkeys(chain.from_iterable(filter(None, mappings))))


class Columns:
    """Every column that one of the specs reads, then the log's own, then whatever else was logged."""

    def __init__(self, specs: Sequence[Spec], others: Iterable[str], extra_names: Iterable[str]) -> None:
        """The newest spec comes last, and wins where two disagree about a name."""
        self.types: dict[str, pa.DataType] = {}
        self.features: dict[str, Feature] = {}
        self.labels: dict[str, tuple[str, str]] = {}  # By column: its negative and its positive value.
        self.own: dict[str, str] = {}  # By column: which of the log's own values it holds.
        self.weights: set[str] = set()
        for spec in reversed(specs):
            self._add_spec(spec)
        for name, kind in _OWN_TYPES.items():
            if name not in self.own.values() and self._add(self._free(name, "served_"), kind):
                self.own[next(reversed(self.types))] = name
        for name in dict.fromkeys(others):
            self._add(name, pa.string())
        self.extras: dict[str, str] = {}  # By an extra value's name: its column.
        taken = {*self.own, *self.labels}.union(*(spec.features for spec in specs))
        for name in islice(extra_names, MOST_EXTRA_COLUMNS):
            fits = name in self.types and name not in taken
            self.extras[name] = name if fits else self._free(name, "extra_")
            self._add(self.extras[name], pa.string())

    def _add_spec(self, spec: Spec) -> None:
        if self._add(spec.label.column, pa.string()):
            self.labels[spec.label.column] = (spec.label.negative[0], spec.label.positive[0])
        for name, feature in spec.features.items():
            if self._add(name, arrow_type(feature), exact=True):
                self.features[name] = feature
            elif name in self.features and self.types[name] != arrow_type(feature):
                self.types[name] = pa.string()  # Text suits either type.
        for source, column in (
            ("served_at", spec.time.column if spec.time else None),
            ("position", spec.position),
        ):
            if column and self._add(column, _OWN_TYPES[source]):
                self.own[column] = source
        if spec.weight and self._add(spec.weight, pa.float64()):
            self.weights.add(spec.weight)
        if spec.group and self._add(spec.group, pa.string()):
            if folded(spec.group) == folded("request_id"):
                self.own[spec.group] = "request_id"
            else:
                self.features[spec.group] = Category()

    def _add(self, name: str, kind: pa.DataType, exact: bool = False) -> bool:
        taken = name in self.types if exact else self._is_taken(name)
        if name and not taken:
            self.types[name] = kind
        return bool(name) and not taken

    def _is_taken(self, name: str) -> bool:
        return folded(name) in map(folded, self.types)

    def _free(self, name: str, prefix: str) -> str:
        while not name or self._is_taken(name):
            name = prefix + name
        return name


def arrow_type(feature: Feature) -> pa.DataType:
    items = get_args(feature.python_type)
    return pa.list_(_PLAIN_TYPES[items[0]]) if items else _PLAIN_TYPES[feature.python_type]


def stored(values: Sequence[Any], kind: pa.DataType, feature: Feature | None) -> pa.Array:
    """Values as the value rules spell them, so that they score as they did when they were served.

    A version checks only its own features, so a value that is meant for another one can be broken.
    """
    if not feature or kind != arrow_type(feature):
        return pa.array(map(as_text, values), kind, size=len(values))
    try:
        return pa.array(feature.canonical(values), kind, from_pandas=True)
    except BadValue as error:
        example = error
    sound: list[Any] = [None] * len(values)
    for place, value in enumerate(values):
        with suppress(BadValue):
            feature.canonical([value])
            sound[place] = value
    say(f"Warning: values that the serving version ignored are stored as missing, such as: {example}")
    return stored(sound, kind, feature)


def as_weights(values: Sequence[Any]) -> pa.Array:
    """Nothing checked these when they were served, and one broken weight must not stop every later run."""
    weights = np.full(len(values), np.nan)
    for place, value in enumerate(values):
        with suppress(BadValue):
            weights[place] = number(value)
    if broken := sum(value is not None for value in values) - int((weights >= 0).sum()):
        say(f"Warning: {broken:,} row weights are not numbers from 0 up, and are stored as 1")
    return pa.array(np.where(weights >= 0, weights, 1.0))
