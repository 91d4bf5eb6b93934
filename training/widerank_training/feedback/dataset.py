"""`widerank dataset`: one training row for each item that was shown."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, product
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from widerank_core.catalog import catalog_features
from widerank_core.errors import BadValue
from widerank_core.events import CATALOGS
from widerank_core.progress import say
from widerank_core.spec import Feature, Spec
from widerank_core.values import NUMBER, category, category_keys
from widerank_training.feedback.catalogs import LoggedCatalog
from widerank_training.feedback.columns import (
    TIMESTAMP,
    Columns,
    LoggedNames,
    as_timestamps,
    as_weights,
    stored,
)
from widerank_training.feedback.join import Join, Joined, Period
from widerank_training.logs.cells import with_decimal_point
from widerank_training.logs.database import database
from widerank_training.logs.names import find_column
from widerank_training.logs.output import check_output, write_parquet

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
            for batch in _batched(join.rankings(connection)):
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


def _batched(rankings: Iterator[Joined]) -> Iterator[list[Joined]]:
    batch, rows = [], 0
    for ranking in rankings:
        batch.append(ranking)
        if (rows := rows + len(ranking.items)) >= _BATCH_ROWS:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch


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
        parts.append(_group_arrays(rankings, join.models[model].spec, catalogs.get(catalog or ""), columns))
        order += [number for number, ranking in members for _ in ranking.items]
    places = pa.array(sorted(range(len(order)), key=order.__getitem__))
    return [pa.concat_arrays(arrays).take(places) for arrays in zip(*parts, strict=True)]


def _group_arrays(
    rankings: list[Joined], spec: Spec, catalog: LoggedCatalog | None, columns: Columns
) -> list[pa.Array]:
    shown = [(ranking.impression, item) for ranking in rankings for item in ranking.items]
    ids = [item.candidate.id for _, item in shown]
    listed = _catalog_values(ids, spec, catalog, columns)
    rows = []
    for (impression, item), from_catalog in zip(shown, listed, strict=True):
        extra = (impression.extra or {}) | (item.candidate.extra or {})
        logged = {columns.extras[name]: value for name, value in extra.items() if name in columns.extras}
        # It also stands in for a feature of that name which only another version has.
        logged |= {name: extra[name] for name in extra.keys() & columns.features.keys()}
        inline = msgspec.json.decode(item.candidate.features) or {}
        row = from_catalog | ({spec.item_id: item.candidate.id} if spec.item_id else {})
        # What the model used is never replaced by an extra value, or by one sent on the other side.
        for values, ignored in (
            (logged, spec.features),
            (impression.context, spec.item),
            (inline, spec.context),
        ):
            row |= {name: value for name, value in values.items() if name not in ignored}
        rows.append(row)
    own = {
        "request_id": [impression.request_id for impression, _ in shown],
        "served_at": [impression.time for impression, _ in shown],
        "model_version": [impression.version for impression, _ in shown],
        "candidate_id": list(map(category, ids)),
        "position": [item.position for _, item in shown],
        "logged_score": [item.score for _, item in shown],
        "shuffled": [impression.shuffled for impression, _ in shown],
    }

    def array(name: str, kind: pa.DataType) -> pa.Array:
        if name in columns.labels:
            return pa.array([columns.labels[name][item.clicked] for _, item in shown], kind)
        if name in columns.own:
            values = own[columns.own[name]]
            return as_timestamps(values) if kind == TIMESTAMP else pa.array(values, kind)
        cells = [row.get(name) for row in rows]
        if name in columns.weights:
            return as_weights(cells)
        return _stored_or_missing(cells, kind, spec.features.get(name) or columns.features.get(name))

    return [array(name, kind) for name, kind in columns.types.items()]


def _catalog_values(
    ids: list[Any], spec: Spec, catalog: LoggedCatalog | None, columns: Columns
) -> list[dict[str, Any]]:
    """Under the names of the file's columns. A feature that this version did not take from it is left out."""
    if not catalog or not spec.item_id:
        return [{}] * len(ids)
    not_taken = spec.features.keys() - catalog_features(spec).keys() | columns.weights
    places = {name: find_column(name, catalog.columns) for name in columns.types if name not in not_taken}
    sources = {name: catalog.columns[place] for name, place in places.items() if place is not None}
    rows = [
        {name: row[at] for name, at in sources.items()} if row else {}
        for row in catalog.rows(spec.item_id, category_keys(ids))
    ]
    if catalog.decimal == ",":
        texts = {
            name for name, feature in (columns.features | spec.features).items() if feature.type != "number"
        }
        for row, name in product(filter(None, rows), sources.keys() - texts):
            with suppress(BadValue):
                if NUMBER.fullmatch(converted := str(with_decimal_point(row[name])).strip()):
                    row[name] = converted
    return rows


def _stored_or_missing(cells: list[Any], kind: pa.DataType, feature: Feature | None) -> pa.Array:
    """A version checks only its own features, so a value that is meant for another one can be broken."""
    try:
        return stored(cells, kind, feature)
    except BadValue:
        broken = 0
        for place, cell in enumerate(cells):
            try:
                stored([cell], kind, feature)
            except BadValue as error:
                cells[place], broken, example = None, broken + 1, error
        say(
            f"Warning: {broken:,} values that the serving version ignored are stored as missing, such as: "
            f"{example}"
        )
        return stored(cells, kind, feature)
