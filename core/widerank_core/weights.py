"""The weights of Wide & Deep, or anything with their shape, such as gradients or an optimiser's slots."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Layer(NamedTuple, Generic[T]):
    kernel: T  # [inputs, outputs]
    bias: T


class Weights(NamedTuple, Generic[T]):
    """A part that the model does not have is None."""

    bias: T  # [1]
    positions: T | None  # [POSITION_SLOTS]: the logit that each display position adds.
    wide: T | None  # [layout.wide_rows]
    embeddings: T | None  # [layout.embedding_rows, embedding_dim]
    layers: tuple[Layer[T], ...]  # The ReLU layers, and then the linear output layer.

    def parts(self) -> list[T | None]:
        return [self.bias, self.positions, self.wide, self.embeddings, *chain.from_iterable(self.layers)]

    def flat(self) -> list[T]:
        return [part for part in self.parts() if part is not None]

    def like(self, values: Iterable[U]) -> "Weights[U]":
        """The inverse of `flat`."""
        rest = iter(values)
        bias = next(rest)
        positions, wide, embeddings = (
            None if part is None else next(rest) for part in (self.positions, self.wide, self.embeddings)
        )
        return Weights(
            bias, positions, wide, embeddings, tuple(Layer(next(rest), next(rest)) for _ in self.layers)
        )

    def map(self, function: Callable[[T], U]) -> "Weights[U]":
        return self.like(map(function, self.flat()))
