"""`evaluate`: a version's metrics on files, by slices, and against another version or a column of scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widerank_core.column import Array, Column, Table, concat_rows, row_count, take_rows
from widerank_core.errors import BadValue, WiderankError
from widerank_core.features.kinds.number import Number
from widerank_core.files import scratch_folder
from widerank_core.inference.loaded_version import LoadedVersion
from widerank_core.io.cells import ArrowCells
from widerank_core.io.labelled import labelled_sources, read_labelled
from widerank_core.io.rows import GROUP, LABEL, TIME, WEIGHT, Source, open_logs, weights_of
from widerank_core.live.replay import Replay
from widerank_core.progress import progress_bar, say
from widerank_core.spec.schema import Spec
from widerank_training.dataset.unfamiliar import UnfamiliarValues
from widerank_training.evaluation.comparison import differences
from widerank_training.evaluation.evaluate import Evaluator, measure_rows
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
    rows = _scored(
        paths, *own, more | ({_OTHER: Source(against, _scores)} if isinstance(against, str) else {})
    )
    named: dict[str, Any] = {}
    has_probabilities = True
    if isinstance(against, str):
        named, (logits, has_probabilities) = {"column": against}, _as_logits(rows[_OTHER].values, against)
        rows[_OTHER] = Column(logits)
    elif against:
        shared = {key: getattr(own[1], key) for key in ("label", "weight", "group")}
        other = _scored(paths, against[0], against[1].model_copy(update=shared), {})
        named, rows[_OTHER] = {"version": against[0].version}, other[_LOGIT]

    def measured(part: Table) -> dict[str, Any]:
        result: dict[str, Any] = dict(measure_rows(part, part[_LOGIT].values))
        if against:
            theirs = measure_rows(part, part[_OTHER].values)
            found = differences(part, part[_LOGIT].values, part[_OTHER].values, has_probabilities)
            result["against"] = named | {
                "metrics": {
                    name: v for name, v in theirs.items() if has_probabilities or name in _RANKING_METRICS
                },
                "differences": {name: difference.model_dump() for name, difference in found.items()},
            }
        return result

    columns, slices = {name: rows.pop(name) for name in slicers}, []
    for name, slicer in slicers.items():
        for value, places in slicer.slices(columns[name]):
            if weights_of(part := take_rows(rows, places)).any():
                slices.append({"column": slicer.column, "value": value} | measured(part))
    return measured(rows) | ({"slices": slices} if by else {})


def _scored(paths: Sequence[Path], version: LoadedVersion, spec: Spec, more: dict[str, Source]) -> Table:
    """Each row's label, weight, group and logit, and `more`."""
    model = Evaluator(version.model.logits, version.manifest.position_logits)
    watch, parts, count = UnfamiliarValues(version.bundle, spec), [], 0
    sources = {name: source for name, source in labelled_sources(spec).items() if name != TIME} | more
    with scratch_folder() as folder, progress_bar(None) as show:
        sources |= Replay(spec, paths, version.live_state, folder / "replay").sources()
        for batch in read_labelled(open_logs(paths, spec, sources), spec.label, sources):
            kept = {name: batch.table[name] for name in (LABEL, WEIGHT, GROUP, *more) if name in batch.table}
            parts.append(kept | {_LOGIT: Column(model.logits(batch.table))})
            watch.add_batch(batch)
            count += row_count(kept)
            show(count, f"Scored {count:,} rows")
    if not any(weights_of(part).any() for part in parts):
        raise WiderankError(f"{paths[0]} has no rows{' with a weight above 0' if count else ''}")
    watch.warn()
    return concat_rows(parts)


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
