import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.features.field import MISSING_INDEX, OOV_INDEX
from widerank_core.features.kinds.category import category_keys
from widerank_core.features.vocabulary import ArrayVocabularies, KeyIndex, MergedVocabularies, Query


@pytest.mark.parametrize("kind", [ArrayVocabularies, MergedVocabularies])
def test_unknown_and_missing_have_indices_of_their_own(kind):
    vocabularies = kind({"table": np.sort(category_keys(["a", "b"])), "other": category_keys(["c"])})
    rows = vocabularies.lookup(
        Query(("table", "other"), [4, 2], category_keys(["a", "b", "c", None, "c", "a"]))
    )
    assert sorted(rows[:2]) == [2, 3]
    assert rows[2:].tolist() == [OOV_INDEX, MISSING_INDEX, 2, OOV_INDEX]


@given(st.sets(st.integers(0, 999), max_size=60))
def test_the_index_finds_keys_that_share_their_low_bits(keys):
    places = KeyIndex(np.array(sorted(keys), np.uint64)).find(np.arange(1000, dtype=np.uint64))
    assert places.tolist() == [sorted(keys).index(key) if key in keys else -1 for key in range(1000)]
