"""Choosing hyperparameters and training with them, alone or as one of several workers."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from widerank_core.column import Array
from widerank_core.errors import WiderankError
from widerank_core.hashing import digest
from widerank_core.io.rows import LABEL, weights_of
from widerank_core.logits import log_losses
from widerank_core.progress import say
from widerank_core.records import Record, read_record, write_record
from widerank_core.spec.loading import in_yaml
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Bundle
from widerank_training.dataset.lineage.previous import PreviousVersion
from widerank_training.dataset.plan import PreparedData
from widerank_training.dataset.prepare import prepare_refit
from widerank_training.dataset.run import Run
from widerank_training.metrics import RETRAINING_NOISE
from widerank_training.model.runtime import device_in_use, tf
from widerank_training.trainer.calibration import Calibration, fit_calibration
from widerank_training.trainer.cluster import Cluster, lost_workers_reported
from widerank_training.trainer.finish import Trained, finish, settle, validation_logits
from widerank_training.trainer.hyperparameters import Hyperparameters, candidates, doubts_statistics, refits
from widerank_training.trainer.loop import Loop
from widerank_training.trainer.progress import Check
from widerank_training.trainer.steps import Trainer
from widerank_training.trainer.tuning import Tuner
from widerank_training.trainer.warm_start import starting_parameters

_CHECKPOINTS, _JOB = "checkpoints", "job.json"
_DONE = "done"


class Job(Record):
    """What the chief has decided, for the other workers."""

    format: int = 2
    spec: Spec
    hyperparameters: Hyperparameters
    previous: Path | None
    until: Check | None  # For a refit.


def fit(run: Run, cluster: Cluster | None) -> Trained:
    """The chief's part, or the whole job on one machine."""
    say(f"Training on {device_in_use()}")
    will_refit = refits(run.spec, run.prepared.plan)
    loop = _with_validation(run, cluster, will_refit)
    progress = loop.progress
    assert progress.best
    say(f"Kept the weights from epoch {progress.best.epochs:g} of {progress.curve[-1].epochs:g}")
    settle(run, loop)
    logits = validation_logits(run, loop)
    calibration = fit_calibration(logits, run.prepared.validation)
    trained = finish(run, loop, progress, calibration)
    del loop
    if will_refit or not trained.hyperparameters.uses_statistics:
        trained = _refit(run, trained, _loss(run, logits), calibration, cluster) or trained
    if cluster:
        with lost_workers_reported():
            cluster.broadcast(_DONE)
    _say_statistics(replace(run, prepared=trained.prepared))
    return trained


def _refit(
    run: Run, first: Trained, first_loss: float, calibration: Calibration, cluster: Cluster | None
) -> Trained | None:
    """Train again as `first` did, with the validation rows or without the statistics that it did not use.

    None if it is worse on the validation rows, as when it stops on a bad step.
    """
    trial = run.prepared
    chosen = first.hyperparameters
    with_validation = refits(run.spec, trial.plan)
    run = replace(run, prepared=trial.refit)
    if not run.prepared.plan_file.exists():
        kept = [s.features for s in trial.plan.layout.target_statistics if chosen.uses_statistics]
        prepare_refit(run, trial, kept, with_validation, cluster.size if cluster else 1)
    rows = run.prepared.plan.training_rows
    say(f"Refitting on {rows:,} rows{', with the validation rows' * with_validation}")
    loop = _lead(run, chosen.but(uses_statistics=True), first.progress.best, cluster)
    settle(run, loop)
    loss = _loss(run, validation_logits(run, loop, were_counted=with_validation))
    if loss <= first_loss * (1 + RETRAINING_NOISE):
        return finish(run, loop, first.progress, calibration)
    say(f"The refit is worse on validation rows ({loss:.4f} against {first_loss:.4f}), so the fit is kept")
    shutil.rmtree(run.prepared.folder)
    return None


def _loss(run: Run, logits: Array) -> float:
    rows = run.prepared.validation
    return float(np.average(log_losses(rows[LABEL].values, logits), weights=weights_of(rows)))


def _with_validation(run: Run, cluster: Cluster | None, will_refit: bool) -> Loop:
    """The best run that stopped early on the validation rows."""
    context = run.spec, run.prepared.plan, run.previous
    options = candidates(*context)
    in_doubt = doubts_statistics(*context)
    if len(options) == 1 and not in_doubt:
        loop = _lead(run, options[0], None, cluster)
        if will_refit:
            loop.save(run.prepared.folder / _CHECKPOINTS)
        return loop
    chosen, checkpoints = Tuner(run).best_of(options, in_doubt)
    if cluster and not will_refit:
        return _lead(run, chosen, None, cluster)
    return _train(run, chosen, None, None, checkpoints)  # That only reads the finished trial back.


def _say_statistics(run: Run) -> None:
    if run.spec.target_statistics is None and not run.previous and run.spec.training.recipe != "paper":
        kept = [
            s.features if len(s.features) > 1 else s.features[0]
            for s in run.prepared.plan.layout.target_statistics
        ]
        verdict = "Kept these target statistics" if kept else "No target statistic helps on validation rows"
        say(f"{verdict}:\ntarget_statistics: {in_yaml(kept)}")


def _lead(run: Run, hyperparameters: Hyperparameters, until: Check | None, cluster: Cluster | None) -> Loop:
    """Train, together with the other workers if there are any."""
    folder = run.prepared.folder
    if cluster:
        previous = run.previous.bundle.folder.absolute() if run.previous else None
        write_record(
            folder / _JOB, Job(spec=run.spec, hyperparameters=hyperparameters, previous=previous, until=until)
        )
        with lost_workers_reported():
            cluster.broadcast(str(folder.absolute()))
    return _train(run, hyperparameters, until, cluster, folder / _CHECKPOINTS)


def fit_as_worker(cluster: Cluster) -> None:
    """Another worker's part: wait for the chief's shards, and train on its share of them."""
    say(f"Worker {cluster.rank} of {cluster.size}: waiting for the chief to prepare the rows")
    with lost_workers_reported():
        while (folder := cluster.broadcast()) != _DONE:
            if not folder:
                raise WiderankError("the chief could not prepare the rows; its own output says why")
            if not Path(folder).is_dir():
                raise WiderankError(
                    f"this worker cannot see {folder}; all workers need the store at the same path"
                )
            say(f"Training on {device_in_use()}")
            job = read_record(Path(folder) / _JOB, Job)
            previous = PreviousVersion(Bundle.open(job.previous), job.spec) if job.previous else None
            run = Run(job.spec, PreparedData(Path(folder)), previous)
            _train(run, job.hyperparameters, job.until, cluster, Path(folder) / _CHECKPOINTS)


def _train(
    run: Run,
    hyperparameters: Hyperparameters,
    until: Check | None,
    cluster: Cluster | None,
    checkpoints: Path,
) -> Loop:
    variables = starting_parameters(run, hyperparameters).map(tf.Variable)
    loop = Loop(run, hyperparameters, Trainer(run.prepared.plan.layout, variables, cluster), until)
    with lost_workers_reported():
        loop.run(checkpoints)
    if cluster:
        cluster.others_wait = True
        weights = digest("".join(digest(weight.numpy().data) for weight in variables.weights.flat()).encode())
        say(f"Worker {cluster.rank} trained on {loop.rows_trained:,} rows; weights {weights}")
    return loop
