"""Choosing settings and training with them, alone or as one of several workers."""

import math
import shutil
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
from widerank_training.fitting.arrays import fade_squares, first_arrays, matching_linear_slot
from widerank_training.fitting.cluster import Cluster, lost_workers_reported
from widerank_training.fitting.finish import Trained, finish
from widerank_training.fitting.loop import Loop
from widerank_training.fitting.model import Model
from widerank_training.fitting.settings import ROWS_TO_SEARCH_WITH, Settings, candidates
from widerank_training.preparing.plan import Prepared
from widerank_training.state import Arrays
from widerank_training.warm_start import WarmStart

_CHECKPOINTS = "checkpoints"


class Trials(Stored):
    """The held-out loss of each candidate tried so far, so that a resumed search does not repeat them."""

    format: int = 1
    losses: tuple[float, ...] = ()
    rows: int = 0

    @property
    def best(self) -> int:
        return self.losses.index(min(self.losses))


def fit(spec: Spec, prepared: Prepared, warm: WarmStart | None, cluster: Cluster | None) -> Trained:
    """The chief's part, or the whole job on one machine."""
    options = candidates(spec, prepared.plan, warm.bundle.manifest.settings if warm else None)
    settings, checkpoints = options[0], prepared.folder / _CHECKPOINTS
    if len(options) > 1:
        settings, finished = _search(spec, prepared, options, warm)
        if not cluster:  # The best trial is the model already, and only needs to be read back.
            checkpoints = finished
    if cluster:
        write_record(
            prepared.folder / "orders.json",
            Orders(spec=spec, settings=settings, warm_from=warm and warm.bundle.folder.absolute()),
        )
        with lost_workers_reported():
            cluster.from_chief(str(prepared.folder.absolute()))
    model, loop = _train(spec, prepared, settings, warm, cluster, checkpoints)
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
    _train(orders.spec, Prepared(Path(folder)), orders.settings, warm, cluster, Path(folder) / _CHECKPOINTS)


def _starting_arrays(spec: Spec, prepared: Prepared, settings: Settings, warm: WarmStart | None) -> Arrays:
    plan = prepared.plan
    arrays = first_arrays(spec, plan.layout, log_odds(plan.click_rate))
    if warm:
        warm.carry_arrays(arrays, plan.layout, prepared.tables)
        old_share = warm.rows_so_far / (warm.rows_so_far + plan.training_rows)
        fade_squares(arrays, old_share**settings.fading)
        if spec.model.has_wide:
            arrays["wide.linear"] = matching_linear_slot(arrays, settings)
    arrays["bias"] -= np.float32(plan.true_logit_offset(spec.training))
    return arrays


def _search(
    spec: Spec, prepared: Prepared, options: list[Settings], warm: WarmStart | None
) -> tuple[Settings, Path]:
    """The best settings, and the folder that holds their trial's last checkpoint.

    The search is limited by rows and not by the clock, so the choice is the same on every run.
    """
    record, model = prepared.folder / "trials.json", None
    trials = read_record(record, Trials) if record.exists() else Trials()
    for number, settings in list(enumerate(options))[len(trials.losses) :]:
        if number and trials.rows * (number + 1) / number > ROWS_TO_SEARCH_WITH:
            break
        arrays = _starting_arrays(spec, prepared, settings, warm)
        model = model or Model(prepared.plan.layout, arrays)
        model.assign(arrays)
        checkpoints = prepared.folder / f"trial-{number}"
        loop = Loop(spec, prepared, settings, model)
        with progress_bar(spec.training.epochs) as show:
            loop.run(show, checkpoints)
        assert loop.progress.best
        loss = loop.progress.best.held_out_loss
        if loss < min(trials.losses, default=math.inf):
            loop.save(checkpoints)
        trials = Trials(losses=(*trials.losses, loss), rows=trials.rows + loop.progress.rows)
        write_record(record, trials)
        for earlier in set(range(number + 1)) - {trials.best}:
            shutil.rmtree(prepared.folder / f"trial-{earlier}", ignore_errors=True)
        say(f"Settings {number + 1} of at most {len(options)}: held-out log loss {loss:.4f}")
    return options[trials.best], prepared.folder / f"trial-{trials.best}"


def _train(
    spec: Spec,
    prepared: Prepared,
    settings: Settings,
    warm: WarmStart | None,
    cluster: Cluster | None,
    checkpoints: Path,
) -> tuple[Model, Loop]:
    model = Model(prepared.plan.layout, _starting_arrays(spec, prepared, settings, warm), cluster)
    loop = Loop(spec, prepared, settings, model, cluster)
    with progress_bar(spec.training.epochs) as show, lost_workers_reported():
        loop.run(show, checkpoints)
    if cluster:
        weights = digest("".join(digest(weight.numpy().data) for weight in model.weights.values()).encode())
        rows = loop.progress.rows
        say(f"Worker {cluster.rank} of {cluster.size} trained on {rows:,} rows; weights {weights}")
    return model, loop
