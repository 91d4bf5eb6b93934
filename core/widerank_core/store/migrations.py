"""Reading what older releases stored. Their files are never rewritten; tests/golden holds a store of each."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from widerank_core.column import Array, Column, Table

_RENAMED_HYPERPARAMETERS = {
    "wide_rate": "wide_learning_rate",
    "layer_rate": "layer_learning_rate",
    "embedding_rate": "embedding_learning_rate",
    "unknown_prior": "oov_prior",
    "averaging": "average_decay",
    "fading": "accumulator_decay",
}
# Values that format 1 took as written, so a probe that holds one no longer gets its stored score.
_READ_OTHERWISE = re.compile(r'"(\\\\N|-?[0-9][.,0-9]*[eE]\+?[0-9]+)"')


def migrate_served_model(content: dict[str, Any]) -> None:
    if content["format"] == 1:  # Every feature had the keys of all kinds.
        for feature in [*content["spec"]["context"].values(), *content["spec"]["item"].values()]:
            if feature.get("separator") == "|":
                del feature["separator"]
        # Positions were taken as the log counted them. From 1, the first two slots are both 0.
        if (logits := content["position_logits"]) and logits[1]:
            content["position_logits"] = positions_from_one(np.array(logits)).tolist()


def migrate_manifest(content: dict[str, Any]) -> None:
    migrate_served_model(content)
    if content["format"] == 1:
        for field in content["layout"]["fields"]:  # Likewise every field.
            if not field["edges"]:
                del field["edges"]
        content["probes"] = [
            p for p in content["probes"] if not _READ_OTHERWISE.search(json.dumps(p["request"]))
        ]
        stored = content.pop("settings").items()
        content["hyperparameters"] = {_RENAMED_HYPERPARAMETERS.get(key, key): value for key, value in stored}
        rate, rows = content["metrics"]["click_rate"], content["metrics"]["rows"]
        content["data"] = {"click_rate": {"rate": rate, "rows": rows}}
    if content["format"] == 2:
        content["data"]["leaks"] = dict.fromkeys(content["data"]["leaks"], "alone gives the label away")


def positions_from_one(by_slot: Array) -> Array:
    """Values by position slot, of a version whose log counted from 0. The last slot is for no position."""
    return np.concatenate([by_slot[:1], by_slot[:-2], by_slot[-1:]])


def read_format_1_tables(path: Path) -> Iterator[Table]:
    """Each table is a JSON line that lists its arrays, and then their bytes."""
    with path.open("rb") as file:
        while header := file.readline():
            table: Table = {}
            for name, part, dtype, shape in json.loads(header):
                array = np.frombuffer(file.read(math.prod(shape) * np.dtype(dtype).itemsize), dtype)
                table[name] = Column(array) if part == "values" else Column(table[name].values, array)
            yield table
