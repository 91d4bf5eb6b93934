"""A version's report: one HTML file that needs nothing else."""

from pathlib import Path

import jinja2
import numpy as np

from widerank_core.column import Array
from widerank_core.io.rows import LABEL, weights_of
from widerank_core.logits import sigmoid
from widerank_core.store.bundle import Manifest
from widerank_training.evaluation import charts, insights
from widerank_training.evaluation.evaluate import Evaluator
from widerank_training.trainer.finish import Trained

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
)


def write_report(
    path: Path, manifest: Manifest, trained: Trained, model: Evaluator, held_out_logits: Array
) -> None:
    prepared, wide = trained.prepared, trained.weights.wide
    outcomes = (prepared.held_out[LABEL].values, sigmoid(held_out_logits), weights_of(prepared.held_out))
    rises = insights.importances(manifest.spec, model, prepared.held_out)
    memorised = []
    if wide is not None:
        memorised = insights.strongest_crosses(
            manifest.spec, manifest.layout, wide, prepared.sample, prepared.plan.spellings
        )
    page = _TEMPLATES.get_template("report.html").render(
        manifest=manifest,
        learning_curve=charts.learning_curve(trained.progress),
        roc=charts.roc(*outcomes),
        reliability=charts.reliability(*outcomes),
        importance=charts.importance(rises),
        rises=rises,
        zeroed=trained.zeroed_share,
        memorised=memorised,
        exp=np.exp,
    )
    path.write_text(page, encoding="utf-8")
