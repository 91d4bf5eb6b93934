import json
import math
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.errors import BadValue
from widerank_core.hashing import scramble, text_key
from widerank_core.times import epoch_seconds, times
from widerank_core.values import MISSING_KEY, category, category_keys, list_keys, number, numbers

NOON = datetime(2024, 1, 31, 12, tzinfo=UTC).timestamp()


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


def test_hashes_never_change():
    assert text_key("") == 0x2D06800538D394C2  # XXH3's published value.
    assert scramble(np.array([0], np.uint64))[0] == 0xE220A8397B1DCDAF  # SplitMix64's first output.


TRICKY = st.text("01. \n\tTRUEtrue\u00e9-e+_", max_size=5) | st.sampled_from(
    ["TRUE", "1.0", "nan", "inf", "1e999"]
)
VALUES = st.lists(TRICKY, min_size=5) | st.lists(
    TRICKY | st.integers() | st.none() | st.booleans(), min_size=5
)


@given(VALUES)
def test_a_batch_of_categories_follows_the_single_rule(values):
    assert category_keys(values).tolist() == [text_key(category(value)) for value in values]


@given(st.lists(TRICKY | st.integers() | st.none() | st.floats(), min_size=1, max_size=2))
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


def test_spellings_of_one_list():
    column = list_keys([["a", 7], "a|7.0", " a ||7", "['a', 7]", [], None, "|"], "|")
    rows = [column.slice(row, row + 1).values.tolist() for row in range(7)]
    assert rows == [[text_key("a"), text_key("7")]] * 4 + [[MISSING_KEY]] * 3


@given(
    st.lists(st.none() | st.integers() | st.text("a é'\"\\/,[]|\n\xa0😀\U000e0001", max_size=5), max_size=4)
)
def test_a_printed_list_is_the_list(items):
    expected = list_keys([items], "|").values.tolist()
    for printed in (json.dumps(items), json.dumps(items, ensure_ascii=False), repr(items)):
        assert list_keys([printed], "|").values.tolist() == expected


@pytest.mark.parametrize(
    ("printed", "items"),
    [
        ("['a b' 'c']", ["a b", "c"]),
        ("[ 1. 20. nan]", [1, 20]),
        ("[12 Monkeys, Ocean's Eleven, NULL]", ["12 Monkeys", "Ocean's Eleven"]),
        ('["a\\/b"]', ["a/b"]),
        ("[a|b]", ["a", "b"]),
        ("[new]|[sale]", ["[new]", "[sale]"]),
    ],
)
def test_other_printed_lists(printed, items):
    assert list_keys([printed], "|").values.tolist() == category_keys(items).tolist()


@pytest.mark.parametrize(
    "value",
    [
        NOON,
        int(NOON) * 1000,
        "2024-01-31T12:00:00Z",
        "2024-01-31 14:00+02:00",
        "31.01.2024 12:00",
        "Jan 31, 2024 12:00 PM",
    ],
)
def test_spellings_of_one_time(value):
    assert epoch_seconds(value) == NOON
    assert times([value] * 6, None).tolist() == [NOON] * 6


def test_a_time_format():
    assert epoch_seconds(24013112, "%y%m%d%H") == NOON


@pytest.mark.parametrize(
    ("value", "cause"), [(14102100, "plausible"), ("03/04/2024", "day or the month"), ("soon", "not a time")]
)
def test_unclear_times_ask_for_a_format(value, cause):
    with pytest.raises(BadValue, match=f"{cause}.*format"):
        epoch_seconds(value)
