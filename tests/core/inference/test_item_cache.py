import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.inference.item_cache import ItemCache


@given(st.lists(st.lists(st.integers(0, 200), min_size=1, max_size=40), max_size=8))
def test_a_small_cache_never_gives_a_wrong_item(batches):
    cache = ItemCache([np.zeros((1, 1))], 1600)
    for batch in map(np.array, batches):
        found, absent = cache.get(batch.astype(np.uint64))
        if found:
            assert np.delete(found[0][:, 0], absent).tolist() == np.delete(batch, absent).tolist()
        cache.put(batch.astype(np.uint64), [batch[:, None]], batch % 2 == 0)
