"""One row by itself is encoded exactly as it is among others."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.features.crosses import keys_for_crosses
from widerank_core.features.encoder import Encoder
from widerank_core.features.feature import Observed
from widerank_core.features.layout import CrossField, Layout, Statistic
from widerank_core.features.row import Row, RowEncoder
from widerank_core.features.steps import encode_fields
from widerank_core.features.target_statistics import CountTable, statistic_keys
from widerank_core.features.vocabulary import in_memory, table_digest
from widerank_core.spec.loading import spec_from_mapping

WORDS = st.none() | st.sampled_from(["a", "b", "c", "new", "", 7])
NUMBERS = st.none() | st.floats(-1e12, 1e12) | st.sampled_from([0.5, 1.5, 2.5, -0.0])
# Each feature's keys in the spec, its values in training, and those that are tried.
FEATURES = {
    "tags": ("categories", [["a", "b"], ["c"], []], st.lists(WORDS, max_size=4)),
    "price": ("number", [0, 1, 3], NUMBERS),
    "city": ("category", ["a", "b", "c"], WORDS),
    "at": (
        "time",
        [1.7e9] * 3,
        st.none() | st.datetimes() | st.integers(10**9, 2 * 10**9).map(lambda s: s // 3600 * 3600),
    ),
    "hashed": ({"type": "category", "hash_buckets": 9}, ["a", "b", "c"], WORDS),
    "taste": ({"type": "vector", "length": 2}, [[0, 1], [2, 3], [5, 4]], st.none() | st.just([1.5, -9])),
    "member": ("boolean", [True, False, None], st.none() | st.booleans()),
    "age": ("number", [10, 20, 30], NUMBERS),
    "likes": (
        {"type": "categories", "weight_separator": ":"},
        ["a:2", "b:1", "c"],
        st.sampled_from(["a:3|x:1", None]),
    ),
}
SPEC = spec_from_mapping({"label": "y", "context": {name: keys for name, (keys, _, _) in FEATURES.items()}})


@pytest.fixture(scope="module")
def parts():
    sample = {name: SPEC.context[name].parse(values) for name, (_, values, _) in FEATURES.items()}
    known = {name: np.unique(sample[name].values) for name, f in SPEC.context.items() if f.learns_vocabulary}
    fields = [
        field
        for name, feature in SPEC.context.items()
        for field in feature.fields(Observed(name, "context", sample[name], known.get(name), (), False))
    ]
    crossed = [("tags", "price"), ("city", "at", "hashed")]
    layout = Layout.arrange(
        fields, [CrossField(features=names, side="context", size=64) for names in crossed]
    )
    counted = [Statistic(features=names, side="context") for names in [("city",), ("member", "age")]]
    layout = layout.with_statistics(counted, 0.2)
    keys = np.unique(statistic_keys(layout.statistics, keys_for_crosses(layout.joined_by(counted), sample)))
    counts = CountTable(keys, np.array([*([n + 3, n] for n in range(len(keys))), [0, 0]], np.float32))
    return Encoder(layout, counts), in_memory({table_digest(keys): keys for keys in known.values()})


def listed(encoded):
    ragged = [
        (c.values.tolist(), c.lengths.tolist(), c.weights_or_ones.tolist())
        for c in encoded.lists + encoded.crosses
    ]
    return encoded.indices.tolist(), encoded.dense.tolist(), encoded.statistics.tolist(), ragged


@given(values=st.fixed_dictionaries({name: tried for name, (_, _, tried) in FEATURES.items()}))
def test_a_row_is_encoded_as_a_table_s_is(parts, values):
    encoder, vocabularies = parts
    table = {name: SPEC.context[name].parse([value, value]) for name, value in values.items()}
    row = Row()
    for name, value in values.items():
        row.add([name], SPEC.context[name].parse([value]))
    paired = [field for field in encoder.layout.fields if field.is_main and field.feature != "taste"]
    alone = RowEncoder(encoder, paired)
    encoded, keys = alone.encode(row, vocabularies.lookup(alone.query(row)))
    assert listed(encoded) == listed(encoder(table, vocabularies).slice(0, 1))
    for name, column in keys_for_crosses(paired, table).items():
        assert keys[name].values.tolist() == column.slice(0, 1).values.tolist()
    for name, steps in encoder.steps.items():
        fields = [field for field in encoder.layout.fields if field.feature == name]
        by_steps, direct = steps.encode(table[name].values), encode_fields(fields, table[name].values)
        assert [part.tolist() for part in by_steps] == [part.tolist() for part in direct]
