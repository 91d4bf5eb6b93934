"""When a new version goes live, and what `train` reports."""

from dataclasses import dataclass, field
from enum import Enum, auto


class Promotion(Enum):
    IF_IT_PASSES = auto()
    UNATTENDED = auto()  # If it passes, no experiment is running, and the live version has not changed.
    NEVER = auto()


@dataclass(frozen=True)
class Outcome:
    """A version that the gate refuses is kept, with `promoted` false and the reasons in `refusals`."""

    version: int | None  # None on a worker that is not the chief of its cluster.
    promoted: bool
    metrics: dict[str, float | int | None] = field(default_factory=dict)  # On test rows.
    gate: dict[str, float] = field(default_factory=dict)  # The comparison with the live version.
    refusals: list[str] = field(default_factory=list)
    report: str | None = None  # The path of the version's HTML report.
