"""JSON records, each with a format number that says which releases can read it."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from widerank_core.errors import DamagedStore, shown
from widerank_core.files import replacing
from widerank_core.sections import SpecProblem


class Record(BaseModel):
    """Saved as JSON. One that has a file of its own has a `format` field, whose default is the newest."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def migrate(cls, content: dict[str, Any]) -> None:
        """Rewrite content of an older format in place. Keys that were only added need nothing."""


R = TypeVar("R", bound=Record)


def encode_record(record: Record) -> bytes:
    return record.model_dump_json(indent=1).encode()


def write_record(path: Path, record: Record) -> None:
    with replacing(path) as draft:
        draft.write_bytes(encode_record(record))


def read_record(path: Path, kind: type[R]) -> R:
    try:
        return decode_record(path.read_bytes(), kind, path)
    except OSError as error:
        raise DamagedStore(f"cannot read {path}: {error.strerror}") from None


def decode_record(text: bytes, kind: type[R], path: Path | str) -> R:
    newest = kind.model_fields["format"].default
    try:
        content = json.loads(text)
        if content["format"] > newest:
            raise from_newer_release(path, f"has format {content['format']}, where this one reads {newest}")
        kind.migrate(content)
        return kind.model_validate(content | {"format": newest})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        if isinstance(error, ValidationError) and (name := _unknown_name(error)):
            raise from_newer_release(path, f"holds {shown(name)}, which this one does not know") from None
        raise DamagedStore(f"{path} is damaged") from None


def from_newer_release(path: Path | str, evidence: str) -> DamagedStore:
    return DamagedStore(f"a newer release wrote {path}: it {evidence}. Upgrade Widerank")


def _unknown_name(error: ValidationError) -> object:
    """The first key or kind that this release does not know, if there is one."""
    for detail in error.errors():
        if detail["type"] == "extra_forbidden":
            return detail["loc"][-1]
        if isinstance(problem := detail.get("ctx", {}).get("error"), SpecProblem) and problem.unknown:
            return problem.unknown
    return None
