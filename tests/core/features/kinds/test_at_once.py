"""Reading many values at once gives what the rule gives for each."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.column import Column
from widerank_core.errors import BadValue
from widerank_core.features.kinds.categories import Categories
from widerank_core.features.kinds.category import Category
from widerank_core.features.kinds.time import Time
from widerank_core.io.cells import ArrowCells

TEXTS = st.text("ab1.0|e+ ,]T\\N\n", max_size=6) | st.sampled_from(["True", "[a, b]", "1.0", "\\N"])


def outcome(read):
    try:
        column = read()
    except BadValue:
        return None
    return np.nan_to_num(column.values, nan=-1).tolist(), column.lengths.tolist()


def one_by_one(feature, values):
    return outcome(lambda: Column.concat([feature.parse([value]) for value in values]))


@given(
    st.sampled_from([Category(), Categories(), Categories(separator="||")]),
    st.one_of(
        st.lists(values, min_size=5, max_size=9)
        for values in (
            st.none() | TEXTS,
            st.integers(),
            st.none() | st.floats(),
            st.integers(0, 2) | st.booleans(),
        )
    ),
)
def test_categories(feature, values):
    assert outcome(lambda: feature.parse(values)) == one_by_one(feature, values)


@given(
    st.sampled_from([Time(), Time(zone="Asia/Tokyo")]),
    st.lists(
        st.none() | st.datetimes() | st.datetimes(datetime(1990, 1, 1), datetime(2030, 1, 1)),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(
        [
            lambda at: at,
            lambda at: at.replace(tzinfo=UTC),
            str,
            datetime.isoformat,
            lambda at: at.date().isoformat(),
            lambda at: f"{at.isoformat()}+02:00",
        ]
    ),
)
def test_times(feature, moments, spell):
    values = [moment and spell(moment) for moment in moments]
    assert outcome(lambda: feature.parse_cells(ArrowCells(pa.array(values)))) == one_by_one(feature, values)
