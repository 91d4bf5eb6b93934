"""A run's folder in the store, apart from the versions: prepared rows and the last checkpoint."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from widerank_core.errors import WiderankError
from widerank_core.files import OWNER, claim, hold, remove_unless_held
from widerank_core.hashing import digest, file_digest
from widerank_core.progress import say
from widerank_core.spec.schema import Spec
from widerank_core.storage.locations import is_url, local_file
from widerank_core.store.bundle import MANIFEST
from widerank_core.store.store import Store
from widerank_training.dataset.plan import PreparedData
from widerank_training.dataset.rows.log import log_files

_RUNS = ".checkpoints"


def run_identity(spec: Spec, previous: str | None, workers: int) -> str:
    """A checkpoint suits only a run with the same spec, data, starting point and number of workers."""
    settings = spec.model_dump_json(
        exclude={"training": {"checkpoint_seconds"}, "data": {"train", "validation"}, "export": True}
    )
    contents = [[file_digest(path) for path in paths] for paths in log_files(spec)]
    contents += [
        [file_digest(local_file(name))]
        for name in (spec.data.users, spec.data.items)
        if name and (is_url(name) or Path(name).is_file())
    ]
    return digest(f"{settings} {contents} {previous} {workers}".encode())


@contextmanager
def workspace(store: Store, identity: str, resume: bool) -> Iterator[PreparedData]:
    """The folder is removed at the end, unless the run failed with something in it that is worth keeping."""
    runs = store.root / _RUNS
    with store.locked():
        found = _resumable(runs, identity) if resume else None
        runs.mkdir(exist_ok=True)
        for folder in runs.glob("*"):
            if not PreparedData(folder).plan_file.exists():
                remove_unless_held(folder, OWNER)
        folder = found[0] if found else runs / f"{identity}-{uuid.uuid4().hex[:8]}"
        owner = found[1] if found else claim(folder)
    with _kept_on_failure(store, PreparedData(folder), owner) as prepared:
        yield prepared


def unexported_run(store: Store) -> AbstractContextManager[PreparedData] | None:
    """The latest run that trained a model and did not get to publish it."""
    with store.locked():
        runs = {
            run.final.trained / MANIFEST: run for run in map(PreparedData, (store.root / _RUNS).glob("*"))
        }
        for manifest in sorted(filter(Path.exists, runs), key=os.path.getmtime, reverse=True):
            if owner := hold(runs[manifest].folder / OWNER, exclusive=True):
                return _kept_on_failure(store, runs[manifest], owner)
    return None


@contextmanager
def _kept_on_failure(store: Store, prepared: PreparedData, owner: IO[bytes]) -> Iterator[PreparedData]:
    worth_keeping = False
    try:
        yield prepared
    except BaseException as error:
        if worth_keeping := (prepared.final.trained / MANIFEST).exists():
            say("The trained model is kept: `widerank export` publishes it, with no retraining.")
        # A mistake in the spec or the data would only come back.
        elif worth_keeping := prepared.plan_file.exists() and type(error) is not WiderankError:
            say("The checkpoint is kept: run the same command with --resume to go on.")
        raise
    finally:
        if not worth_keeping:
            shutil.rmtree(prepared.folder, ignore_errors=True)
        owner.close()
        with suppress(OSError), store.locked():
            prepared.folder.parent.rmdir()


def discard_other_runs(store: Store) -> None:
    """Once a new run is under way, the checkpoints of dead ones are only taking up space."""
    with store.locked():
        for folder in (store.root / _RUNS).glob("*"):
            remove_unless_held(folder, OWNER)


def _resumable(runs: Path, identity: str) -> tuple[Path, IO[bytes]] | None:
    others = False
    for folder in runs.glob("*"):
        if PreparedData(folder).plan_file.exists() and (owner := hold(folder / OWNER, exclusive=True)):
            if folder.name.startswith(identity):
                say("Resuming the unfinished run")
                return folder, owner
            owner.close()
            others = True
    if others:
        raise WiderankError(
            "cannot resume: the checkpoint is for another spec, other data, another live version or another "
            "number of workers. Undo the change, or train without --resume"
        )
    say("There is no checkpoint to resume from; starting at the beginning.")
    return None
