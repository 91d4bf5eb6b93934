"""What serves requests at one moment, and which version a request gets."""

from dataclasses import dataclass
from typing import Any

from widerank_core.errors import BadRequest, BadValue
from widerank_core.events.records import Assignment
from widerank_core.features.kinds.category import category
from widerank_core.hashing import text_key
from widerank_core.ranking.scorer import Scorer
from widerank_core.store.state import Experiment


@dataclass(frozen=True)
class Deployment:
    """All that serves a request. It is replaced whole, so no request mixes two versions."""

    live: Scorer
    trial: Scorer | None = None
    experiment: Experiment | None = None

    @property
    def scorers(self) -> list[Scorer]:
        return [self.live, self.trial] if self.trial else [self.live]

    def choose(self, context: dict[str, Any]) -> tuple[Scorer, Assignment | None]:
        """A request without the experiment's feature gets the live version, and takes no part."""
        if not self.trial or not self.experiment:
            return self.live, None
        try:
            unit = category(context.get(self.experiment.by))
        except BadValue as error:
            raise BadRequest(f"context.{self.experiment.by}", str(error)) from None
        specs = [scorer.spec for scorer in self.scorers]
        if not unit or any(self.experiment.by == spec.user_id and unit in spec.anonymous for spec in specs):
            return self.live, None
        if in_treatment(self.experiment, unit):
            return self.trial, Assignment(self.experiment.number, "treatment", unit)
        return self.live, Assignment(self.experiment.number, "control", unit)


def in_treatment(experiment: Experiment, unit: str) -> bool:
    """The same on every worker and replica, and independent between experiments."""
    return text_key(f"{experiment.number} {unit}") < experiment.share * 2**64
