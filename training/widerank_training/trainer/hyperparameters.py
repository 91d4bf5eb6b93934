"""Hyperparameters: those that the spec fixes, and the few candidates that tuning tries for the rest."""

import numpy as np

from widerank_core.records import Record
from widerank_core.spec.schema import Spec, Training
from widerank_training.dataset.lineage.previous import PreviousVersion
from widerank_training.dataset.plan import Plan

# A larger log trains once. A smaller one tries candidates until it has trained on so many rows in all.
MOST_ROWS_TO_SEARCH = 500_000
ROWS_TO_SEARCH_WITH = 10_000_000


class Hyperparameters(Record):
    """They apply to a loss that is summed over the batch. The defaults are those for a large log."""

    batch_size: int = 2048
    wide_learning_rate: float = 0.02
    wide_l1: float = 3.0
    wide_l2: float = 1.0
    layer_learning_rate: float = 0.005
    embedding_learning_rate: float = 0.15
    embedding_l2: float = 1.5
    dropout: float = 0.0
    oov_prior: float = 1.0  # How often rare values stand in for unknown ones; see `masking`.
    bucket_jitter: float = 0.0  # How far a number may move among its buckets in training; see `masking`.
    uses_statistics: bool = True  # False in the trial that shows whether they help.
    average_decay: float = 0.9  # Of the weights' moving average, at each check. 0 turns it off.
    # A warm start scales the optimisers' accumulators by the old rows' share of all rows, to this power.
    accumulator_decay: float = 0.0

    def but(self, **changes: float) -> "Hyperparameters":
        return self.model_validate(self.model_dump() | changes)


_LIGHT = Hyperparameters(wide_l1=0.5, layer_learning_rate=0.02, embedding_learning_rate=0.05, oov_prior=0)
_PAPER = _LIGHT.but(wide_learning_rate=0.05, embedding_l2=0, average_decay=0)
_WIDE_CANDIDATES = [Hyperparameters(wide_learning_rate=rate, wide_l1=0.5) for rate in (0.05, 0.2, 0.02, 0.6)]
# Decay helps low learning rates to follow new rows, and makes high ones overfit them.
_ACCUMULATOR_DECAYS = (0.0, 8.0)


def _deep_candidates(plan: Plan) -> list[Hyperparameters]:
    """The quickest to train come first."""
    gentle = min(0.02, 0.35 / plan.wide_terms)  # All of a row's terms step together, so their steps add up.
    memorising = [
        _LIGHT.but(wide_learning_rate=0.1, embedding_l2=1),
        # Where pairs of ids nearly decide the label.
        _LIGHT.but(wide_learning_rate=0.5, wide_l1=0.1, embedding_learning_rate=0.1, embedding_l2=0.1),
    ]
    return [
        # For weak signals, or drift: it stops early.
        _LIGHT.but(
            wide_learning_rate=gentle,
            embedding_learning_rate=0.02,
            embedding_l2=0.1,
            dropout=0.2,
            bucket_jitter=0.15,
        ),
        # Target statistics memorise better than a fast wide part does.
        *([] if plan.layout.target_statistics else memorising),
        # Embeddings first, for tastes that generalise.
        Hyperparameters(),
        # Strongly regularised, and trained for long.
        _LIGHT.but(wide_l1=3, embedding_l2=8, dropout=0.3, oov_prior=1, bucket_jitter=0.15),
    ]


def candidates(spec: Spec, plan: Plan, previous: PreviousVersion | None) -> list[Hyperparameters]:
    """A warm start keeps the previous version's, unless the spec says otherwise."""
    is_small = (rows := sum(plan.shard_rows)) <= MOST_ROWS_TO_SEARCH
    if previous:
        options = [Hyperparameters.model_validate(previous.bundle.manifest.hyperparameters)]
        if spec.training.recipe != "paper":
            options = [
                options[0].but(accumulator_decay=decay) for decay in _ACCUMULATOR_DECAYS[: 1 + is_small]
            ]
    else:
        options = _deep_candidates(plan) if spec.model.has_deep else _WIDE_CANDIDATES
        if spec.training.recipe == "paper":
            options = [_PAPER]
        elif not is_small:
            options = [Hyperparameters()] if spec.model.has_deep else options[:1]
        options = [option.but(batch_size=_batch_size(rows)) for option in options]
    # Once the spec's values are applied, drop candidates that no longer differ in anything that matters.
    unused = {"oov_prior", "bucket_jitter"} | (
        set() if spec.model.has_wide else {"wide_learning_rate", "wide_l1"}
    )
    merged = (option.but(**_stated(spec.training)) for option in options)
    return list({option.model_dump_json(exclude=unused): option for option in merged}.values())


def doubts_statistics(spec: Spec, plan: Plan, previous: PreviousVersion | None) -> bool:
    """Whether the search found some, and the log is small enough for a trial without them."""
    is_found = spec.target_statistics is None and not previous and bool(plan.layout.target_statistics)
    return is_found and sum(plan.shard_rows) <= MOST_ROWS_TO_SEARCH


def refits(spec: Spec, plan: Plan) -> bool:
    """Whether to train once more, with the validation rows. Validation files are never trained on."""
    wanted = spec.training.refit
    if wanted is None:
        wanted = spec.training.recipe != "paper" and sum(plan.shard_rows) <= MOST_ROWS_TO_SEARCH
    return wanted and not plan.data.tested_on_validation_files


def _stated(training: Training) -> dict[str, float]:
    stated = {
        "batch_size": training.batch_size,
        "wide_learning_rate": training.ftrl.learning_rate,
        "wide_l1": training.ftrl.l1,
        "wide_l2": training.ftrl.l2,
        "layer_learning_rate": training.adagrad.learning_rate,
        "embedding_learning_rate": training.adagrad.embedding_learning_rate,
        "embedding_l2": training.embedding_l2,
        "dropout": training.dropout,
    }
    return {key: value for key, value in stated.items() if value is not None}


def _batch_size(rows: int) -> int:
    if rows > MOST_ROWS_TO_SEARCH:
        return 2048
    return int(np.clip(2 ** np.floor(np.log2(rows / 32)), 16, 512))
