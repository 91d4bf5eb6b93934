"""The columns of a training file that is made from logs, and how raw values are stored in them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np
import pyarrow as pa

from widerank_core.errors import BadValue, WiderankError
from widerank_core.events.records import Candidate, Impression
from widerank_core.features.feature import Feature, sound_values
from widerank_core.features.kinds.category import Category
from widerank_core.features.kinds.number import number
from widerank_core.io.names import folded
from widerank_core.io.output import as_text
from widerank_core.live.definitions import definitions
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
MOST_EXTRA_COLUMNS, LONGEST_NAME = 500, 200
_MOST_TIMES_THE_MEDIAN, _HEAVIEST = 10_000, 1e12  # Bounds on a row weight.
_INLINE = msgspec.json.Decoder(list[dict[str, msgspec.Raw] | None])


class LoggedNames:
    """The names under which requests sent values, in the order of their first use."""

    def __init__(self) -> None:
        self.features: dict[str, None] = {}  # Also those that only another version declares.
        self.extras: dict[str, None] = {}
        self.has_unusable_extras = False

    def note(self, impression: Impression) -> None:
        objects = [candidate for candidate in impression.candidates if type(candidate) is Candidate]
        if not self.features.keys() >= impression.context.keys():
            self.features.update(dict.fromkeys(impression.context))
        if not (objects or impression.extra):
            return
        with suppress(msgspec.DecodeError):  # The join counts such a line.
            inline = _INLINE.decode(b"[%b]" % b",".join([candidate.features for candidate in objects]))
            self.features.update(dict.fromkeys(chain.from_iterable(filter(None, inline))))
        for name in chain(impression.extra or (), *(candidate.extra or () for candidate in objects)):
            if name not in self.extras:
                if len(self.extras) < MOST_EXTRA_COLUMNS and len(name) <= LONGEST_NAME and name.isprintable():
                    self.extras[name] = None
                else:
                    self.has_unusable_extras = True


class LabelColumn(NamedTuple):
    event: str
    negative: str
    positive: str


class Columns:
    """Every column that one of the specs reads, then the log's own, then whatever else was logged."""

    def __init__(
        self,
        specs: Sequence[Spec],
        others: Iterable[str],
        extra_names: Iterable[str],
        event: str | None,
        has_several_stores: bool,
    ) -> None:
        """The newest spec comes last, and wins where two disagree about a name. `event` is the label's."""
        self.event = event
        self.clocks = {spec.clock_feature for spec in specs}
        self.types: dict[str, pa.DataType] = {}
        self._folded: set[str] = set()
        self.features: dict[str, Feature] = {}
        self.labels: dict[str, LabelColumn] = {}
        self.own: dict[str, str] = {}  # By column: which of the log's own values it holds.
        self.weights: set[str] = set()
        if specs and specs[-1].is_label_event_unclear and not event:
            raise WiderankError(
                f"the spec does not say which event its label {specs[-1].label.column} is, and clicks "
                "would be written in its place. Set label.event in the spec, or pass --event NAME"
            )
        for spec in reversed(specs):
            self._add_spec(spec)
        own_types = _OWN_TYPES | ({"event_value": pa.float64()} if event else {})
        own_types |= {"store": pa.string()} if has_several_stores else {}
        for name, kind in own_types.items():
            is_held = name in self.own.values() and (name != "served_at" or specs[-1].time)
            if not is_held and self._add(self._free(name, "served_"), kind):
                self.own[next(reversed(self.types))] = name
        for name in dict.fromkeys(others):
            self._add(name, pa.string())
        self.extras: dict[str, str] = {}  # By an extra value's name: its column.
        taken = {*self.own, *self.labels}.union(*(spec.features for spec in specs))
        for name in extra_names:
            fits = name in self.types and name not in taken
            self.extras[name] = name if fits else self._free(name, "extra_")
            self._add(self.extras[name], pa.string())

    def _add_spec(self, spec: Spec) -> None:
        if (self.event or not spec.is_label_event_unclear) and self._add(spec.label.column, pa.string()):
            label = spec.label
            self.labels[label.column] = LabelColumn(
                self.event or spec.label_event, label.negative[0], label.positive[0]
            )
        for event in sorted({definition.event for definition in definitions(spec)} - {spec.label_event}):
            if self._add(event, pa.string()):
                self.labels[event] = LabelColumn(event, "0", "1")
        if spec.label.out_of and self._add(spec.label.out_of, pa.int64()):
            self.own[spec.label.out_of] = "impressions"
        for name, feature in spec.features.items():
            if self._add(name, arrow_type(feature), exact=True):
                self.features[name] = feature
            elif name in self.features and self.types[name] != arrow_type(feature):
                self.types[name] = pa.string()  # Text suits either type.
        for source, column in (
            ("served_at", spec.time.column if spec.time else None),
            ("position", spec.position),
            ("request_id", spec.request),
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
        taken = name in self.types if exact else folded(name) in self._folded
        if name and not taken:
            self.types[name] = kind
            self._folded.add(folded(name))
        return bool(name) and not taken

    def _free(self, name: str, prefix: str) -> str:
        while not name or folded(name) in self._folded:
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
    say(f"Warning: values that the serving version ignored are stored as missing, such as: {example}")
    return stored(sound_values(feature, values), kind, feature)


def as_weights(values: Sequence[Any]) -> pa.Array:
    """Nothing checked these when they were served, and one broken weight must not stop every later run."""
    weights = np.full(len(values), np.nan)
    for place, value in enumerate(values):
        with suppress(BadValue):
            weights[place] = number(value)
    usual = np.median([1, *np.nan_to_num(weights[weights != 0], nan=1).clip(0, _HEAVIEST)])
    is_sound = (weights >= 0) & (weights <= min(_MOST_TIMES_THE_MEDIAN * max(usual, 1), _HEAVIEST))
    if broken := sum(value is not None for value in values) - int(is_sound.sum()):
        say(f"Warning: {broken:,} row weights are negative, extreme or no numbers, and are stored as 1")
    return pa.array(np.where(is_sound, weights, 1.0))
