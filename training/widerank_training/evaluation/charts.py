"""The report's charts, as inline SVG."""

import io
import warnings
from collections.abc import Callable, Mapping
from typing import ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from widerank_core.column import Array
from widerank_training.metrics import curve_counts, score_bins
from widerank_training.trainer.progress import Progress

P = ParamSpec("P")

_BLUE, _GREY = "#2457c5", "#8a93a3"
_MOST_BARS = 15


def _chart(draw: Callable[P, Axes]) -> Callable[P, str]:
    def svg(*args: P.args, **kwargs: P.kwargs) -> str:
        text = io.StringIO()
        # Text stays text: the browser draws it, in any script, and a name with a $ is no formula.
        style = matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False, "font.size": 10})
        with style, warnings.catch_warnings(action="ignore", category=UserWarning):
            figure = draw(*args, **kwargs).figure
            assert isinstance(figure, Figure)
            figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return text.getvalue()[text.getvalue().index("<svg") :]

    return svg


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5, 3.6), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


@_chart
def learning_curve(progress: Progress) -> Axes:
    curve, best = progress.curve, progress.best
    assert best
    axes, epochs = _axes("Epochs", "Log loss"), [check.epochs for check in curve]
    axes.plot(epochs, [check.training_loss for check in curve], color=_GREY, label="Training rows")
    axes.plot(epochs, [check.validation_loss for check in curve], color=_BLUE, label="Validation rows")
    axes.plot([best.epochs], [best.validation_loss], "o", color=_BLUE, label="Weights kept")
    axes.legend(frameon=False)
    return axes


@_chart
def roc(labels: Array, scores: Array, weights: Array) -> Axes:
    axes = _axes("False positive rate", "True positive rate")
    positive, negative = (
        np.append(0, side / (side[-1] or 1)) for side in curve_counts(labels, scores, weights)
    )
    points = np.linspace(0, len(positive) - 1, 300).astype(int)
    axes.plot([0, 1], [0, 1], "--", color=_GREY, label="Chance")
    axes.plot(negative[points], positive[points], color=_BLUE, label="This version")
    axes.legend(frameon=False, loc="lower right")
    return axes


@_chart
def reliability(labels: Array, scores: Array, weights: Array) -> Axes:
    axes = _axes("Mean score", "Click rate")
    _, means, rates = score_bins(labels, scores, weights)
    top = max(*means, *rates)
    axes.plot([0, top], [0, top], "--", color=_GREY, label="Perfect")
    axes.plot(means, rates, "o-", color=_BLUE, label="This version")
    axes.legend(frameon=False, loc="lower right")
    return axes


@_chart
def importance(rises: Mapping[str, float]) -> Axes:
    axes, names = _axes("Rise in log loss", ""), list(rises)[:_MOST_BARS][::-1]
    labels = [name if len(name) <= 24 else f"{name[:23]}…" for name in names]
    axes.barh(range(len(names)), [rises[name] for name in names], tick_label=labels, color=_BLUE)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes
