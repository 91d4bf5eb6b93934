"""Choosing hyperparameters and training with them, alone or as one of several workers."""

from pathlib import Path

from widerank_core.errors import WiderankError
from widerank_core.hashing import digest
from widerank_core.progress import say
from widerank_core.records import Record, read_record, write_record
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Bundle
from widerank_training.dataset.plan import PreparedData
from widerank_training.dataset.previous import PreviousVersion
from widerank_training.dataset.run import Run
from widerank_training.model.runtime import device_in_use, tf
from widerank_training.trainer.cluster import Cluster, lost_workers_reported
from widerank_training.trainer.finish import Trained, finish
from widerank_training.trainer.hyperparameters import Hyperparameters, candidates
from widerank_training.trainer.loop import Loop
from widerank_training.trainer.steps import Trainer
from widerank_training.trainer.tuning import tune
from widerank_training.trainer.warm_start import starting_parameters

_CHECKPOINTS, _JOB = "checkpoints", "job.json"


class Job(Record):
    """What the chief has decided, for the other workers."""

    format: int = 2
    spec: Spec
    hyperparameters: Hyperparameters
    previous: Path | None


def fit(run: Run, cluster: Cluster | None) -> Trained:
    """The chief's part, or the whole job on one machine."""
    say(f"Training on {device_in_use()}")
    prepared, options = run.prepared, candidates(run.spec, run.prepared.plan, run.previous)
    chosen, checkpoints = options[0], prepared.folder / _CHECKPOINTS
    if len(options) > 1:
        chosen, finished = tune(run, options)
        if not cluster:  # The best trial is the model already, and only needs to be read back.
            checkpoints = finished
    if cluster:
        previous = run.previous.bundle.folder.absolute() if run.previous else None
        write_record(prepared.folder / _JOB, Job(spec=run.spec, hyperparameters=chosen, previous=previous))
        with lost_workers_reported():
            cluster.broadcast(str(prepared.folder.absolute()))
    return finish(run.spec, prepared, _train(run, chosen, cluster, checkpoints))


def fit_as_worker(cluster: Cluster) -> None:
    """Another worker's part: wait for the chief's shards, and train on its share of them."""
    say(f"Worker {cluster.rank} of {cluster.size}: waiting for the chief to prepare the rows")
    with lost_workers_reported():
        folder = cluster.broadcast()
    if not folder:
        raise WiderankError("the chief could not prepare the rows; its own output says why")
    if not Path(folder).is_dir():
        raise WiderankError(f"this worker cannot see {folder}; all workers need the store at the same path")
    say(f"Training on {device_in_use()}")
    job = read_record(Path(folder) / _JOB, Job)
    previous = PreviousVersion(Bundle.open(job.previous), job.spec) if job.previous else None
    run = Run(job.spec, PreparedData(Path(folder)), previous)
    _train(run, job.hyperparameters, cluster, Path(folder) / _CHECKPOINTS)


def _train(run: Run, hyperparameters: Hyperparameters, cluster: Cluster | None, checkpoints: Path) -> Loop:
    variables = starting_parameters(run, hyperparameters).map(tf.Variable)
    loop = Loop(run, hyperparameters, Trainer(run.prepared.plan.layout, variables, cluster))
    with lost_workers_reported():
        loop.run(checkpoints)
    if cluster:
        weights = digest("".join(digest(weight.numpy().data) for weight in variables.weights.flat()).encode())
        say(f"Worker {cluster.rank} trained on {loop.rows_trained:,} rows; weights {weights}")
    return loop
