"""`train`, from a spec to a live version: prepare, fit, export, describe, publish, judge, promote."""

from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from widerank.outcome import Outcome
from widerank.releases import make_live
from widerank_core.bundle import REPORT, TRAINING_STATE, Bundle, Manifest
from widerank_core.errors import Refused, WiderankError
from widerank_core.progress import say
from widerank_core.spec import Spec
from widerank_core.store import Store
from widerank_export.export import Exporter
from widerank_service.scoring.model import Model
from widerank_service.scoring.scorer import Scorer
from widerank_training.describing.examples import example_request, probes
from widerank_training.describing.insights import coverage_rates
from widerank_training.describing.report import write_report
from widerank_training.fitting.cluster import Cluster
from widerank_training.fitting.finish import Trained
from widerank_training.fitting.fit import assist, fit
from widerank_training.items import add_columns
from widerank_training.judging.gate import Evidence, Verdict, judge
from widerank_training.judging.scored import Judged, metrics_of
from widerank_training.preparing.plan import Prepared
from widerank_training.preparing.prepare import prepare
from widerank_training.state import TrainingState
from widerank_training.warm_start import WarmStart
from widerank_training.workspace import discard_other_runs, run_identity, workspace


def run(spec: Spec, store: Store, warm_start: bool, resume: bool, promote: bool) -> Outcome:
    cluster = Cluster.join()
    if cluster and cluster.rank:
        assist(cluster)
        return Outcome(version=None, promoted=False)
    with ExitStack() as stack:
        if cluster:
            stack.enter_context(cluster.dismissed_on_failure())
        store.check_name(spec)
        warm = _warm_start(spec, store) if warm_start else None
        workers = cluster.size if cluster else 1
        identity = run_identity(spec, warm.bundle.folder.name if warm else None, workers)
        stack.enter_context(store.created())
        prepared = stack.enter_context(workspace(store, identity, resume))
        if not prepared.plan_file.exists():
            prepare(spec, prepared, warm, workers)
        discard_other_runs(store)
        version = _publish(spec, store, fit(spec, prepared, warm, cluster), warm)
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


def _warm_start(spec: Spec, store: Store) -> WarmStart:
    if (live := store.state().live) is None:
        raise WiderankError(f"--warm-start continues from the live version, and {store.root} has none")
    say(f"Continuing from version {live}")
    return WarmStart(store.bundle(live), spec)


def _publish(spec: Spec, store: Store, trained: Trained, warm: WarmStart | None) -> int:
    with store.draft() as folder:
        bundle = _write_version(spec, trained, warm, folder)
        Scorer(Model(bundle, 0)).replay_probes()
        with store.locked():
            if catalog := store.catalog(store.state()):
                # What the catalog lacks is said when the version is to go live.
                with suppress(WiderankError):
                    add_columns(catalog, spec)
            return store.publish(bundle)


def _write_version(spec: Spec, trained: Trained, warm: WarmStart | None, folder: Path) -> Bundle:
    prepared, by_position = trained.prepared, trained.position_logits
    plan, held_out = prepared.plan, prepared.held_out
    exporter = Exporter(folder, plan.layout, prepared.tables, trained.weights)
    network = exporter.float32(trained.parity_rows, trained.parity_logits)
    if spec.export.precision == "int8":
        network = exporter.int8(
            network, prepared.sample, lambda n: Judged(n.logits, by_position).loss(held_out)
        )
    model = Judged(network.logits, by_position)
    logits = model.logits(held_out)
    evidence = Evidence.of(held_out)
    if not evidence.is_enough:
        say("Warning: there are too few held-out rows to tell whether the model found a signal.")
    elif not evidence.shows_signal(logits):
        say("Warning: the model found no signal: on held-out rows it does not beat the constant base rate.")
    manifest = Manifest(
        created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        spec=spec,
        layout=plan.layout,
        bias=trained.weights.bias,
        position_logits=by_position,
        settings=trained.settings.model_dump(),
        metrics=metrics_of(held_out, logits),
        training_rows=plan.training_rows,
        earlier_rows=warm.rows_so_far if warm else 0,
        rates=coverage_rates(network, held_out),
        example=example_request(spec, prepared.sample, plan.spellings),
        probes=probes(spec, prepared.sample, plan.spellings, network),
    )
    write_report(folder / REPORT, manifest, trained, model, logits)
    # Copied, not moved: a run that is cut off from here on must still be able to resume.
    TrainingState(prepared.state).copy_to(folder / TRAINING_STATE)
    return Bundle.seal(folder, manifest)


def _promote_if_sound(spec: Spec, store: Store, version: int, prepared: Prepared) -> Verdict:
    """Judging is slow, so it happens outside the lock, and again if another version went live meanwhile."""
    while True:
        live = store.state().live
        verdict = Verdict() if live is None else _judge(spec, store, version, live, prepared)
        with store.locked():
            if (state := store.state()).live == live:
                try:
                    if not verdict.refusals:
                        make_live(store, version, state.history)
                except Refused as error:
                    verdict.refusals.append(str(error))
                return verdict


def _judge(spec: Spec, store: Store, version: int, live: int, prepared: Prepared) -> Verdict:
    def loaded(number: int) -> tuple[Bundle, Judged]:
        model = Model(store.bundle(number), number)
        return model.bundle, Judged(Scorer(model).logits, model.manifest.position_logits)

    try:
        return judge(spec, prepared, loaded(version), loaded(live))
    except WiderankError as error:
        return Verdict(refusals=[f"it cannot be compared with version {live}: {error}"])
