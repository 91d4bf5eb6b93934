"""A version's report: one HTML file that needs nothing else."""

from pathlib import Path

import jinja2
import numpy as np

from widerank_core.column import Table
from widerank_core.io.rows import LABEL, weights_of
from widerank_core.logits import sigmoid
from widerank_core.model.onnx_model import OnnxModel
from widerank_core.records import Record, read_record, write_record
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import REPORT, TRAINING_STATE, Manifest
from widerank_training.evaluation import charts, insights
from widerank_training.evaluation.evaluate import Evaluator, Logits
from widerank_training.trainer.finish import Trained
from widerank_training.trainer.progress import Progress

_NOTES = "notes.json"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
)


class TrainingNotes(Record):
    """What only the training run can tell the report. Versions of format 1 have none."""

    format: int = 1
    progress: Progress
    zeroed_share: float | None
    memorised: list[insights.Memorised]


def write_training_notes(spec: Spec, trained: Trained) -> None:
    prepared = trained.prepared
    wide = trained.wide
    memorised = []
    if wide is not None:
        memorised = insights.strongest_crosses(
            spec, prepared.plan.layout, wide, prepared.sample, prepared.plan.spellings
        )
    notes = TrainingNotes(progress=trained.progress, zeroed_share=trained.zeroed_share, memorised=memorised)
    write_record(prepared.state.folder / _NOTES, notes)


class Report:
    """Everything but the version's number and the gate's verdict, which are known last."""

    def __init__(
        self, folder: Path, manifest: Manifest, model: OnnxModel, test_rows: Table, logits: Logits
    ) -> None:
        notes_file = folder / TRAINING_STATE / _NOTES
        notes = read_record(notes_file, TrainingNotes) if notes_file.exists() else None
        labels = test_rows[LABEL].values
        weights = weights_of(test_rows)
        rises = insights.importances(
            manifest.spec, Evaluator(model.logits, manifest.position_logits), test_rows
        )
        self._parts = {
            "notes": notes,
            "learning_curve": notes and charts.learning_curve(notes.progress),
            "roc": charts.roc(labels, sigmoid(logits.served), weights),
            "reliability": charts.reliability(labels, sigmoid(logits.as_shown), weights),
            "importance": charts.importance(rises),
            "rises": rises,
            "statistics": insights.statistic_importances(model, manifest.position_logits, test_rows),
            "newcomers": insights.new_and_returning(manifest.spec, model, test_rows, logits),
        }

    def write(self, folder: Path, manifest: Manifest, version: int) -> None:
        page = _TEMPLATES.get_template("report.html").render(
            self._parts, manifest=manifest, version=version, exp=np.exp
        )
        (folder / REPORT).write_text(page, encoding="utf-8")
