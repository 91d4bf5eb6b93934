import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.features.vocabulary import ArrayVocabularies, Query
from widerank_service.redis.vocabulary_cache import CachedVocabularies, IndexCache


@given(st.lists(st.lists(st.integers(0, 200), min_size=1, max_size=40), max_size=8))
def test_a_small_cache_never_gives_a_wrong_index(batches):
    tables = {
        "a" * 32: np.arange(0, 200, 2, dtype=np.uint64),
        "b" * 32: np.arange(0, 200, 3, dtype=np.uint64),
    }
    source = ArrayVocabularies(tables)
    cached = CachedVocabularies(IndexCache(8), source)
    for batch in batches:
        query = Query(tuple(tables), [len(batch)] * 2, np.array(batch * 2, np.uint64))
        np.testing.assert_array_equal(cached.lookup(query), source.lookup(query))
