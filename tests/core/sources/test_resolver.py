import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.column import Column
from widerank_core.sources.resolver import Supplied, first_supplied


@given(st.lists(st.none() | st.sets(st.integers(0, 5)), max_size=4))
def test_the_first_source_that_has_a_row_wins(covered):
    def source(number, rows):
        places = np.array(sorted(range(6) if rows is None else rows), np.int64)
        return Supplied(Column(10 * number + places), None if rows is None else places)

    sources = [source(number, rows) for number, rows in enumerate(covered)]
    expected = [
        next((10 * n + row for n, rows in enumerate(covered) if rows is None or row in rows), -1)
        for row in range(6)
    ]
    assert first_supplied(sources, 6, lambda: Column(np.array([-1]))).values.tolist() == expected
