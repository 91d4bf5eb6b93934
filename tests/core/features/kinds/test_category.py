import math
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import TRICKY_TEXT
from widerank_core.errors import BadValue
from widerank_core.features.kinds.category import category, category_keys
from widerank_core.hashing import MISSING_KEY, text_key


@pytest.mark.parametrize(
    ("spellings", "meaning"),
    [
        ([7, "7", " 7 ", 7.0, "7.0", "7.00", np.int8(7), np.float32(7)], "7"),
        ([True, "true", "True", "TRUE"], "true"),
        ([0.7, np.float32(0.7), "0.7"], "0.7"),
        (["e\u0301", "\u00e9"], "\u00e9"),
        ([None, "", "  ", math.nan], ""),
        ([2**70, str(2**70)], "1180591620717411303424"),
    ],
)
def test_spellings_of_one_category(spellings, meaning):
    assert set(map(category, spellings)) == {meaning}


@pytest.mark.parametrize("text", ["007", "007.0", "1234e567", "1.10", "NA", "null", "Ab"])
def test_text_that_is_kept_exactly(text):
    assert category(text) == text


@pytest.mark.parametrize("value", [1e19, math.inf, "10000000000000000001.0", "x" * 5000, [1], {"a": 1}])
def test_values_that_are_no_category(value):
    with pytest.raises(BadValue):
        category(value)


def test_true_and_one_differ_in_a_batch():
    keys = category_keys([1, True, 1.0, "1", "true", None])
    assert keys[0] == keys[2] == keys[3] != keys[1] == keys[4]
    assert keys[5] == MISSING_KEY


VALUES = st.lists(TRICKY_TEXT, min_size=5) | st.lists(
    TRICKY_TEXT | st.integers() | st.none() | st.booleans(), min_size=5
)


@given(VALUES)
def test_a_batch_of_categories_follows_the_single_rule(values):
    assert category_keys(values).tolist() == [text_key(category(value)) for value in values]


@given(st.text("aeé\u0301\u0316\u0323\u0344\u0f73\u1100\u1161\u212b", min_size=65, max_size=200))
def test_long_text_is_normalised_as_short_text_is(text):
    assert category(text) == unicodedata.normalize("NFC", text)
