"""From a trained model to a version: export, measure, gate, publish and promote."""

from contextlib import suppress
from pathlib import Path

from widerank.days import keep_pending_days
from widerank.outcome import Outcome, Promotion
from widerank.releases import making_live, prepare_tables
from widerank_core.column import Array, Table, slice_rows
from widerank_core.errors import Refused, WiderankError
from widerank_core.features.target_statistics import CountTable
from widerank_core.live.state import LiveState
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.model.onnx_model import OnnxModel
from widerank_core.progress import say
from widerank_core.ranking.scorer import Scorer
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import REPORT, TRAINING_STATE, Bundle, Verdict, write_vocabularies
from widerank_core.store.state import StoreState
from widerank_core.store.store import Changes, Store
from widerank_core.weights import Weights
from widerank_export.export import Exporter, TooCoarse
from widerank_training.dataset.lineage.state import TrainingState
from widerank_training.evaluation.evaluate import Evaluator, measure_rows
from widerank_training.evaluation.evidence import Evidence, digest_of_rows
from widerank_training.evaluation.example_requests import scored_probe
from widerank_training.evaluation.gate import run_gate
from widerank_training.evaluation.insights import coverage_rates
from widerank_training.evaluation.report import Report
from widerank_training.model.parameters import served_weights
from widerank_training.model.predictor import tensorflow_logits
from widerank_training.trainer.distillation import Teacher, distilled

_PARITY_ROWS = 5_000


def publish(store: Store, trained: Bundle, spec: Spec) -> int:
    """`spec` is the trained model's, but for how to export it."""
    with store.draft() as folder:
        bundle, report = _write_version(folder, trained, spec)
        Scorer(LoadedVersion(bundle, 0)).replay_probes()
        # What a table lacks is said when the version is to go live.
        with store.locked(), suppress(WiderankError):
            prepare_tables(store, store.tables(store.state()), spec)
        version = store.take_number(spec)
        manifest = bundle.manifest.model_copy(
            update={"verdict": _gate(store, bundle, version, store.state().live)}
        )
        report.write(folder, manifest, version)
        store.publish(Bundle.seal(folder, manifest), version)
        return version


def _write_version(folder: Path, trained: Bundle, spec: Spec) -> tuple[Bundle, Report]:
    state = TrainingState.of(trained)
    manifest = trained.manifest
    test_rows = state.sample("test", spec)
    model, student = _export(folder, trained, spec, test_rows)
    logits = Evaluator(model.logits, manifest.position_logits).logits(test_rows)
    _warn_without_signal(Evidence.of(test_rows), logits.as_shown)
    measured = {
        "spec": spec,
        "student": student,
        "metrics": measure_rows(test_rows, logits),
        "test_rows": digest_of_rows(test_rows),
        "rates": coverage_rates(model, test_rows),
        "probes": tuple(scored_probe(spec, probe.request, model) for probe in manifest.probes),
    }
    manifest = manifest.model_copy(update=measured)
    state.copy_to(folder / TRAINING_STATE)
    return Bundle.seal(folder, manifest), Report(folder, manifest, model, test_rows, logits)


def _warn_without_signal(evidence: Evidence, logits: Array) -> None:
    if evidence.is_enough and evidence.shows_signal(logits):
        return
    if evidence.could_hide_signal(logits):
        say("Warning: there are too few test rows to tell whether the model found a signal.")
    else:
        say("Warning: the model found no signal: on test rows it does not beat the constant base rate.")


def _export(folder: Path, trained: Bundle, spec: Spec, test_rows: Table) -> tuple[OnnxModel, tuple[int, ...]]:
    """Also returns the student's layers, if one is served."""
    state = TrainingState.of(trained)
    manifest = trained.manifest
    tables = trained.vocabulary_tables()
    weights = served_weights(trained)
    validation = state.sample("validation", spec)
    write_vocabularies(folder, tables)
    (counts := CountTable.load(trained.folder)).save(folder)
    LiveState.load(trained.folder).save(folder)
    teacher = Teacher(spec, manifest.layout, tables, counts, weights)
    training = state.sample("training", spec)

    def export(weights: Weights[Array]) -> OnnxModel:
        exporter = Exporter(folder, manifest.layout, tables, weights)
        rows = slice_rows(validation, 0, _PARITY_ROWS)
        model = exporter.float32(rows, tensorflow_logits(manifest.layout, tables, counts, weights, rows))
        if spec.export.precision == "float32":
            return model
        return exporter.int8(
            model, training, lambda of: Evaluator(of.logits, manifest.position_logits).loss(validation)
        )

    if student := distilled(teacher, training, test_rows):
        try:
            return export(student), tuple(len(layer.bias) for layer in student.layers[:-1])
        except TooCoarse:
            if isinstance(spec.export.distill, tuple):
                raise
            say("The student loses too much in int8, so the trained layers are served")
    return export(weights), ()


def release(store: Store, version: int | None, promotion: Promotion, parent: int | None = None) -> Outcome:
    """`parent` is the version that it continues."""
    if version is None:
        return Outcome(version=None, promoted=False)
    verdict = _promote_if_sound(store, version, promotion, parent)
    if verdict and verdict.refusals:
        say("\n- ".join([f"Version {version} is kept but not promoted:", *verdict.refusals]))
    elif verdict:
        keep_pending_days(store)
    bundle = store.bundle(version)
    return Outcome(
        version=version,
        promoted=bool(verdict and not verdict.refusals),
        metrics=bundle.manifest.metrics,
        gate=dict(verdict.figures) if verdict else {},
        refusals=list(verdict.refusals) if verdict else [],
        report=str(bundle.folder / REPORT),
    )


def _promote_if_sound(store: Store, version: int, promotion: Promotion, parent: int | None) -> Verdict | None:
    """The gate is slow, so it runs outside the lock, and again if another version has gone live meanwhile."""
    verdict = store.manifest(version).verdict
    assert verdict

    def obstacle(state: StoreState) -> str | None:
        if promotion is not Promotion.UNATTENDED or state.live == version:
            return None
        if state.experiment:
            return (
                f"Experiment {state.experiment.number} is running, and a promotion would change its control"
            )
        return (
            None
            if state.live == parent
            else f"Version {state.live} went live during this run, and stays live"
        )

    def promote(state: StoreState) -> Changes:
        assert verdict
        is_sound = state.live == verdict.against and not verdict.refusals and not obstacle(state)
        return making_live(store, state, version, state.history) if is_sound else {}

    while promotion is not Promotion.NEVER:
        try:
            state = store.change(promote)
        except Refused as error:
            return verdict.model_copy(update={"refusals": (str(error),)})
        if reason := obstacle(state):
            say(reason)
            break
        if state.live in (version, verdict.against):
            return verdict
        verdict = _gate(store, store.bundle(version, training_state=True), version, state.live)
    return None


def _gate(store: Store, bundle: Bundle, version: int, live: int | None) -> Verdict:
    new = LoadedVersion(bundle, version)
    try:
        with store.draft() as scratch:
            old = None if live is None else LoadedVersion(store.bundle(live, training_state=True), live)
            return run_gate(new, old, scratch)
    except WiderankError as error:
        return Verdict(against=live, refusals=(f"it cannot be compared with version {live}: {error}",))
