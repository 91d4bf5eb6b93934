"""The optimisers' settings: what the spec fixes, and the few candidates tried for the rest."""

from typing import Any

import numpy as np

from widerank_core.layout import Stored
from widerank_core.spec import Spec
from widerank_training.preparing.plan import Plan

# A larger log trains once. A smaller one tries candidates until it has trained on so many rows in all.
MOST_ROWS_TO_SEARCH = 500_000
ROWS_TO_SEARCH_WITH = 10_000_000


class Settings(Stored):
    """They apply to a loss that is summed over the batch. The defaults are those for a large log."""

    batch_size: int
    wide_rate: float = 0.02
    wide_l1: float = 3.0
    wide_l2: float = 1.0
    layer_rate: float = 0.005
    embedding_rate: float = 0.15
    embedding_l2: float = 1.5
    dropout: float = 0.0
    unknown_prior: float = 1.0  # See `masking`.
    averaging: float = 0.9  # The running average's share of itself at each check; 0 turns it off.
    # A warm start scales the optimisers' sums of squares by the old rows' share of all rows, to this power.
    fading: float = 0.0


_KEYS = ("wide_rate", "wide_l1", "layer_rate", "embedding_rate", "embedding_l2", "dropout", "unknown_prior")


def _option(*values: float) -> dict[str, float]:
    return dict(zip(_KEYS, values, strict=True))


_PAPER = _option(0.05, 0.5, 0.02, 0.05, 0, 0, 0) | {"averaging": 0}
_LARGE_LOG = _option(0.02, 3, 0.005, 0.15, 1.5, 0, 1)  # Embeddings first: tastes that generalise.
_WIDE_CANDIDATES: list[dict[str, float]] = [
    {"wide_rate": rate, "wide_l1": 0.5} for rate in (0.05, 0.2, 0.02, 0.6)
]
_FADINGS = (0.0, 8.0)  # Fading helps slow rates to follow new rows, and makes fast ones overfit them.


def _deep_candidates(wide_terms: float) -> list[dict[str, float]]:
    """The quickest to train come first."""
    gentle = min(0.02, 0.35 / wide_terms)  # All of a row's terms step together, so their steps add up.
    return [
        _option(gentle, 0.5, 0.02, 0.02, 0.1, 0.2, 0),  # Stopped early: weak signals, or drift.
        _option(0.1, 0.5, 0.02, 0.05, 1, 0, 0),  # A fast wide part.
        _option(0.5, 0.1, 0.02, 0.1, 0.1, 0, 0),  # Memorising: pairs of ids nearly decide the label.
        _LARGE_LOG,
        _option(0.02, 3, 0.02, 0.05, 8, 0.3, 1),  # Strongly regularised, and trained for long.
    ]


def candidates(spec: Spec, plan: Plan, earlier: dict[str, Any] | None) -> list[Settings]:
    """A warm start passes the `earlier` settings, which stay unless the spec says otherwise."""
    training, rows = spec.training, sum(plan.shard_rows)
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
    options = _deep_candidates(plan.wide_terms) if spec.model.has_deep else _WIDE_CANDIDATES
    if training.recipe == "paper":
        options = [earlier or _PAPER]
    elif earlier:
        options = [
            earlier | {"fading": f} for f in (_FADINGS if rows <= MOST_ROWS_TO_SEARCH else _FADINGS[:1])
        ]
    elif rows > MOST_ROWS_TO_SEARCH:
        options = [_LARGE_LOG] if spec.model.has_deep else options[:1]
    # Candidates that differ only in what the spec cannot state, or in a part that is off, are one.
    unused = {"unknown_prior"} | (set() if spec.model.has_wide else {"wide_rate", "wide_l1"})
    merged = [
        Settings.model_validate({"batch_size": _batch_size(rows)} | option | fixed) for option in options
    ]
    return list({settings.model_dump_json(exclude=unused): settings for settings in merged}.values())


def _batch_size(rows: int) -> int:
    if rows > MOST_ROWS_TO_SEARCH:
        return 2048
    return int(np.clip(2 ** np.floor(np.log2(rows / 32)), 16, 512))
