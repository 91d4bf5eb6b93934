from functools import reduce
from itertools import product
from operator import xor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.column import Column
from widerank_core.features.crosses import combinations, cross_keys, term_counts
from widerank_core.features.kinds.category import category_keys


def test_a_cross_tells_its_members_apart():
    def key(first, second):
        members = [cross_keys(name, Column(category_keys([v]))) for name, v in (("x", first), ("y", second))]
        return int(combinations(members).values[0])

    assert len({key("ab", "c"), key("a", "bc"), key("c", "ab"), key("a", "a"), key("b", "b")}) == 5


@given(st.data())
def test_a_cross_has_one_term_per_combination(data):
    rows, members, lists = 3, [], []
    for _ in range(data.draw(st.integers(2, 4))):
        count, longest = data.draw(st.sampled_from([1, rows])), data.draw(st.sampled_from([1, 3]))
        values = data.draw(
            st.lists(
                st.lists(st.integers(0, 2**20), min_size=1, max_size=longest), min_size=count, max_size=count
            )
        )
        flat = np.concatenate(values).astype(np.uint64)
        members.append(
            Column(flat) if longest == 1 else Column.of_lists(flat, np.array(list(map(len, values))))
        )
        lists.append(values * (rows // count))
    terms = combinations(members)
    for row in range(len(terms)):
        expected = sorted(reduce(xor, pick) for pick in product(*(values[row] for values in lists)))
        assert sorted(terms.slice(row, row + 1).values.tolist()) == expected
    table = {str(number): member for number, member in enumerate(members)}
    assert term_counts([list(table)], table, len(terms)).tolist() == terms.lengths.tolist()


def test_a_row_s_terms_have_one_order_alone_and_among_others():
    members = [
        Column.of_lists(np.array(keys, np.uint64), np.array([2, 2])) for keys in ([1, 2, 1, 2], [4, 8, 4, 8])
    ]
    alone = combinations([member.slice(0, 1) for member in members])
    assert combinations(members).values.tolist() == alone.values.tolist() * 2
