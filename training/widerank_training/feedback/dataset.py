"""`widerank dataset`: one training row for each item that was shown."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from widerank_core.batching import batched
from widerank_core.events.join import Join, Joined, Period
from widerank_core.events.log_folder import log_folders
from widerank_core.events.logged_catalog import LoggedCatalog
from widerank_core.events.records import CATALOGS
from widerank_core.io.database import database
from widerank_core.io.output import check_output, parquet_writer
from widerank_core.io.parquet import period_metadata
from widerank_core.progress import say
from widerank_core.sources.resolver import as_time
from widerank_core.spec.schema import CLICK, Spec
from widerank_training.feedback.columns import LONGEST_NAME, MOST_EXTRA_COLUMNS, Columns, LoggedNames
from widerank_training.feedback.shown_rows import ShownRows

_BATCH_BYTES, _ROW_BYTES = 2**25, 1_500
# What a ranking's rows may hold in copies of its context and extra values.
_MOST_REPEATED_BYTES = 2**27


def write_dataset(
    roots: Sequence[str],
    period: Period,
    output: Path,
    event: str | None = None,
    spec: Spec | None = None,
    covered_since: float = math.inf,
) -> dict[str, Any]:
    """Returns the counts, and `complete_until`: where the next file must start so as to leave no gap.

    `spec` is one that will train on the file. With `covered_since`, the file says that it goes back so far:
    the rankings between then and the period are skipped for good.
    """
    check_output(output, [".parquet"])
    counted = [
        "rows",
        "clicks",
        *(["conversions"] if event else []),
        "oversized_rankings",
        "degraded_rankings",
    ]
    totals = Counter(dict.fromkeys(counted, 0))
    complete_until = max(period.closed_until, period.since, 0)
    with log_folders(roots) as folders, database() as connection:
        join = Join(folders, period)
        names = LoggedNames()
        join.index(connection, names.note)
        if event:
            join.require_event(event, spec.further_events if spec else ())
        catalogs = {name: LoggedCatalog(join.source(CATALOGS, f"{name}.parquet")) for name in join.catalogs}
        others = chain(*(catalog.columns for catalog in catalogs.values()), names.features)
        specs = [*(model.spec for model in join.models.values()), *([spec] if spec else [])]
        columns = Columns(specs, others, names.extras, event, len(join.stores) > 1)
        metadata = period_metadata(min(period.since, covered_since), complete_until)
        sized = (_within_bounds(ranking, totals) for ranking in join.rankings(connection))
        with parquet_writer(output, pa.schema(columns.types, metadata)) as write:
            for pairs in batched(filter(None, sized), itemgetter(1), _BATCH_BYTES):
                batch = [ranking for ranking, _ in pairs]
                for name in catalogs.keys() - {ranking.impression.catalog for ranking in batch}:
                    catalogs[name].unload()
                write(_arrays(batch, join, catalogs, columns))
                _count(batch, event, totals)
    summary = {**totals, **join.counts, "complete_until": as_time(complete_until).isoformat()}
    _explain(summary, join, names)
    return summary


def _within_bounds(ranking: Joined, totals: Counter[str]) -> tuple[Joined, int] | None:
    """With its size in bytes. One that is too large loses its extra values, or if need be all its rows."""
    impression = ranking.impression
    rows = len(ranking.items)
    if impression.degraded:  # Its live values were wrong.
        totals["degraded_rankings"] += 1
        return None
    context = rows * len(msgspec.json.encode(impression.context))
    extra = rows * len(msgspec.json.encode(impression.extra))
    if context + extra > _MOST_REPEATED_BYTES:
        totals["oversized_rankings"] += 1
        impression.extra = None
        extra = 0
    size = context + extra + ranking.line_bytes + rows * _ROW_BYTES
    return (ranking, size) if context <= _MOST_REPEATED_BYTES else None


def _count(batch: list[Joined], event: str | None, totals: Counter[str]) -> None:
    for ranking in batch:
        totals["rows"] += len(ranking.items)
        totals["clicks"] += len(ranking.items.events.get(CLICK, ()))
        if event:
            totals["conversions"] += len(ranking.items.events.get(event, ()))


def _explain(summary: dict[str, Any], join: Join, names: LoggedNames) -> None:
    if names.has_unusable_extras:
        say(
            f"Warning: some extra values get no column. At most {MOST_EXTRA_COLUMNS} do, whose names are "
            f"printable and have at most {LONGEST_NAME} characters"
        )
    if oversized := summary["oversized_rankings"]:
        say(
            f"Warning: {oversized:,} rankings would take over {_MOST_REPEATED_BYTES >> 20} MB each. Their "
            "extra values are left out, and their rows too where the context alone is that large"
        )
    unshown = summary["rankings_without_shown_items"]
    if unshown and join.needs_views:
        say(f"{unshown:,} rankings have no view, and count as not shown; --views optional takes their top_k")
    elif unshown:
        say(
            f"Warning: {unshown:,} rankings give no rows, as nothing says which of their items were shown. "
            "Send `top_k` in each request, or a `view` event for each item that is displayed"
        )
    if others := summary["rankings_of_other_stores"]:
        say(f"{others:,} rankings of other stores are left out; --all-stores takes them too")
    if len(join.stores) > 1:
        say(f"The rows come from {len(join.stores)} stores; the column `store` tells them apart")
    if summary["open_rankings"]:
        say(
            f"{summary['open_rankings']:,} rankings can still get clicks, and are held back. To get them "
            f"later: --since {summary['complete_until']}"
        )


def _arrays(
    batch: list[Joined], join: Join, catalogs: dict[str, LoggedCatalog], columns: Columns
) -> list[pa.Array]:
    """Rankings of one model and catalog are read together, and then put back in order."""
    groups: dict[tuple[str, str | None], list[tuple[int, Joined]]] = {}
    for number, ranking in enumerate(batch):
        groups.setdefault((ranking.impression.model, ranking.impression.catalog), []).append(
            (number, ranking)
        )
    parts = []
    numbers = []
    for (model, catalog), members in groups.items():
        rankings = [ranking for _, ranking in members]
        parts.append(
            ShownRows(rankings, join.models[model].spec, catalogs.get(catalog or ""), columns).arrays()
        )
        numbers.append(np.repeat([number for number, _ in members], [len(r.items) for r in rankings]))
    if len(parts) == 1:
        return parts[0]
    places = np.concatenate(numbers).argsort(kind="stable")
    return [pa.concat_arrays(arrays).take(places) for arrays in zip(*parts, strict=True)]
