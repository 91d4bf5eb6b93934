"""From a trained model to a version: export, measure, publish, gate and promote."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from widerank.outcome import Outcome
from widerank.releases import make_live, prepare_tables
from widerank_core.column import Array, slice_rows
from widerank_core.errors import Refused, WiderankError
from widerank_core.features.target_statistics import CountTable
from widerank_core.inference.loaded_version import LoadedVersion
from widerank_core.inference.onnx_model import OnnxModel
from widerank_core.inference.scorer import Scorer
from widerank_core.live.state import LiveState
from widerank_core.progress import say
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import REPORT, TRAINING_STATE, Bundle, write_vocabularies
from widerank_core.store.store import Store
from widerank_core.weights import Weights
from widerank_export.export import Exporter, TooCoarse
from widerank_training.dataset.state import TrainingState
from widerank_training.evaluation.evaluate import Evaluator, measure_rows
from widerank_training.evaluation.evidence import Evidence
from widerank_training.evaluation.example_requests import scored_probe
from widerank_training.evaluation.gate import Verdict, run_gate
from widerank_training.evaluation.insights import coverage_rates
from widerank_training.evaluation.report import write_report
from widerank_training.model.parameters import served_weights
from widerank_training.model.predictor import tensorflow_logits
from widerank_training.trainer.distillation import Teacher, distilled

_PARITY_ROWS = 5_000

Promotion = Literal["if it passes", "if it passes and no experiment runs", "never"]


def publish(store: Store, trained: Bundle, spec: Spec) -> int:
    """`spec` is the trained model's, but for how to export it."""
    with store.draft() as folder:
        bundle = _write_version(folder, trained, spec)
        Scorer(LoadedVersion(bundle, 0)).replay_probes()
        with store.locked():
            with suppress(WiderankError):  # What a table lacks is said when the version is to go live.
                prepare_tables(store.tables(store.state()), spec)
            return store.publish(bundle)


def _write_version(folder: Path, trained: Bundle, spec: Spec) -> Bundle:
    state, manifest = TrainingState.of(trained), trained.manifest
    (model, student), test_rows = _export(folder, trained, spec), state.sample("test", spec)
    evaluator, evidence = Evaluator(model.logits, manifest.position_logits), Evidence.of(test_rows)
    logits = evaluator.logits(test_rows)
    if not evidence.is_enough:
        say("Warning: there are too few test rows to tell whether the model found a signal.")
    elif not evidence.shows_signal(logits):
        say("Warning: the model found no signal: on test rows it does not beat the constant base rate.")
    measured = {
        "spec": spec,
        "student": student,
        "metrics": measure_rows(test_rows, logits),
        "rates": coverage_rates(model, test_rows),
        "probes": tuple(scored_probe(spec, probe.request, model) for probe in manifest.probes),
    }
    manifest = manifest.model_copy(update=measured)
    state.copy_to(folder / TRAINING_STATE)
    write_report(folder, manifest, model, test_rows, logits)
    return Bundle.seal(folder, manifest)


def _export(folder: Path, trained: Bundle, spec: Spec) -> tuple[OnnxModel, tuple[int, ...]]:
    """Also returns the student's layers, if one is served."""
    state, manifest, tables = TrainingState.of(trained), trained.manifest, trained.vocabulary_tables()
    weights, validation = served_weights(trained), state.sample("validation", spec)
    write_vocabularies(folder, tables)
    (counts := CountTable.load(trained.folder)).save(folder)
    LiveState.load(trained.folder).save(folder)
    teacher, training = (
        Teacher(spec, manifest.layout, tables, counts, weights),
        state.sample("training", spec),
    )

    def export(weights: Weights[Array]) -> OnnxModel:
        exporter, rows = (
            Exporter(folder, manifest.layout, tables, weights),
            slice_rows(validation, 0, _PARITY_ROWS),
        )
        model = exporter.float32(rows, tensorflow_logits(manifest.layout, tables, counts, weights, rows))
        if spec.export.precision == "float32":
            return model
        return exporter.int8(
            model, training, lambda of: Evaluator(of.logits, manifest.position_logits).loss(validation)
        )

    if student := distilled(teacher, training, state.sample("test", spec)):
        try:
            return export(student), tuple(len(layer.bias) for layer in student.layers[:-1])
        except TooCoarse:
            if isinstance(spec.export.distill, tuple):
                raise
            say("The student loses too much in int8, so the trained layers are served")
    return export(weights), ()


def release(store: Store, version: int, promotion: Promotion) -> Outcome:
    verdict = _promote_if_sound(store, version, promotion)
    if verdict and verdict.refusals:
        say("\n- ".join([f"Version {version} is kept but not promoted:", *verdict.refusals]))
    bundle = store.bundle(version)
    return Outcome(
        version=version,
        promoted=bool(verdict and not verdict.refusals),
        metrics=bundle.manifest.metrics,
        gate=verdict.figures if verdict else {},
        refusals=verdict.refusals if verdict else [],
        report=str(bundle.folder / REPORT),
    )


def _promote_if_sound(store: Store, version: int, promotion: Promotion) -> Verdict | None:
    """The gate is slow, so it runs outside the lock, and again if what serves has changed meanwhile."""
    while promotion != "never":
        before = store.state()
        if before.experiment and promotion != "if it passes":
            say(f"Experiment {before.experiment.number} is running, and a promotion would change its control")
            break
        verdict = _gate(store, version, before.live)
        with store.locked():
            if (state := store.state()).serving == before.serving:
                try:
                    if not verdict.refusals:
                        make_live(store, version, state.history)
                except Refused as error:
                    verdict.refusals.append(str(error))
                return verdict
    return None


def _gate(store: Store, version: int, live: int | None) -> Verdict:
    new = LoadedVersion(store.bundle(version), version)
    try:
        with store.draft() as scratch:
            return run_gate(new, None if live is None else LoadedVersion(store.bundle(live), live), scratch)
    except WiderankError as error:
        return Verdict(refusals=[f"it cannot be compared with version {live}: {error}"])
