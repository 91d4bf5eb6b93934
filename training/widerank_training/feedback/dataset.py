"""`widerank dataset`: one training row for each item that was shown."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from widerank_core.batching import batched
from widerank_core.events.join import Join, Joined, Period
from widerank_core.events.logged_catalog import LoggedCatalog
from widerank_core.events.records import CATALOGS
from widerank_core.io.database import database
from widerank_core.io.output import check_output, write_parquet
from widerank_core.progress import say
from widerank_training.feedback.columns import Columns, LoggedNames
from widerank_training.feedback.shown_rows import ShownRows

_BATCH_ROWS = 20_000


def write_dataset(roots: Sequence[Path], period: Period, output: Path) -> dict[str, Any]:
    """Returns the counts, and `complete_until`: where the next file must start so as to leave no gap."""
    check_output(output, [".parquet"])
    join, names, totals = Join(roots, period), LoggedNames(), {"rows": 0, "clicks": 0}
    with database() as connection:
        join.index(connection, names.note)
        catalogs = {name: LoggedCatalog(join.source(CATALOGS, f"{name}.parquet")) for name in join.catalogs}
        others = chain(*(catalog.columns for catalog in catalogs.values()), names.features)
        columns = Columns([model.spec for model in join.models.values()], others, names.extras)
        if dropped := len(names.extras) - len(columns.extras):
            say(f"Warning: {dropped:,} names of extra values are past the limit, and get no column")

        def batches() -> Iterator[list[pa.Array]]:
            for batch in batched(join.rankings(connection), lambda ranking: len(ranking.items), _BATCH_ROWS):
                used = {ranking.impression.catalog for ranking in batch}
                for name in catalogs.keys() - used:
                    catalogs[name].unload()
                totals["rows"] += sum(len(ranking.items) for ranking in batch)
                totals["clicks"] += sum(item.clicked for ranking in batch for item in ranking.items)
                yield _arrays(batch, join, catalogs, columns)

        write_parquet(output, pa.schema(columns.types), batches())
    complete_until = datetime.fromtimestamp(max(period.closed_until, period.since, 0), UTC).isoformat()
    if join.counts["open_rankings"]:
        say(
            f"{join.counts['open_rankings']:,} rankings can still get clicks, and are held back. To get "
            f"them later: --since {complete_until}"
        )
    return totals | dict(join.counts) | {"complete_until": complete_until}


def _arrays(
    batch: list[Joined], join: Join, catalogs: dict[str, LoggedCatalog], columns: Columns
) -> list[pa.Array]:
    """Rankings of one model and catalog are read together, and then put back in order."""
    groups: dict[tuple[str, str | None], list[tuple[int, Joined]]] = {}
    for number, ranking in enumerate(batch):
        groups.setdefault((ranking.impression.model, ranking.impression.catalog), []).append(
            (number, ranking)
        )
    parts, order = [], []
    for (model, catalog), members in groups.items():
        rankings = [ranking for _, ranking in members]
        parts.append(
            ShownRows(rankings, join.models[model].spec, catalogs.get(catalog or ""), columns).arrays()
        )
        order += [number for number, ranking in members for _ in ranking.items]
    places = pa.array(sorted(range(len(order)), key=order.__getitem__))
    return [pa.concat_arrays(arrays).take(places) for arrays in zip(*parts, strict=True)]
