"""Regrouping a stream into batches of a bounded cost."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batched(items: Iterable[T], cost: Callable[[T], float], budget: float) -> Iterator[list[T]]:
    """Consecutive items. A batch ends with the item that uses up the budget; only the last one is smaller."""
    batch, spent = [], 0.0
    for item in items:
        batch.append(item)
        if (spent := spent + cost(item)) >= budget:
            yield batch
            batch, spent = [], 0.0
    if batch:
        yield batch
