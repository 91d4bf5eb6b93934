"""`train`, from a spec to a live version: prepare, fit, export, describe, publish, gate, promote."""

from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from widerank.outcome import Outcome
from widerank.releases import make_live
from widerank_core.errors import Refused, WiderankError
from widerank_core.inference.loaded_version import LoadedVersion
from widerank_core.inference.scorer import Scorer
from widerank_core.progress import say
from widerank_core.sources.catalog_writer import add_columns
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import REPORT, TRAINING_STATE, Bundle, Manifest
from widerank_core.store.store import Store
from widerank_export.export import Exporter
from widerank_training.dataset.plan import PreparedData
from widerank_training.dataset.prepare import prepare
from widerank_training.dataset.previous import PreviousVersion
from widerank_training.dataset.run import Run
from widerank_training.dataset.state import TrainingState
from widerank_training.evaluation.evaluate import Evaluator, measure_rows
from widerank_training.evaluation.example_requests import example_request, probes
from widerank_training.evaluation.gate import Evidence, Verdict, run_gate
from widerank_training.evaluation.insights import coverage_rates
from widerank_training.evaluation.report import write_report
from widerank_training.trainer.cluster import Cluster
from widerank_training.trainer.finish import Trained
from widerank_training.trainer.fit import fit, fit_as_worker
from widerank_training.trainer.workspace import discard_other_runs, run_identity, workspace


def run(spec: Spec, store: Store, warm_start: bool, resume: bool, promote: bool) -> Outcome:
    cluster = Cluster.join()
    if cluster and cluster.rank:
        fit_as_worker(cluster)
        return Outcome(version=None, promoted=False)
    with ExitStack() as stack:
        if cluster:
            stack.enter_context(cluster.dismissed_on_failure())
        store.check_name(spec)
        previous = _previous_version(spec, store) if warm_start else None
        workers = cluster.size if cluster else 1
        identity = run_identity(spec, previous.bundle.folder.name if previous else None, workers)
        stack.enter_context(store.created())
        prepared = stack.enter_context(workspace(store, identity, resume))
        if not prepared.plan_file.exists():
            prepare(Run(spec, prepared, previous), workers)
        discard_other_runs(store)
        version = _publish(spec, store, fit(Run(spec, prepared, previous), cluster), previous)
        verdict = _promote_if_sound(spec, store, version, prepared) if promote else Verdict()
    bundle = store.bundle(version)
    return Outcome(
        version=version,
        promoted=promote and not verdict.refusals,
        metrics=bundle.manifest.metrics,
        gate=verdict.figures,
        refusals=verdict.refusals,
        report=str(bundle.folder / REPORT),
    )


def _previous_version(spec: Spec, store: Store) -> PreviousVersion:
    if (live := store.state().live) is None:
        raise WiderankError(f"--warm-start continues from the live version, and {store.root} has none")
    say(f"Continuing from version {live}")
    return PreviousVersion(store.bundle(live), spec)


def _publish(spec: Spec, store: Store, trained: Trained, previous: PreviousVersion | None) -> int:
    with store.draft() as folder:
        bundle = _write_version(spec, trained, previous, folder)
        Scorer(LoadedVersion(bundle, 0)).replay_probes()
        with store.locked():
            if catalog := store.catalog(store.state()):
                # What the catalog lacks is said when the version is to go live.
                with suppress(WiderankError):
                    add_columns(catalog, spec)
            return store.publish(bundle)


def _write_version(spec: Spec, trained: Trained, previous: PreviousVersion | None, folder: Path) -> Bundle:
    prepared, by_position = trained.prepared, trained.position_logits
    plan, held_out = prepared.plan, prepared.held_out
    exporter = Exporter(folder, plan.layout, prepared.tables, trained.weights)
    model = exporter.float32(trained.parity_rows, trained.parity_logits)
    if spec.export.precision == "int8":
        model = exporter.int8(
            model, prepared.sample, lambda n: Evaluator(n.logits, by_position).loss(held_out)
        )
    evaluator = Evaluator(model.logits, by_position)
    logits = evaluator.logits(held_out)
    evidence = Evidence.of(held_out)
    if not evidence.is_enough:
        say("Warning: there are too few held-out rows to tell whether the model found a signal.")
    elif not evidence.shows_signal(logits):
        say("Warning: the model found no signal: on held-out rows it does not beat the constant base rate.")
    manifest = Manifest(
        created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        spec=spec,
        layout=plan.layout,
        bias=float(trained.weights.bias[0]),
        position_logits=by_position,
        hyperparameters=trained.hyperparameters.model_dump(),
        metrics=measure_rows(held_out, logits),
        training_rows=plan.training_rows,
        earlier_rows=previous.rows_so_far if previous else 0,
        rates=coverage_rates(model, held_out),
        example=example_request(spec, prepared.sample, plan.spellings),
        probes=probes(spec, prepared.sample, plan.spellings, model),
    )
    write_report(folder / REPORT, manifest, trained, evaluator, logits)
    # Copied, not moved: a run that is cut off from here on must still be able to resume.
    TrainingState(prepared.state).copy_to(folder / TRAINING_STATE)
    return Bundle.seal(folder, manifest)


def _promote_if_sound(spec: Spec, store: Store, version: int, prepared: PreparedData) -> Verdict:
    """The gate is slow, so it runs outside the lock, and again if another version went live meanwhile."""
    while True:
        live = store.state().live
        verdict = Verdict() if live is None else _gate(spec, store, version, live, prepared)
        with store.locked():
            if (state := store.state()).live == live:
                try:
                    if not verdict.refusals:
                        make_live(store, version, state.history)
                except Refused as error:
                    verdict.refusals.append(str(error))
                return verdict


def _gate(spec: Spec, store: Store, version: int, live: int, prepared: PreparedData) -> Verdict:
    def loaded(number: int) -> tuple[Bundle, Evaluator]:
        opened = LoadedVersion(store.bundle(number), number)
        return opened.bundle, Evaluator(opened.model.logits, opened.manifest.position_logits)

    try:
        return run_gate(spec, prepared, loaded(version), loaded(live))
    except WiderankError as error:
        return Verdict(refusals=[f"it cannot be compared with version {live}: {error}"])
