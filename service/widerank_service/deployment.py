"""Following the store: load what it names, replay the probes, warm up, and only then swap."""

import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from widerank_core.bundle import Bundle
from widerank_core.errors import BadRequest, BadValue, WiderankError
from widerank_core.events import Assignment
from widerank_core.hashing import text_key
from widerank_core.store import Experiment, Store, StoreState
from widerank_core.values import category
from widerank_core.vocabulary import Vocabularies
from widerank_service.redis_tables import RedisTables
from widerank_service.scoring.model import Model, from_folder
from widerank_service.scoring.parts import Parts
from widerank_service.scoring.scorer import Scorer, declared_in
from widerank_service.settings import Settings
from widerank_service.vocabulary_cache import CachedVocabularies, RowCache

_RETRY_SECONDS = 2.0
_WARM_SECONDS = 0.2  # Of filling the item cache before a swap. The rest is filled while it serves.

log = logging.getLogger("widerank")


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
        if not unit:
            return self.live, None
        if in_treatment(self.experiment, unit):
            return self.trial, Assignment(self.experiment.number, "treatment", unit)
        return self.live, Assignment(self.experiment.number, "control", unit)


def in_treatment(experiment: Experiment, unit: str) -> bool:
    """The same on every worker and replica, and independent between experiments."""
    return text_key(f"{experiment.number} {unit}") < experiment.share * 2**64


class Follower:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._store = settings, Store(settings.store)
        self._parts = Parts(settings.thread_count)
        self.row_cache = RowCache(settings.vocabulary_cache_entries)
        self.redis: RedisTables | None = None
        if url := settings.redis_url:
            timeout = settings.redis_timeout_ms / 1000
            self.redis = RedisTables(url.get_secret_value(), timeout, settings.redis_lease_seconds)
        self._deployment: Deployment | None = None
        self._followed: StoreState | None = None
        self._retry_at = 0.0
        self.problem: str | None = None  # Why what the store names is not what serves.

    @property
    def deployment(self) -> Deployment | None:
        """None until Redis, if there is one, has been reached once: a wrong URL must stop a roll-out."""
        return None if self.redis and not self.redis.was_reached else self._deployment

    @property
    def why_not_ready(self) -> str:
        if self._deployment and self.redis:
            return f"Redis cannot be used: {self.redis.problem}"
        return (
            "the live version was refused; see the service's log" if self.problem else "no model is live yet"
        )

    def follow(self) -> None:
        """Take up the store's state if it changed, or if the last try failed a while ago."""
        try:
            state = self._store.state()
            if state != self._followed or (self.problem and time.monotonic() > self._retry_at):
                self._followed = state
                self._take_up(state)
                self.problem = None
        except Exception as error:  # Whatever is wrong with the new, the old serves on.
            problem = str(error) if isinstance(error, WiderankError | OSError) else repr(error)
            if problem != self.problem:
                log.error("refused what the store names", extra={"details": {"reason": problem}})
            self.problem, self._retry_at = problem, time.monotonic() + _RETRY_SECONDS

    def _take_up(self, state: StoreState) -> None:
        if state.live is None:
            return
        for scorer in self._deployment.scorers if self._deployment else ():
            scorer.declared = declared_in(state)
        try:
            live = self._scorer(state.live, state)
        except WiderankError:
            if not self._deployment and len(state.history) > 1:  # Serve what the running workers still serve.
                self._swap(Deployment(self._scorer(state.history[-2], state)))
            raise
        try:
            experiment = state.experiment
            trial = (
                None
                if not experiment
                else live
                if experiment.version == state.live
                else self._scorer(experiment.version, state)
            )
        except WiderankError:
            self._swap(Deployment(live))
            raise
        self._swap(Deployment(live, trial, experiment))

    def _swap(self, deployment: Deployment) -> None:
        if deployment != self._deployment:
            self._deployment = deployment
            trial = deployment.trial.version if deployment.trial else None
            log.info(
                "serving", extra={"details": {"version": deployment.live.version, "trial_version": trial}}
            )

    def _scorer(self, version: int, state: StoreState) -> Scorer:
        bundle, catalog, model = self._store.bundle(version), self._store.catalog(state), None
        for scorer in self._deployment.scorers if self._deployment else ():
            if scorer.model.bundle == bundle:
                if scorer.catalog == catalog:
                    return scorer
                model = scorer.model
        model = model or Model(bundle, version, self._vocabularies)
        scorer = Scorer(model, catalog, declared_in(state), self._parts, self._settings.item_cache_mb)
        scorer.replay_probes()
        filling, deadline = scorer.cache_filling(), time.monotonic() + _WARM_SECONDS
        if any(time.monotonic() > deadline for _ in filling):
            threading.Thread(target=self._keep_filling, args=(scorer, filling), daemon=True).start()
        return scorer

    def _keep_filling(self, scorer: Scorer, filling: Iterator[None]) -> None:
        """At half speed, to leave room for requests; and no longer than the scorer serves."""
        started = last = time.monotonic()
        for _ in filling:
            time.sleep(time.monotonic() - last)
            last = time.monotonic()
            if last > started + _RETRY_SECONDS and not (
                self._deployment and scorer in self._deployment.scorers
            ):
                return

    def _vocabularies(self, bundle: Bundle) -> Vocabularies:
        source = self.redis.vocabularies(bundle) if self.redis else from_folder(bundle)
        return CachedVocabularies(
            self.row_cache, source, [field.table for field in bundle.manifest.layout.vocabularies]
        )
