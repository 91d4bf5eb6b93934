"""A trained model's numbers, as training hands them to export."""

from dataclasses import dataclass

from widerank_core.column import Array


@dataclass(frozen=True)
class Weights:
    """logit = bias + sum(wide[rows]) + layers(embeddings[rows], quantiles). A part that is off is None."""

    bias: float
    wide: Array | None  # [layout.wide_rows]
    embeddings: Array | None  # [layout.field_rows, embedding_dim]
    layers: list[tuple[Array, Array]]  # (kernel, bias) of each ReLU layer, then of the linear output
