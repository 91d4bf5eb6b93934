"""What every step of one training run needs."""

from dataclasses import dataclass

from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Bundle
from widerank_training.dataset.plan import PreparedData
from widerank_training.dataset.previous import PreviousVersion


@dataclass(frozen=True)
class Run:
    spec: Spec
    prepared: PreparedData
    previous: PreviousVersion | None  # For a warm start.
    live: Bundle | None = None
