"""The spec: what a log holds and which model to train on it. docs/spec.md describes every key."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from widerank_core.errors import shown, suggestion
from widerank_core.features.feature import Feature
from widerank_core.features.kinds import AnyFeature, as_feature
from widerank_core.features.kinds.category import Category, CategoryList, UserId
from widerank_core.features.kinds.counter import Counter
from widerank_core.features.kinds.history import History
from widerank_core.features.kinds.time import TimeColumn
from widerank_core.sections import SIDES, Buckets, Name, Names, Seconds, Section, Side, SpecProblem

VIEW, CLICK = "view", "click"  # The events that need no declaring.
_MOST_STATISTICS = 256
NAMES_A_VIEW = re.compile("view|impression|shown|display|expos|seen", re.IGNORECASE)
_LATER_STEP = re.compile(
    r"purchas|bought|(?<![a-z])buy|(?<![bc])order|cart|checkout|conver(?:t|sion)|book(?:ed|ing)|(?<![a-z])paid",
    re.IGNORECASE,
)


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise SpecProblem(f"{shown(name)} is no known encoding; try utf-8, utf-16 or cp1252") from None


Rate = Annotated[float, Field(gt=0)]
Layers = Annotated[tuple[Annotated[int, Field(ge=1, le=16384)], ...], Field(min_length=1)]
Penalty = Annotated[float, Field(ge=0)]


Format = Literal["csv", "tsv", "jsonl", "parquet"]
Character = Annotated[str, Field(pattern=r"^[!-~]$")]


class Data(Section):
    train: Names = ()
    validation: Names = ()
    users: Name | None = None
    items: Name | None = None
    format: Format | None = None
    columns: Names = ()
    delimiter: Annotated[str, Field(min_length=1, max_length=1, pattern=r"^[\x01\t -!#-~]$")] | None = None
    quote: Literal['"', "'", "none"] | None = None
    escape: Character | None = None
    encoding: Annotated[str, AfterValidator(_check_encoding)] = "utf-8"
    skip_rows: int = Field(0, ge=0)
    decimal: Literal[".", ","] = "."


class Label(Section):
    shorthand = "column"
    column: Name
    positive: CategoryList = ("1", "true", "yes")
    negative: CategoryList = ("0", "false", "no")
    out_of: Name | None = None  # With it, `column` counts the clicks among so many impressions.
    event: Name | None = None  # The feedback event that a positive row stands for.
    rows: Literal["impressions", "events"] | None = None  # Among events, a click follows its view's row.

    @property
    def is_named_like_a_later_step(self) -> bool:
        """Such as `purchase` or `is_bought`, which is hardly the click."""
        return bool(_LATER_STEP.search(self.column))

    @model_validator(mode="after")
    def _two_classes(self) -> Self:
        if len(self.model_fields_set & {"positive", "negative"}) == 1 or not (
            self.positive and self.negative
        ):
            raise SpecProblem("list both `positive` and `negative`, so that a stray label is noticed")
        if self.out_of and self.out_of == self.column:
            raise SpecProblem("must name another column, which counts the impressions", "out_of")
        if self.out_of and self.rows == "events":
            raise SpecProblem("a row is either one event or, with `out_of`, many impressions", "rows")
        if self.event == VIEW:
            raise SpecProblem("every row is a view; name what follows it, such as click", "event")
        if both := {text.casefold() for text in self.positive} & {text.casefold() for text in self.negative}:
            raise SpecProblem(f"{shown(min(both))} is both positive and negative")
        return self


class Cross(Section):
    shorthand = "features"
    features: Names
    hash_buckets: Buckets | None = None

    @model_validator(mode="after")
    def _several_features(self) -> Self:
        if len(self.features) < 2 or len(set(self.features)) < len(self.features):
            raise SpecProblem("a cross is a list of two or more different features, such as [age, genre]")
        return self


class Architecture(Section):
    kind: Literal["wide_and_deep", "wide", "deep"] = "wide_and_deep"
    embedding_dim: int = Field(16, ge=1, le=1024)
    hidden: Layers = (256, 128, 64)

    @property
    def has_wide(self) -> bool:
        return self.kind != "deep"

    @property
    def has_deep(self) -> bool:
        return self.kind != "wide"


class Ftrl(Section):
    learning_rate: Rate | None = None
    l1: Penalty | None = None
    l2: Penalty | None = None


class Adagrad(Section):
    learning_rate: Rate | None = None
    embedding_learning_rate: Rate | None = None


class Training(Section):
    """A hyperparameter left at None is chosen from the data."""

    seed: int = Field(0, ge=0, lt=2**31)
    recipe: Literal["adaptive", "paper"] = "adaptive"
    epochs: int = Field(30, ge=1)
    batch_size: int | None = Field(None, ge=1)
    min_count: int = Field(2, ge=1)
    max_vocabulary: int = Field(2_000_000, ge=1)
    negative_rate: float = Field(1.0, gt=0, le=1)
    embedding_l2: Penalty | None = None
    dropout: float | None = Field(None, ge=0, lt=1)
    ftrl: Ftrl = Ftrl()
    adagrad: Adagrad = Adagrad()
    refit: bool | None = None
    checkpoint_seconds: float = Field(60, ge=0)


class Live(Section):
    delay: Seconds = 60
    window: Seconds = 1800
    expiry: Annotated[Seconds, Field(gt=0)] = 365 * 86_400
    max_users: int = Field(5_000_000, ge=1)


def _as_distill(value: object) -> object:
    if isinstance(value, list | tuple):
        try:
            return TypeAdapter(Layers).validate_python(value)
        except ValidationError:
            pass
    elif (word := str(value).lower()) in ("auto", "true", "false"):
        return word != "false" and "auto"
    raise SpecProblem("should be auto, false, or the layers, such as [64, 32]")


class Export(Section):
    precision: Literal["float32", "int8"] = "float32"
    distill: Annotated[Literal["auto", False] | Layers | None, BeforeValidator(_as_distill)] = None


class Spec(Section):
    name: Name = "model"
    data: Data = Data()
    label: Label
    time: TimeColumn | None = None
    group: Name | None = None
    weight: Name | None = None
    position: Name | None = None
    request: Name | None = None
    item_id: Name | None = None
    user_id: Name | None = None
    anonymous: CategoryList = ()
    events: Names = ()
    live: Live = Live()
    context: dict[Name, AnyFeature] = {}
    item: dict[Name, AnyFeature] = {}
    crosses: tuple[Cross, ...] | None = None
    target_statistics: Annotated[tuple[Names, ...], Field(max_length=_MOST_STATISTICS)] | None = None
    model: Architecture = Architecture()
    training: Training = Training()
    export: Export = Export()

    @cached_property
    def features(self) -> dict[str, Feature]:
        return self.context | self.item

    @cached_property
    def clock_feature(self) -> str | None:
        """The `time` column, if it is a feature too. Where a request leaves it out, it is the present."""
        return self.time.feature_among(self.features) if self.time else None

    @cached_property
    def live_features(self) -> dict[str, History | Counter]:
        return {name: f for name, f in self.features.items() if isinstance(f, History | Counter)}

    @property
    def label_event(self) -> str:
        return self.label.event or (self.label.column if self.label.column in self.events else CLICK)

    @property
    def is_label_event_unclear(self) -> bool:
        """Whether it is `click` only by default, against what the label's name says."""
        return not self.label.event and self.label_event == CLICK and self.label.is_named_like_a_later_step

    @property
    def further_events(self) -> tuple[str, ...]:
        """What `/feedback` takes besides views and clicks."""
        return tuple(name for name in dict.fromkeys([*self.events, self.label_event]) if name != CLICK)

    @property
    def may_have_event_rows(self) -> bool:
        """Without `label.rows`, a negative label such as `view` suggests it."""
        can_match = self.item_id and (self.request or self.user_id)
        if self.label.rows:
            return self.label.rows == "events"
        return bool(can_match and any(map(NAMES_A_VIEW.search, self.label.negative)))

    def ids_in(self, column: str | None) -> Feature:
        """How a column of ids is read. In that of the users, `anonymous` ones are missing."""
        return self.context[column] if column and column == self.user_id else Category()

    def side_of(self, feature: str) -> Side:
        return "context" if feature in self.context else "item"

    def side_of_all(self, features: Sequence[str]) -> Side | Literal["pair"]:
        sides = set(map(self.side_of, features))
        return sides.pop() if len(sides) == 1 else "pair"

    @model_validator(mode="before")
    @classmethod
    def _hand_keys_to_features(cls, data: Any) -> Any:
        """`time` and `anonymous` say how some features are read, so that the spec says it only once."""
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # The fields' own checks place it.
            sides = {side: {n: as_feature(f) for n, f in (data.get(side) or {}).items()} for side in SIDES}
            if data.get("time") is not None:
                time = TimeColumn.model_validate(data["time"])
                time = time.completed_by((sides["context"] | sides["item"]).get(time.column))
                for features in sides.values():
                    features.update({name: time.completing(name, f) for name, f in features.items()})
                data = data | {"time": time}
            user = sides["context"].get(data.get("user_id"))
            if user and user.is_id and data.get("anonymous"):
                anonymous = TypeAdapter(CategoryList).validate_python(data["anonymous"])
                sides["context"][data["user_id"]] = UserId(**user.model_dump(), anonymous=anonymous)
            return data | sides
        return data

    @model_validator(mode="after")
    def _features_are_sound(self) -> Self:
        if not self.features:
            raise SpecProblem("list at least one feature under `context` or `item`")
        for name, feature in self.features.items():
            side = self.side_of(name)
            if name in self.context and name in self.item:
                raise SpecProblem("is a context feature too; a feature has one side", "item", name)
            if name in (self.label.column, self.label.out_of):
                raise SpecProblem("the label cannot be a feature", side, name)
            if name == self.position:
                raise SpecProblem("the position cannot be a feature: no request knows it", side, name)
            if name == self.request:
                raise SpecProblem("the request's id cannot be a feature: it never comes again", side, name)
            if name.startswith("#"):
                raise SpecProblem("a feature's name cannot start with #", side, name)
            if feature.inline and (side == "context" or name == self.item_id):
                raise SpecProblem("only item features other than the id can be inline", side, name, "inline")
        if self.item_id is not None:
            if self.item_id not in self.item:
                hint = suggestion(self.item_id, self.item)
                raise SpecProblem(f"{shown(self.item_id)} is not an item feature.{hint}", "item_id")
            if not self.item[self.item_id].is_id:
                raise SpecProblem("must name a feature of type category", "item_id")
        return self

    @model_validator(mode="after")
    def _tables_have_ids(self) -> Self:
        if self.user_id is not None and not (
            self.user_id in self.context and self.context[self.user_id].is_id
        ):
            hint = suggestion(self.user_id, self.context)
            raise SpecProblem(f"must name a context feature of type category.{hint}", "user_id")
        if self.label.rows == "events" and not (self.item_id and (self.request or self.user_id)):
            raise SpecProblem(
                "needs `item_id`, and `user_id` or `request`, to find a click's view", "label", "rows"
            )
        if self.anonymous and not self.user_id:
            raise SpecProblem("needs `user_id`, whose values it lists", "anonymous")
        for table, key in (("users", "user_id"), ("items", "item_id")):
            if getattr(self.data, table) and not getattr(self, key):
                raise SpecProblem(f"needs `{key}`, by which it is joined to the log", "data", table)
        return self

    @model_validator(mode="after")
    def _live_features_are_sound(self) -> Self:
        for name, feature in self.live_features.items():
            where = self.side_of(name), name
            if not self.time:
                raise SpecProblem(
                    f"a {feature.type} needs the spec's `time`, by which the log is replayed", *where
                )
            if feature.event not in (None, CLICK, *self.further_events):
                raise SpecProblem("must be click, or one of the spec's `events`", *where, "event")
            if isinstance(feature, History):
                self._check_history(name, feature)
            else:
                self._check_counter(name, feature)
        return self

    def _check_history(self, name: str, history: History) -> None:
        if name in self.item or not (self.user_id and (history.of or self.item_id)):
            raise SpecProblem(
                "a history is a context feature, and needs `user_id` and `item_id`", self.side_of(name), name
            )
        if history.of:
            self._check_source(history.of, self.item, "context", name, "of")

    def _check_counter(self, name: str, counter: Counter) -> None:
        side = self.side_of(name)
        for source in counter.by:
            if side == "context" and source in self.item:
                raise SpecProblem(
                    f"counts by the item's {shown(source)}, so it belongs under `item`", side, name
                )
            self._check_source(source, self.features, side, name, "by")
        if len(set(counter.by)) < len(counter.by) or sum(self.features[n].is_list for n in counter.by) > 1:
            raise SpecProblem("takes different features, of which at most one is a list", side, name, "by")

    def _check_source(self, source: str, among: dict[str, Feature], *keys: str) -> None:
        usable = [name for name, feature in among.items() if feature.is_categorical and not feature.is_live]
        if source not in usable:
            kind = "an item feature" if among is self.item else "a feature"
            reason = f"{shown(source)} is not {kind} of type category, categories or text."
            raise SpecProblem(reason + suggestion(source, usable), *keys)

    @model_validator(mode="after")
    def _events_are_new(self) -> Self:
        for index, name in enumerate(self.events):
            if name in (VIEW, CLICK, *self.events[:index]):
                raise SpecProblem(f"{shown(name)} is an event already", "events", index)
        return self

    @model_validator(mode="after")
    def _combinations_are_sound(self) -> Self:
        self._check_combinations("crosses", "cross", [cross.features for cross in self.crosses or ()])
        self._check_combinations("target_statistics", "statistic", self.target_statistics or ())
        for index, names in enumerate(self.target_statistics or ()):
            if not names or len(set(names)) < len(names):
                raise SpecProblem(
                    "should be a feature, or a list of different ones", "target_statistics", index
                )
            if lists := [name for name in names if self.features[name].is_list]:
                reason = f"{shown(lists[0])} holds several values, and a statistic counts one per row"
                raise SpecProblem(reason, "target_statistics", index)
        return self

    def _check_combinations(self, key: str, noun: str, combinations: Sequence[tuple[str, ...]]) -> None:
        seen = set()
        for index, names in enumerate(combinations):
            for name in names:
                if name not in self.features:
                    raise SpecProblem(
                        f"{shown(name)} is not a feature.{suggestion(name, self.features)}", key, index
                    )
                if not (feature := self.features[name]).joins_crosses:
                    raise SpecProblem(f"{shown(name)} is a {feature.type}, which joins no {noun}", key, index)
            if frozenset(names) in seen:
                raise SpecProblem(f"this {noun} is listed twice", key, index)
            seen.add(frozenset(names))
