import numpy as np

from widerank_core.hashing import scramble, text_key


def test_hashes_never_change():
    assert text_key("") == 0x2D06800538D394C2  # XXH3's published value.
    assert scramble(np.array([0], np.uint64))[0] == 0xE220A8397B1DCDAF  # SplitMix64's first output.
