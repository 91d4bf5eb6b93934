"""The feature kinds. Each has a module that holds all that is particular to it, and an entry in `KINDS`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from widerank_core.errors import shown, suggestion
from widerank_core.features.feature import Feature
from widerank_core.features.field import Field
from widerank_core.features.kinds.boolean import Boolean
from widerank_core.features.kinds.categories import Categories
from widerank_core.features.kinds.category import Category
from widerank_core.features.kinds.counter import Counter
from widerank_core.features.kinds.history import History
from widerank_core.features.kinds.number import Number
from widerank_core.features.kinds.text import Text
from widerank_core.features.kinds.time import Time
from widerank_core.features.kinds.vector import Vector
from widerank_core.features.kinds.weighted import WeightedCategories
from widerank_core.sections import SpecProblem

KINDS: dict[str, type[Feature]] = {
    kind.model_fields["type"].default: kind
    for kind in (Category, Categories, Number, Boolean, Time, Text, Vector, History, Counter)
}
_FIELD_TYPES = {
    field.model_fields["kind"].default: field for kind in KINDS.values() for field in kind.field_types
}
FEATURE_KEYS = set(WeightedCategories.model_fields).union(*(kind.model_fields for kind in KINDS.values()))


def as_feature(data: Any) -> Feature:
    """From the keys in a spec, where `age: number` is short for `age: {type: number}`."""
    if isinstance(data, Feature):
        return data
    keys = data if isinstance(data, dict) else {"type": data}
    if (name := keys.get("type")) is None:
        raise SpecProblem("this key is required", "type")
    if not (kind := KINDS.get(str(name))):
        reason = f"should be one of {', '.join(KINDS)}; got {shown(name)}.{suggestion(str(name), KINDS)}"
        raise SpecProblem(reason, "type", unknown=name)
    keys = {key: value for key, value in keys.items() if value is not None or key not in FEATURE_KEYS}
    if kind is Categories and "weight_separator" in keys:
        kind = WeightedCategories
    if foreign := (keys.keys() & FEATURE_KEYS) - kind.model_fields.keys():
        raise SpecProblem(f"does not apply to a feature of type {name}", min(foreign), unknown=min(foreign))
    return kind.model_validate(keys)


def _as_field(data: Any) -> Any:
    if isinstance(data, Field):
        return data
    if data["kind"] not in _FIELD_TYPES:
        raise SpecProblem("unknown kind of field", unknown=data["kind"])
    return _FIELD_TYPES[data["kind"]].model_validate(data)


AnyFeature = Annotated[SerializeAsAny[Feature], BeforeValidator(as_feature)]
AnyField = Annotated[SerializeAsAny[Field], BeforeValidator(_as_field)]
