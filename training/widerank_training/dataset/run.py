"""What every step of one training run needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Manifest
from widerank_training.dataset.lineage.previous import PreviousVersion
from widerank_training.dataset.plan import PreparedData


@dataclass(frozen=True)
class Run:
    spec: Spec
    prepared: PreparedData
    previous: PreviousVersion | None  # For a warm start.
    earlier_versions: Sequence[Manifest] = ()  # The store's live version and its latest ones.
