"""The optimisers' settings: what the spec fixes, and the few candidates tried for the rest."""

from typing import Any

import numpy as np

from widerank_core.layout import Stored
from widerank_core.spec import Spec

# A log with more rows than this trains once, with the first candidate.
MOST_ROWS_TO_SEARCH = 200_000


class Settings(Stored):
    """They apply to a loss that is summed over the batch."""

    batch_size: int
    wide_rate: float = 0.03
    wide_l1: float = 0.5
    wide_l2: float = 1.0
    layer_rate: float = 0.02
    embedding_rate: float = 0.05
    embedding_l2: float = 3.0
    dropout: float = 0.2
    unknown_prior: float = 1.0  # See `masking`.
    averaging: float = 0.8  # The running average's share of itself at each check; 0 turns it off.


_PAPER: dict[str, float] = {"embedding_l2": 0, "dropout": 0, "unknown_prior": 0, "averaging": 0}
_CANDIDATES: list[dict[str, float]] = [
    {},
    {"embedding_l2": 8},
    {"embedding_l2": 0.3, "dropout": 0},
]
_WIDE_CANDIDATES: list[dict[str, float]] = [{"wide_rate": 0.1}, {"wide_rate": 0.3}, {"wide_rate": 0.03}]


def candidates(spec: Spec, rows: int, earlier: dict[str, Any] | None) -> list[Settings]:
    """A warm start passes the `earlier` settings, which stay unless the spec says otherwise."""
    training = spec.training
    stated = {
        "batch_size": training.batch_size,
        "wide_rate": training.ftrl.learning_rate,
        "wide_l1": training.ftrl.l1,
        "wide_l2": training.ftrl.l2,
        "layer_rate": training.adagrad.learning_rate,
        "embedding_rate": training.adagrad.embedding_learning_rate,
        "embedding_l2": training.embedding_l2,
        "dropout": training.dropout,
    }
    fixed = {key: value for key, value in stated.items() if value is not None}
    options = _CANDIDATES if spec.model.has_deep else _WIDE_CANDIDATES
    if earlier or training.recipe == "paper":
        options = [earlier or _PAPER]
    elif rows > MOST_ROWS_TO_SEARCH:
        options = options[:1]
    base = {"batch_size": _batch_size(rows)}
    return list(dict.fromkeys(Settings.model_validate(base | option | fixed) for option in options))


def _batch_size(rows: int) -> int:
    if rows > 2 * MOST_ROWS_TO_SEARCH:
        return 2048
    return int(np.clip(2 ** np.floor(np.log2(rows / 32)), 16, 512))
