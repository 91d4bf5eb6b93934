from functools import reduce
from itertools import product
from operator import xor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.column import Column
from widerank_core.crosses import combinations, cross_keys, term_counts
from widerank_core.encoding import computed_rows
from widerank_core.layout import MISSING_ROW, UNKNOWN_ROW, Field
from widerank_core.resources import usable_cpus, usable_memory
from widerank_core.values import category_keys
from widerank_core.vocabulary import ArrayVocabularies


def field(kind, size, **details):
    return Field(feature="x", side="item", kind=kind, size=size, **details)


def test_a_number_on_an_edge_belongs_above_it():
    buckets = field("fine_buckets", 5, edges=(0.7, 2))
    rows = computed_rows(buckets, np.array([-3, 0.7, 1.9, 2, np.nan]))
    assert rows.tolist() == [2, 3, 3, 4, MISSING_ROW]
    assert buckets.quantiles[rows].tolist() == [0, 0.5, 0.5, 1, 0.5]


def test_a_time_gives_its_hour_and_weekday():
    wednesday_noon = np.array([1706702400.0])
    assert computed_rows(field("hour", 26), wednesday_noon)[0] == 2 + 12
    assert computed_rows(field("weekday", 9), wednesday_noon)[0] == 2 + 2


def test_unknown_and_missing_have_rows_of_their_own():
    vocabularies = ArrayVocabularies({"table": np.sort(category_keys(["a", "b"]))})
    (rows,) = vocabularies.rows([("table", category_keys(["a", "b", "c", None]))])
    assert sorted(rows[:2]) == [2, 3]
    assert rows[2:].tolist() == [UNKNOWN_ROW, MISSING_ROW]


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


def test_a_container_s_limits_count(tmp_path):
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    (tmp_path / "memory.max").write_text("1000000\n")
    assert (usable_cpus(tmp_path), usable_memory(tmp_path)) == (1, 1_000_000)
