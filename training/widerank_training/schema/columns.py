"""From a sample's columns to a draft: each one's type, and its role or its side."""

from collections.abc import Container

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.errors import BadValue, WiderankError, shown
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.category import Category, UserId
from widerank_core.features.kinds.time import Time
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.names import folded
from widerank_core.spec.schema import Spec
from widerank_training.dataset.checks.dependence import Key
from widerank_training.dataset.rows.users import Users
from widerank_training.schema import hints, ids, roles
from widerank_training.schema.label import draft_label, event_of
from widerank_training.schema.left_out import why_unusable, why_useless
from widerank_training.schema.lists import holds_weights
from widerank_training.schema.sample import Sample
from widerank_training.schema.text import Draft
from widerank_training.schema.types import kind_of

_FEW_VALUES = 32  # With fewer, each value has many ids, and all rows can tell.


class Drafter:
    """`given` holds what the user has set, which is kept. Live features make a time `is_time_needed`."""

    def __init__(self, sample: Sample, given: Spec, is_time_needed: bool) -> None:
        self._sample = sample
        self._given = given
        self._stated = {folded(name): feature for name, feature in given.features.items()}
        self._features: dict[str, Feature] = {}
        self.columns: Table = {}
        self.label = draft_label(sample, sample.name_of(given.label.column), given.label)
        self.draft = Draft(left_out=dict.fromkeys(sample.not_everywhere, "is not in every file"))
        self.draft.guesses += filter(None, [self.label.guess])

        self._read_columns()
        self._set_label()
        request, user, item = self._find_ids()
        keys = roles.Keys(*(self._key(name) for name in (request, user, item)))
        self._read_again_by_id(keys, [user, item])
        self._place_features(keys, user, item)
        self._set_time(keys, is_time_needed)
        self._set_ids(request, user, item)

    def _read_columns(self) -> None:
        given = self._given
        label = self.label.label
        roles_given = (label.column, label.out_of, given.weight, given.position, given.request)
        reserved = {folded(name) for name in roles_given if name}
        wrappers = _objects_of_features(self._sample, self._stated)
        for name in self._sample.cells:
            if folded(name) in reserved or name in wrappers:
                continue
            try:
                values = python_values(self._sample.cells[name])
                if folded(name) not in self._stated and (why := why_unusable(name, values)):
                    self.draft.left_out[name] = why
                else:
                    self._read(
                        name, self._stated.get(folded(name)) or self._kind(name, np.arange(len(values)))
                    )
            except BadValue as error:
                raise WiderankError(f"{self._sample.locate(error.index)}, column {name}: {error}") from None

    def _kind(self, name: str, telling_rows: Array) -> Feature:
        values = python_values(self._sample.cells[name])
        declared = self._sample.declared_type(name)
        return kind_of(name, values, self.label.clicks, self._given.data.decimal, declared, telling_rows)

    def _read(self, name: str, feature: Feature) -> None:
        column = feature.parse_cells(ArrowCells(self._sample.cells[name], self._given.data.decimal))
        self.columns[name] = column
        self._features[name] = feature if feature.is_settled else feature.settled_by(column)

    def _guessed(self) -> list[str]:
        return [name for name in self._features if folded(name) not in self._stated]

    def _set_label(self) -> None:
        label = self.label.label
        keys = label.model_dump(mode="json", exclude_none=True, exclude_unset=True)
        event = event_of(label, self.columns, self._features, self.label.clicks)
        self.draft.settings["label"] = keys | {"event": event}

    def _find_ids(self) -> tuple[str | None, str | None, str | None]:
        """The columns of the request, the user and the item. It also settles the position and the weight."""
        sample = self._sample
        given = self._given
        features = self._features
        columns = self.columns
        user = given.user_id if given.user_id in features else ids.named_id(hints.USER, features, columns)
        item = given.item_id if given.item_id in features else ids.named_id(hints.ITEM, features, columns)
        if user:
            self._read_user(user)
        guessed = {name: features[name] for name in self._guessed() if name != item}
        times = {name: feature for name, feature in features.items() if isinstance(feature, Time)}
        request = (
            sample.name_of(given.request)
            if given.request
            else ids.request_id(sample, guessed | times, columns, user)
        )
        if request and folded(request) in self._stated:
            request = None
        features.pop(str(request), None)
        self.draft.left_out.pop(str(request), None)
        keys = roles.Keys(*(self._key(name) for name in (request, user, item)))
        others = [name for name in self._guessed() if name not in (user, item)]
        for name, role in roles.companions(others, keys, sample, self.label.clicks).items():
            if not getattr(given, role) and role not in self.draft.settings:
                self.draft.settings[role] = name
                del features[name]
        if not item and keys.request:
            item = ids.item_id_by_request(sample, features, columns, keys.request)
        if item and not features[item].is_id:
            self._read(item, Category())
        return request, user, item

    def _read_user(self, user: str) -> None:
        if not self._features[user].is_id:
            self._read(user, Category())
        anonymous = self._given.anonymous
        if "anonymous" not in self._given.model_fields_set:
            spellings = Category().spellings(python_values(self._sample.cells[user]))
            found = Users.of(self.columns[user].values, self.label.clicks).stand_ins(spellings)
            anonymous = tuple(found)
            self.draft.guesses += [
                f"took the {user} {shown(text)}, in {share:.1%} of the rows, to mean no user"
                for text, share in found.items()
            ]
        if anonymous:
            self.draft.settings["anonymous"] = list(anonymous)
            self._read(user, UserId(**self._features[user].model_dump(), anonymous=anonymous))

    def _key(self, name: str | None) -> Key | None:
        if not name:
            return None
        column = self.columns[name] if name in self._features else self._sample.ids(name)
        return None if column is None else Key(column)

    def _read_again_by_id(self, keys: roles.Keys, id_names: Container[str | None]) -> None:
        """An item's budget recurs with the item, and would look like a code. So each item tells only once."""
        for name in self._guessed():
            is_open = name not in id_names and self._features[name].type in ("category", "number")
            is_open = is_open and len(np.unique(self.columns[name].values)) > _FEW_VALUES
            key = keys.deciding(self.columns[name]) if is_open else None
            if key:
                self._read(name, self._kind(name, key.distinct_rows))

    def _place_features(self, keys: roles.Keys, user: str | None, item: str | None) -> None:
        stated_sides = {folded(name): self._given.side_of(name) for name in self._given.features}
        for name, feature in self._features.items():
            column = self.columns[name]
            if folded(name) in stated_sides:
                getattr(self.draft, stated_sides[folded(name)])[name] = feature
            elif name in (user, item):
                getattr(self.draft, "item" if name == item else "context")[name] = feature
            else:
                side, inline = roles.side_of(name, feature, column, keys)
                getattr(self.draft, side)[name] = feature.model_copy(update={"inline": inline})
                if why := why_useless(name, feature, column, self.label.clicks, self._sample, keys):
                    self.draft.left_out[name] = why

    def _set_time(self, keys: roles.Keys, is_needed: bool) -> None:
        context = self.draft.features("context")
        times = {name: self.columns[name] for name, feature in context.items() if isinstance(feature, Time)}
        time = self._given.time.column if self._given.time else roles.time_of_rows(times, keys, is_needed)
        if time:
            self.draft.settings["time"] = time
        elif times:
            self.draft.guesses.append(
                f"no time seems to order the log, so rows are held out at random. If {next(iter(times))} "
                f"does, pass --set time={next(iter(times))}"
            )

    def _set_ids(self, request: str | None, user: str | None, item: str | None) -> None:
        draft = self.draft
        is_user = user in draft.context and user != item
        chosen = {
            "request": request,
            "group": user,
            "user_id": user if is_user else None,
            "item_id": item if item in draft.item else None,
        }
        draft.settings |= {key: name for key, name in chosen.items() if name}
        anonymous = draft.settings.pop("anonymous", None)
        if user and is_user:
            draft.settings |= {"anonymous": anonymous} if anonymous else {}
            draft.guesses += filter(
                None, [ids.advice_on_user(user, draft.context, self._features, self.columns)]
            )


def _objects_of_features(sample: Sample, stated: Container[str]) -> set[str]:
    """The columns that other ones replace: an object whose fields are features, or the fields of a map."""
    replaced = set()
    for parent in {name.rpartition(".")[0] for name in sample.files[0].nested} & sample.cells.keys():
        fields = {name for name in sample.files[0].nested if name.startswith(f"{parent}.")}
        is_map = folded(parent) in stated or holds_weights(python_values(sample.cells[parent][:2000]))
        replaced |= fields if is_map else {parent}
    return {name for name in replaced if folded(name) not in stated}
