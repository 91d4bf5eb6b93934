import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.features.kinds.categories import Categories
from widerank_core.features.kinds.category import category_keys
from widerank_core.hashing import MISSING_KEY, text_key


def list_keys(values, separator):
    return Categories(separator=separator).parse(values)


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
