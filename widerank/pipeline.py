"""`train` and `export`: from a spec to a trained model, and from that to a live version."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

from widerank.outcome import Outcome, Promotion
from widerank.publishing import publish, release
from widerank.tables import start_tables
from widerank_core.errors import WiderankError
from widerank_core.progress import say
from widerank_core.records import write_record
from widerank_core.spec.loading import apply_override, spec_from_mapping
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import MANIFEST, Bundle, Manifest, Probe
from widerank_core.store.store import Store
from widerank_training.dataset.lineage.previous import PreviousVersion
from widerank_training.dataset.prepare import prepare
from widerank_training.dataset.rows.log import with_settled_features
from widerank_training.dataset.run import Run
from widerank_training.evaluation.example_requests import example_request, probe_requests
from widerank_training.evaluation.report import write_training_notes
from widerank_training.trainer.cluster import Cluster
from widerank_training.trainer.finish import Trained
from widerank_training.trainer.fit import fit, fit_as_worker
from widerank_training.trainer.workspace import discard_other_runs, run_identity, unexported_run, workspace


def train(spec: Spec, store: Store, warm_from: int | None, resume: bool, promotion: Promotion) -> Outcome:
    return release(store, train_version(spec, store, warm_from, resume), promotion, warm_from)


def train_version(spec: Spec, store: Store, warm_from: int | None, resume: bool) -> int | None:
    """Returns the published version. Only the chief of a cluster has one."""
    cluster = Cluster.join()
    if cluster and cluster.rank:
        fit_as_worker(cluster)
        return None
    with ExitStack() as stack:
        if cluster:
            stack.enter_context(cluster.release_workers_on_failure())
        store.check_name(spec)
        _check_label_event(spec)
        earlier = store.bundle(warm_from, training_state=True) if warm_from else None
        spec = with_settled_features(spec, earlier.manifest.spec if earlier else None)
        previous = PreviousVersion(earlier, spec) if earlier else None
        if previous:
            say(f"Continuing from version {warm_from}")
        workers = cluster.size if cluster else 1
        identity = run_identity(spec, previous.bundle.folder.name if previous else None, workers)
        stack.enter_context(store.created())
        run = Run(
            spec, stack.enter_context(workspace(store, identity, resume)), previous, _recent_manifests(store)
        )
        if not run.prepared.plan_file.exists():
            prepare(run, workers)
        discard_other_runs(store)
        version = publish(store, _describe(run, fit(run, cluster)), spec)
    start_tables(store, spec)
    return version


def _check_label_event(spec: Spec) -> None:
    if spec.is_label_event_unclear and any(not feature.event for feature in spec.live_features.values()):
        raise WiderankError(
            f"live features would count clicks in place of the label {spec.label.column}. Say which event it "
            f"is, as in `label: {{column: {spec.label.column}, event: {spec.label.column}}}`"
        )
    if not spec.label.event:
        say(f"The label stands for the event `{spec.label_event}` in feedback; label.event names another")


def export(store: Store, version: int | None, overrides: Sequence[str], promotion: Promotion) -> Outcome:
    """From that version. By default, from the run whose export failed, or else from the live version."""
    if other := next((text for text in overrides if apply_override(text, {})[0] != "export"), None):
        raise WiderankError(f"--set {other}: without training, only keys under `export` can change")
    with ExitStack() as stack:
        if version is None and (kept := unexported_run(store)):
            trained = Bundle.open(stack.enter_context(kept).final.trained)
            say(f"Exporting the model that was trained at {trained.manifest.created}")
        else:
            trained = store.bundle(store.live_version() if version is None else version, training_state=True)
            trained.hold(trained)
            trained.verify(training_state=True)
            say(f"Exporting version {trained.folder.name} again")
        spec = spec_from_mapping(trained.manifest.spec.model_dump(mode="json"), overrides)
        published = publish(store, trained, spec)
    return release(store, published, promotion)


def _recent_manifests(store: Store) -> list[Manifest]:
    """A damaged version does not stop a run."""
    manifests = []
    for version in {*store.state().serving, *store.versions()[-5:]}:
        with suppress(WiderankError):
            manifests.append(store.manifest(version))
    return manifests


def _describe(run: Run, trained: Trained) -> Bundle:
    """Give the trained model a manifest. What depends on the exported graphs is still empty."""
    spec = run.spec
    prepared = trained.prepared
    plan = prepared.plan
    sample = prepared.sample
    manifest = Manifest(
        created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        spec=spec,
        layout=plan.layout,
        bias=trained.bias,
        logit_scale=trained.logit_scale,
        position_logits=trained.position_logits,
        hyperparameters=trained.hyperparameters.model_dump(exclude={"uses_statistics"}),
        metrics={},
        training_rows=plan.training_rows,
        earlier_rows=run.previous.rows_so_far if run.previous else 0,
        data=plan.data,
        rates={},
        example=example_request(spec, sample, plan.spellings),
        probes=tuple(
            Probe(request=request, scores=()) for request in probe_requests(spec, sample, plan.spellings)
        ),
    )
    write_training_notes(spec, trained)
    write_record(prepared.trained / MANIFEST, manifest)
    return Bundle(prepared.trained, manifest)
