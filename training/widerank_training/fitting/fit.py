"""Choosing settings and training with them, alone or as one of several workers."""

import math
from pathlib import Path

import numpy as np

from widerank_core.bundle import Bundle
from widerank_core.errors import WiderankError
from widerank_core.files import read_record, write_record
from widerank_core.hashing import digest
from widerank_core.layout import Stored
from widerank_core.logits import log_odds
from widerank_core.progress import progress_bar, say
from widerank_core.spec import Spec
from widerank_training.fitting.arrays import first_arrays, matching_linear_slot
from widerank_training.fitting.cluster import Cluster, lost_workers_reported
from widerank_training.fitting.finish import Trained, finish
from widerank_training.fitting.loop import Loop
from widerank_training.fitting.model import Model
from widerank_training.fitting.settings import Settings, candidates
from widerank_training.preparing.plan import Prepared
from widerank_training.state import Arrays
from widerank_training.warm_start import WarmStart

_TRIALS = "trials.json"


class Trials(Stored):
    """The held-out loss of each candidate tried so far, so that a resumed search does not repeat them."""

    format: int = 1
    losses: tuple[float, ...] = ()


def fit(spec: Spec, prepared: Prepared, warm: WarmStart | None, cluster: Cluster | None) -> Trained:
    """The chief's part, or the whole job on one machine."""
    options = candidates(spec, sum(prepared.plan.shard_rows), warm.bundle.manifest.settings if warm else None)
    settings = _search(spec, prepared, options) if len(options) > 1 else options[0]
    if cluster:
        write_record(
            prepared.folder / "orders.json",
            Orders(spec=spec, settings=settings, warm_from=warm and warm.bundle.folder.absolute()),
        )
        with lost_workers_reported():
            cluster.from_chief(str(prepared.folder.absolute()))
    model, loop = _train(spec, prepared, settings, warm, cluster)
    assert loop.progress.best
    say(f"Kept the weights from epoch {loop.progress.best.epochs:g} of {loop.progress.curve[-1].epochs:g}")
    return finish(spec, prepared, settings, model, loop)


class Orders(Stored):
    """What the chief has decided, for the other workers."""

    format: int = 1
    spec: Spec
    settings: Settings
    warm_from: Path | None


def assist(cluster: Cluster) -> None:
    """Another worker's part: wait for the chief's shards, and train on its share of them."""
    say(f"Worker {cluster.rank} of {cluster.size}: waiting for the chief to prepare the rows")
    with lost_workers_reported():
        folder = cluster.from_chief()
    if not folder:
        raise WiderankError("the chief could not prepare the rows; its own output says why")
    if not Path(folder).is_dir():
        raise WiderankError(f"this worker cannot see {folder}; all workers need the store at the same path")
    orders = read_record(Path(folder) / "orders.json", Orders)
    warm = WarmStart(Bundle.open(orders.warm_from), orders.spec) if orders.warm_from else None
    _train(orders.spec, Prepared(Path(folder)), orders.settings, warm, cluster)


def _starting_arrays(spec: Spec, prepared: Prepared, settings: Settings, warm: WarmStart | None) -> Arrays:
    plan = prepared.plan
    arrays = first_arrays(spec, plan.layout, log_odds(plan.click_rate))
    if warm:
        warm.carry_arrays(arrays, plan.layout, prepared.tables)
        if spec.model.has_wide:
            arrays["wide.linear"] = matching_linear_slot(arrays, settings)
    arrays["bias"] -= np.float32(math.log(spec.training.negative_rate))
    return arrays


def _search(spec: Spec, prepared: Prepared, options: list[Settings]) -> Settings:
    """Each trial is limited by steps and not by the clock, so the choice is the same on every run."""
    record = prepared.folder / _TRIALS
    losses = list(read_record(record, Trials).losses) if record.exists() else []
    model = Model(prepared.plan.layout, _starting_arrays(spec, prepared, options[0], None))
    for settings in options[len(losses) :]:
        model.assign(_starting_arrays(spec, prepared, settings, None))
        loop = Loop(spec, prepared, settings, model)
        with progress_bar(spec.training.epochs) as show:
            loop.run(show)
        assert loop.progress.best
        losses.append(loop.progress.best.held_out_loss)
        write_record(record, Trials(losses=tuple(losses)))
        say(f"Settings {len(losses)} of {len(options)}: held-out log loss {losses[-1]:.4f}")
    return options[int(np.argmin(losses))]


def _train(
    spec: Spec, prepared: Prepared, settings: Settings, warm: WarmStart | None, cluster: Cluster | None
) -> tuple[Model, Loop]:
    model = Model(prepared.plan.layout, _starting_arrays(spec, prepared, settings, warm), cluster)
    loop = Loop(spec, prepared, settings, model, cluster)
    with progress_bar(spec.training.epochs) as show, lost_workers_reported():
        loop.run(show, prepared.folder / "checkpoints")
    if cluster:
        weights = digest("".join(digest(weight.numpy().data) for weight in model.weights.values()).encode())
        say(
            f"Worker {cluster.rank} of {cluster.size} trained on {loop.progress.rows:,} rows; weights {weights}"
        )
    return model, loop
