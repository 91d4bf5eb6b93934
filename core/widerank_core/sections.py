"""What every part of a spec is built from, a feature's own keys included."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from widerank_core.errors import shown, suggestion

Side = Literal["context", "item"]
SIDES: tuple[Side, Side] = ("context", "item")


class SpecProblem(ValueError):
    """A broken rule, with the keys that lead to it from the section that found it."""

    def __init__(self, reason: str, *keys: str | int, unknown: object = None) -> None:
        super().__init__(reason)
        self.keys = keys
        self.unknown = unknown  # The unknown key or kind, if that is the problem.


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple | dict) else [value]


def as_seconds(value: object) -> object:
    """From a duration such as 90s, 30m, 2h or 1d. A bare number is in seconds."""
    if not isinstance(value, str):
        return value
    if not (duration := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd]?)", value.strip().lower())):
        raise SpecProblem(f"{shown(value)} is not a duration such as 90s, 30m, 2h or 1d")
    return float(duration[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(duration[2], 1)


Seconds = Annotated[float, BeforeValidator(as_seconds), Field(ge=0)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list)]
Buckets = Annotated[int, Field(ge=1, le=2**30)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    # The key that a bare value stands for, as in `age: number`.
    shorthand: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {cls.shorthand: data} if cls.shorthand and not isinstance(data, cls) else data
        for key in data:
            if key not in cls.model_fields:
                hint = (
                    suggestion(str(key), cls.model_fields) or f" Known keys: {', '.join(cls.model_fields)}."
                )
                raise SpecProblem(f"unknown key.{hint}", key, unknown=key)
        return {key: value for key, value in data.items() if value is not None}
