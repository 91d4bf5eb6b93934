import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from widerank_core.ranking.item_cache import ItemCache


@given(st.lists(st.lists(st.integers(0, 200), min_size=1, max_size=40), max_size=8))
def test_a_small_cache_never_gives_a_wrong_item(batches):
    cache = ItemCache([np.zeros((1, 1))], 1600)
    for batch in map(np.array, batches):
        tags = (batch % 4 + (batch << 32)).astype(np.uint64)  # Many share their low bits.
        found, absent = cache.get(tags)
        if found:
            assert np.delete(found[0][:, 0], absent).tolist() == np.delete(batch, absent).tolist()
        cache.put(tags, [batch[:, None]], batch % 2 == 0)
        if len(batch) == 1 and batch[0] % 2 == 0:
            assert cache.get(tags)[0]


@given(st.lists(st.lists(st.integers(0, 60), min_size=1, max_size=9), max_size=20))
def test_lists_of_any_length_are_cached_within_the_bound(batches):
    def lists(items):
        return np.array([bytes([item]) * 40 * item for item in items], object)

    cache = ItemCache([lists([1])], 10_000)
    for batch in batches:
        cache.put(tags := np.array(batch, np.uint64), [lists(batch)], np.ones(len(batch), bool))
        (found,), absent = cache.get(np.arange(61, dtype=np.uint64))
        assert np.delete(found, absent).tolist() == np.delete(lists(range(61)), absent).tolist()
        assert sum(map(len, np.delete(found, absent))) <= 5_000
        assert len(batch) > 1 or tags[0] not in absent
