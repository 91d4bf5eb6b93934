"""All that depends on one item alone, as arrays with a row per item: the form in which it is cached."""

from itertools import pairwise

import numpy as np

from widerank_core.column import Array, Column, Table
from widerank_core.encoding import Encoded, keys_for_crosses
from widerank_core.graphs import Arrays
from widerank_service.scoring.model import Model
from widerank_service.scoring.parts import Parts

COVERAGE, UNKNOWN = "#coverage", "#unknown"


def item_arrays(model: Model, parts: Parts, table: Table, encoded: Encoded, unknown: Array) -> Arrays:
    """The item graph's outputs, the keys that crosses with the context need, and what a response reports."""
    network = model.network
    arrays = parts.run(
        lambda start, stop: network.graphs.side("item", encoded.slice(start, stop)),
        len(encoded),
        model.item_cost,
    )
    for name, keys in keys_for_crosses(network.paired["item"], table).items():
        arrays[f"#keys {name}"] = keys.values if keys.offsets is None else _packed(keys.values, keys.offsets)
    return arrays | {COVERAGE: network.encoders["item"].coverage(encoded), UNKNOWN: unknown}


def paired_keys(model: Model, arrays: Arrays) -> Table:
    columns = {}
    for field in model.network.paired["item"]:
        keys = arrays[f"#keys {field.feature}"]
        columns[field.feature] = _unpacked(keys.tolist()) if field.is_list else Column(keys)
    return columns


def _packed(values: Array, offsets: Array) -> Array:
    joined = values.tobytes()
    return np.array([joined[start:stop] for start, stop in pairwise((8 * offsets).tolist())], object)


def _unpacked(lists: list[bytes]) -> Column:
    lengths = np.fromiter(map(len, lists), np.int64, len(lists)) // 8
    return Column.of_lists(np.frombuffer(b"".join(lists), np.uint64), lengths)
