"""`evaluate`: a version's metrics on files, by slices, and against another version or a column of scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widerank_core.column import Array, Column, Table, concat_rows, row_count, take_rows
from widerank_core.errors import BadValue, WiderankError
from widerank_core.features.kinds.number import Number
from widerank_core.files import scratch_folder
from widerank_core.io.cells import ArrowCells
from widerank_core.io.labelled import labelled_sources, read_labelled
from widerank_core.io.logs import open_logs, say_remarks
from widerank_core.io.rows import GROUP, LABEL, POSITION, REQUEST, TIME, WEIGHT, Source, weights_of
from widerank_core.live.replay import Replay
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.progress import progress_bar, say
from widerank_core.spec.schema import Spec
from widerank_training.dataset.checks.unfamiliar import UnfamiliarValues
from widerank_training.evaluation.comparison import differences
from widerank_training.evaluation.evaluate import Evaluator, Logits, measure_rows, on_equal_terms
from widerank_training.evaluation.slices import Slicer

_LOGIT, _OTHER = "#logit", "#other"
_RANKING_METRICS = ("rows", "auc", "pr_auc", "groups", "group_auc", "ndcg")
_LEAST_PROBABILITY = 1e-15

Reading = tuple[LoadedVersion, Spec]  # A version, and its spec with how these files are written.


def evaluate(
    paths: Sequence[Path], own: Reading, by: Sequence[str], against: Reading | str | None
) -> dict[str, Any]:
    slicers = {f"#by {column}": Slicer(own[1], column) for column in by}
    more = {name: slicer.source for name, slicer in slicers.items()}
    if isinstance(against, str):
        more[_OTHER] = Source(against, _scores)
    rows, logits = _scored(paths, *own, more)
    named: dict[str, Any] = {}
    other = None
    has_probabilities = True
    if isinstance(against, str):
        named = {"column": against}
        column, has_probabilities = _as_logits(rows[_OTHER].values, against)
        other = Logits(column)
    elif against:
        named = {"version": against[0].version}
        shared = {key: getattr(own[1], key) for key in ("label", "weight", "group")}
        other = _scored(paths, against[0], against[1].model_copy(update=shared), {})[1]
    if other and has_probabilities:
        logits, other = on_equal_terms(rows, logits, other)

    def measured(places: Array) -> dict[str, Any]:
        part = take_rows(rows, places)
        ours = logits.take(places)
        result: dict[str, Any] = dict(measure_rows(part, ours))
        if other:
            theirs = measure_rows(part, other.take(places))
            found = differences(part, ours, other.take(places), has_probabilities)
            result["against"] = named | {
                "metrics": {
                    name: v for name, v in theirs.items() if has_probabilities or name in _RANKING_METRICS
                },
                "differences": {name: difference.model_dump() for name, difference in found.items()},
            }
        return result

    columns = {name: rows.pop(name) for name in slicers}
    weights = weights_of(rows)
    slices = [
        {"column": slicer.column, "value": value} | measured(places)
        for name, slicer in slicers.items()
        for value, places in slicer.slices(columns[name])
        if weights[places].any()
    ]
    return measured(np.arange(len(weights))) | ({"slices": slices} if by else {})


def _scored(
    paths: Sequence[Path], version: LoadedVersion, spec: Spec, more: dict[str, Source]
) -> tuple[Table, Logits]:
    """Each row's label, weight, group and `more`, and its logit."""
    watch = UnfamiliarValues(version.bundle, spec)
    parts = []
    count = 0
    sources = {name: source for name, source in labelled_sources(spec).items() if name not in (TIME, REQUEST)}
    sources |= more
    with scratch_folder() as folder, progress_bar(None) as show:
        sources |= Replay(spec, paths, version.live_state, folder / "replay").sources()
        files = open_logs(paths, spec, sources)
        for batch in read_labelled(files, spec.label, sources):
            table = batch.table
            kept = {name: table[name] for name in (LABEL, WEIGHT, GROUP, POSITION, *more) if name in table}
            parts.append(kept | {_LOGIT: Column(version.model.logits(table))})
            watch.add_batch(batch)
            count += row_count(kept)
            show(count, f"Scored {count:,} rows")
    if not any(weights_of(part).any() for part in parts):
        raise WiderankError(f"{paths[0]} has no rows{' with a weight above 0' if count else ''}")
    say_remarks(files)
    watch.warn()
    rows = concat_rows(parts)
    return rows, Evaluator(lambda of: of[_LOGIT].values, version.manifest.position_logits).logits(rows)


def _scores(cells: ArrowCells) -> Column:
    column = Number().parse_cells(cells)
    if (is_missing := np.isnan(column.values)).any():
        raise BadValue(
            "the score is missing, and a paired comparison needs one in every row", int(is_missing.argmax())
        )
    return column


def _as_logits(scores: Array, column: str) -> tuple[Array, bool]:
    """And whether they were probabilities. Other scores give logits that only keep their order."""
    if not (scores.min() >= 0 and scores.max() <= 1):
        say(f"{column} has values outside 0 to 1, so only its ranking is compared")
        return np.unique(scores, return_inverse=True)[1] / len(scores), False
    scores = scores.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return np.log(scores) - np.log1p(-scores), True
