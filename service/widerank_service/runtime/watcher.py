"""The model watcher: it loads what the store names, replays the probes, warms it up, and only then swaps."""

import logging
import math
import os
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from widerank_core.errors import WiderankError
from widerank_core.features.vocabulary import Vocabularies
from widerank_core.model.loaded_version import LoadedVersion, from_folder
from widerank_core.model.parallel import ParallelRunner
from widerank_core.ranking.names import declared_in
from widerank_core.ranking.scorer import Scorer
from widerank_core.sources.tables import TableFiles
from widerank_core.storage.locations import open_storage
from widerank_core.store.bundle import Bundle
from widerank_core.store.state import StoreState
from widerank_core.store.store import Store
from widerank_service.live.embedded import EmbeddedStore
from widerank_service.live.served import ServedState
from widerank_service.redis.state_store import RedisStateStore
from widerank_service.redis.tables import RedisTables
from widerank_service.redis.vocabulary_cache import CachedVocabularies, IndexCache, WholeVocabularies
from widerank_service.runtime.deployment import Deployment
from widerank_service.runtime.settings import NEEDS_LOG_DIR, STATE_FOLDER, ServerSettings

_RETRY_SECONDS = 2.0
_KEEPING_SECONDS, _FIRST_BUILD_SECONDS = 0.5, 10
_WARM_SECONDS = 0.2  # Of filling the item cache before a swap. The rest is filled while it serves.

log = logging.getLogger("widerank")


class ModelWatcher:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self.store = Store(settings.store)
        self._scratch = Path(os.environ[STATE_FOLDER])
        self.logs = (
            open_storage(settings.any_log_dir, self._scratch / "logs") if settings.any_log_dir else None
        )
        self._runner = ParallelRunner(settings.thread_count)
        self.index_cache = IndexCache(settings.vocabulary_cache_entries)
        self.redis: RedisTables | None = None
        if url := settings.redis_url:
            timeout = settings.redis_timeout_ms / 1000
            self.redis = RedisTables(url.get_secret_value(), timeout, settings.redis_lease_seconds)
        self._deployment: Deployment | None = None
        self._state: StoreState | None = None
        self._retry_at = 0.0
        # Of any version so far. Rankings are then logged before their response.
        self.has_live_features = False
        self.problem: str | None = None  # Why what the store names is not what serves.

    @property
    def deployment(self) -> Deployment | None:
        """None until Redis, if there is one, has been usable once: a wrong URL must stop a roll-out."""
        return None if self.redis and not self.redis.was_usable else self._deployment

    @property
    def declared_events(self) -> tuple[str, ...]:
        """Those of any version, so that a roll-out or a rollback breaks no caller."""
        return self._state.declared_events if self._state else ()

    @property
    def why_not_ready(self) -> str:
        if self._deployment and self.redis:
            return f"Redis cannot be used: {self.redis.problem}"
        if not self.problem:
            return "no model is live yet; train one into this store with `widerank train SPEC`"
        cause = "the live version was refused" if self._state else "the store cannot be read"
        return f"{cause}; see the service's log"

    @property
    def live_states(self) -> list[ServedState]:
        scorers = self._deployment.scorers if self._deployment else ()
        return list({scorer.state for scorer in scorers if isinstance(scorer.state, ServedState)})

    def table_files(self) -> TableFiles:
        """As the store names them now, which this worker may not have loaded yet."""
        return self.store.table_files(self.store.state(), self.logs)

    def refresh_tables(self) -> None:
        for scorer in self._deployment.scorers if self._deployment else ():
            with suppress(OSError):  # A bucket's outage is logged where the store is read or the log written.
                self.store.follow_changes(scorer.tables.files, self.logs)
            scorer.tables.refresh()

    def keep_states(self) -> None:
        for state in self.live_states:
            state.catch_up(_KEEPING_SECONDS, sums_shared=True)

    def poll(self) -> None:
        """Load the store's state if it changed, or if the last try failed a while ago."""
        try:
            state = self.store.state()
            if state != self._state or (self.problem and time.monotonic() > self._retry_at):
                self._state = state
                self._load(state)
                self.store.trim_cache(state)
                self.problem = None
        except Exception as error:  # Whatever is wrong with the new, the old serves on.
            problem = str(error) if isinstance(error, WiderankError | OSError) else repr(error)
            if problem != self.problem:
                log.error("refused what the store names", extra={"details": {"reason": problem}})
            self.problem = problem
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _load(self, state: StoreState) -> None:
        if state.live is None:
            return
        for scorer in self._deployment.scorers if self._deployment else ():
            scorer.declared = declared_in(state)
            scorer.store_id = state.id
        try:
            live = self._load_scorer(state.live, state)
        except WiderankError:
            if not self._deployment and len(state.history) > 1:  # Serve what the running workers still serve.
                self._swap(Deployment(self._load_scorer(state.history[-2], state)))
            raise
        try:
            experiment = state.experiment
            trial = None
            if experiment:
                trial = (
                    live if experiment.version == state.live else self._load_scorer(experiment.version, state)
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

    def _load_scorer(self, version: int, state: StoreState) -> Scorer:
        """Reuses what is loaded already."""
        bundle = self.store.bundle(version)
        files = self.store.tables(state, self.logs)
        loaded = live = None
        for scorer in self._deployment.scorers if self._deployment else ():
            if scorer.loaded.bundle == bundle:
                if scorer.tables.files == files:
                    return scorer
                loaded = scorer.loaded
                live = scorer.state
        if self.redis and self.redis.problem:
            self.redis.sync()
        loaded = loaded or LoadedVersion(bundle, version, self._vocabularies)
        live = live or self._open_state(loaded)
        scorer = Scorer(loaded, files, declared_in(state), self._runner, self._settings.item_cache_mb, live)
        scorer.store_id = state.id
        scorer.replay_probes()
        if isinstance(live, ServedState):
            live.store_id = state.id
            live.catalog = scorer.tables.items
            self._build(live)
        filled = scorer.items.fill_cache(0)
        deadline = time.monotonic() + _WARM_SECONDS
        while filled is not None and time.monotonic() < deadline:
            filled = scorer.items.fill_cache(filled)
        if filled is not None:
            threading.Thread(target=self._keep_filling, args=(scorer, filled), daemon=True).start()
        return scorer

    def _open_state(self, loaded: LoadedVersion) -> ServedState | None:
        if not loaded.live_features:
            return None
        if not self.logs:
            raise WiderankError(NEEDS_LOG_DIR)
        self.has_live_features = True
        if self.redis:
            return ServedState(loaded, self.logs, "redis", partial(RedisStateStore, self.redis))
        return ServedState(
            loaded, self.logs, str(self._scratch), lambda name: EmbeddedStore(self._scratch / name)
        )

    def _build(self, live: ServedState) -> None:
        """The old version serves on until the new one's state is whole.

        A first one starts degraded if need be.
        """
        deadline = math.inf if self._deployment else time.monotonic() + _FIRST_BUILD_SECONDS
        while (
            not live.catch_up(_KEEPING_SECONDS, sums_shared=True)
            and not live.problem
            and time.monotonic() < deadline
        ):
            pass

    def _keep_filling(self, scorer: Scorer, filled: int | None) -> None:
        """At half speed, to leave room for requests; and no longer than the scorer serves."""
        swapped_by = time.monotonic() + _RETRY_SECONDS
        while filled is not None:
            started = time.monotonic()
            filled = scorer.items.fill_cache(filled)
            time.sleep(time.monotonic() - started)
            if started > swapped_by and not (self._deployment and scorer in self._deployment.scorers):
                return

    def _vocabularies(self, bundle: Bundle) -> Vocabularies:
        """With a Redis they come from there. Those that fit in the cache are fetched whole, and only once."""
        if not self.redis:
            return from_folder(bundle)
        in_redis = self.redis.vocabularies(bundle)
        if sum(in_redis.sizes.values()) <= self._settings.vocabulary_cache_entries:
            return WholeVocabularies(in_redis)
        return CachedVocabularies(self.index_cache, in_redis)
