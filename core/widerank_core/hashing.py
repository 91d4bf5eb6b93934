"""Stable 64-bit hashes. Stored models depend on these exact results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash

from widerank_core.column import Array

GOLDEN = np.array(0x9E3779B97F4A7C15, np.uint64)  # NumPy would convert a scalar on every use.


def text_key(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())


MISSING_KEY = np.uint64(text_key(""))


def byte_keys(texts: Sequence[bytes]) -> Array:
    """`text_key` of many encoded texts."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts))


def scramble(keys: Array) -> Array:
    """SplitMix64: a one-to-one map of uint64 under which similar inputs look unrelated."""
    mixed: Array = keys + GOLDEN
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    scrambled: Array = mixed ^ (mixed >> np.uint64(31))
    return scrambled


def uniform(keys: Array, purpose: str) -> Array:
    """A repeatable draw from [0, 1) for each key, independent between purposes."""
    draws: Array = (scramble(keys ^ np.uint64(text_key(purpose))) >> np.uint64(11)) / 2.0**53
    return draws


def digest(content: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def file_digest(path: Path) -> str:
    state = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def float_keys(values: Array) -> Array:
    """A hash of each number. All NaNs share one, as do both zeros."""
    return scramble(np.nan_to_num(values.astype(np.float64) + 0.0, nan=np.inf).view(np.uint64))
