"""Reading a spec from YAML, with errors that name the line."""

import csv
import glob
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from widerank_core.errors import WiderankError, shown, suggestion
from widerank_core.features.kinds import FEATURE_KEYS
from widerank_core.sections import SIDES, SpecProblem
from widerank_core.spec.schema import Spec
from widerank_core.storage.locations import is_url

Keys = tuple[str | int, ...]

_MAX_NODES = 1_000_000
_MAX_DEPTH = 10


def load_spec(path: Path, overrides: Sequence[str] = ()) -> Spec:
    """Read a spec, apply `key.path=value` overrides, and anchor its data paths at the spec's folder."""
    lines: dict[Keys, int] = {}
    try:
        document = _read_yaml(path.read_bytes(), str(path), lines)
    except OSError as error:
        raise WiderankError(f"cannot read the spec {path}: {error.strerror}") from None
    if not isinstance(document, dict):
        raise WiderankError(f"{path} is not a spec: it should hold keys such as `label` and `context`")
    document.setdefault("name", path.stem)
    spec = validated(document, overrides, str(path), lines)
    folder = Path(glob.escape(str(path.absolute().parent)))
    anchored: dict[str, Any] = {
        key: tuple(_anchored(folder, pattern) for pattern in getattr(spec.data, key))
        for key in ("train", "validation")
    }
    tables = {"users": spec.data.users, "items": spec.data.items}
    anchored |= {key: _anchored(path.absolute().parent, name) for key, name in tables.items() if name}
    return spec.model_copy(update={"data": spec.data.model_copy(update=anchored)})


def _anchored(folder: Path, name: str) -> str:
    return name if is_url(name) else str(folder / Path(name).expanduser())


def spec_from_mapping(content: Mapping[str, Any], overrides: Sequence[str] = ()) -> Spec:
    return validated(json.loads(json.dumps(dict(content), default=str)), overrides, "the spec", {})


def validated(
    document: dict[str, Any], overrides: Sequence[str], source: str, lines: dict[Keys, int]
) -> Spec:
    overridden = {apply_override(override, document): override for override in overrides}
    try:
        return Spec.model_validate(document)
    except ValidationError as error:
        keys, reason = _first_problem(error)
        sources = [
            f"--set {text}" for at, text in overridden.items() if keys and at[: len(keys)] == keys[: len(at)]
        ]
        line = next((lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in lines), None)
        source = sources[0] if sources else f"{source} line {line}" if line else source
        raise WiderankError(f"{source}{', ' if keys else ''}{'.'.join(map(str, keys))}: {reason}") from None


def in_yaml(value: object) -> str:
    """Texts, numbers, lists and dicts on one line, as a spec file would have them."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{in_yaml(key)}: {in_yaml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(in_yaml, value))}]"
    if isinstance(value, str) and value != "null" and re.fullmatch(r"[\w./][\w./*-]*", value):
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _read_yaml(text: bytes | str, source: str, lines: dict[Keys, int]) -> Any:
    """YAML with every scalar left as typed, so that `NO` and `007` stay text. Fills in `lines`."""

    def convert(node: yaml.Node, keys: Keys) -> Any:
        lines.setdefault(keys, node.start_mark.line + 1)
        if len(lines) > _MAX_NODES or len(keys) > _MAX_DEPTH:
            raise WiderankError(f"{source} line {lines[keys]}: too large or too deeply nested for a spec")
        if isinstance(node, yaml.SequenceNode):
            return [convert(child, (*keys, index)) for index, child in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            is_listed = bool(keys) and isinstance(keys[-1], int)  # In a list, null is a value like any other.
            is_unset = not node.value or (node.value in ("null", "~") and not is_listed)
            return None if is_unset and not node.style else node.value
        mapping = {}
        for key_node, child in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise WiderankError(f"{source} line {line}: a key must be plain text")
            if key in mapping:
                raise WiderankError(f"{source} line {line}: the key {shown(key)} appears twice")
            lines[(*keys, key)] = line
            mapping[key] = convert(child, (*keys, key))
        return mapping

    try:
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise WiderankError(f"{source} line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise WiderankError(f"{source} is not valid YAML in UTF-8") from None
    return None if root is None else convert(root, ())


def apply_override(override: str, document: dict[str, Any]) -> Keys:
    path, equals, text = override.partition("=")
    if not equals:
        raise WiderankError(f"--set {override}: expected key=value, such as model.kind=wide")
    *parents, last = _key_path(path.strip(), document)
    section = document
    for key in parents:
        if section.get(key) is None:
            section[key] = {}
        elif isinstance(section[key], str) and section is document and key in ("label", "time"):
            section[key] = {"column": section[key]}
        elif isinstance(section[key], str) and parents[0] in SIDES and section is not document:
            section[key] = {"type": section[key]}
        section = section[key]
        if not isinstance(section, dict):
            raise WiderankError(
                f"--set {override}: `{key}` has no keys of its own in the spec; set all of it"
            )
    # Other text is taken as typed: YAML would make something else of `|` or `%d/%m/%Y`.
    is_yaml = text.lstrip().startswith(("[", "{", '"', "'")) or text in ("", "null", "~")
    section[last] = _read_yaml(text, f"--set {override}", {}) if is_yaml else text.strip() or text
    return (*parents, last)


def _key_path(path: str, document: dict[str, Any]) -> list[str]:
    """A feature's name may hold dots. Quotes settle a doubt, as in `context."device.type"`."""
    side, *rest = next(csv.reader([path.replace("\n", " ")], delimiter=".")) or [""]
    if side not in SIDES or len(rest) < 2:
        return [side, *rest]
    known, whole, stem = document.get(side) or (), ".".join(rest), ".".join(rest[:-1])
    is_key = whole not in known and (stem in known or rest[-1] in FEATURE_KEYS)
    return [side, stem, rest[-1]] if is_key else [side, whole]


def _first_problem(error: ValidationError) -> tuple[Keys, str]:
    detail = error.errors()[0]
    context = detail.get("ctx", {})
    if isinstance(problem := context.get("error"), SpecProblem):
        return (*detail["loc"], *problem.keys), str(problem)
    if detail["type"] == "missing":
        return detail["loc"], "this key is required"
    expected = {"model_type": "a mapping", "dict_type": "a mapping", "tuple_type": "a list"}.get(
        detail["type"]
    )
    rule = f"should be {expected}" if expected else detail["msg"].removeprefix("Input ")
    hint = suggestion(str(detail["input"]), str(context.get("expected", "")).split("'")[1::2])
    return detail["loc"], f"{rule}; got {shown(detail['input'])}.{hint}"
