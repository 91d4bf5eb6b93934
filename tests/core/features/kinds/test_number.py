import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import TRICKY_TEXT
from widerank_core.errors import BadValue
from widerank_core.features.field import MISSING_INDEX
from widerank_core.features.kinds.number import QuantileField, bucket_edges, number, numbers


@given(st.lists(TRICKY_TEXT | st.integers() | st.none() | st.floats(), min_size=1, max_size=2))
def test_a_batch_of_numbers_follows_the_single_rule(values):
    try:
        expected = [number(value) for value in values * 5]
    except BadValue:
        with pytest.raises(BadValue):
            numbers(values * 5)
    else:
        np.testing.assert_array_equal(numbers(values * 5), expected)


def test_numbers():
    assert all(math.isnan(number(text)) for text in ["NA", "N/A", "NaN", "null", "?", "", None])
    assert [number(value) for value in [" -3 ", "1e3", np.float32(0.7)]] == [-3, 1000, 0.7]
    for value in ["4O", "inf", "1e999", True, "1_000", "1,5"]:
        with pytest.raises(BadValue):
            number(value)


def test_a_number_on_an_edge_belongs_above_it():
    buckets = QuantileField(feature="x", side="item", size=5, edges=(0.7, 2))
    rows = buckets.indices(np.array([-3, 0.7, 1.9, 2, np.nan]))
    assert rows.tolist() == [2, 3, 3, 4, MISSING_INDEX]
    assert buckets.dense(None, rows)[:, 0].tolist() == [0, 0.5, 0.5, 1, 0.5]


def test_bucket_edges():
    assert bucket_edges(np.arange(8.0), 4) == (1.5, 3.5, 5.5)
    mostly_zeros = np.concatenate([np.zeros(900), np.arange(1.0, 101), [np.nan]])
    assert len(bucket_edges(mostly_zeros, 11)) == 10
