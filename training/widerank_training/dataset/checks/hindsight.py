"""Finding features that were computed from the log's own labels, such as each item's total clicks.

Such a feature need not predict much better than an honest rate from an earlier period. It shows otherwise.
Split each item's rows into two halves, and compare two items that have about the same value. If one did
better in the first half, it should do no worse in the second. But where the value fixes their total, it must
do worse. That holds however the total is scaled, rounded or logged, and for users as for items.

A running total that includes its own row shows more simply: it rises exactly in the positive rows.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from widerank_core.column import Array, Column, Table, concat_rows, keep_rows, row_count, take_rows
from widerank_core.features.feature import Feature
from widerank_core.hashing import MISSING_KEY, uniform
from widerank_core.io.rows import LABEL, REQUEST, TIME
from widerank_core.spec.schema import Spec
from widerank_training.dataset.checks.dependence import Key
from widerank_training.dataset.rows.spill import ROW, unit_keys
from widerank_training.metrics import auc

_MOST_VALUES = 10_000_000  # Kept in memory, for all ids together.
_FEWEST_IDS, _FEWEST_OF_A_CLASS = 20, 20
_SIGMAS, _LEAST_DISCORD = 4.5, 0.1
_RISES_WITH_THE_LABEL = 0.97  # As an AUC.

Suspects = dict[str, list[str]]  # By a feature of ids: the features that could be its totals.


def suspects_among(spec: Spec, features: Mapping[str, Feature], sample: Table) -> Suspects:
    """Whatever follows from an id. For the user and the item, also every number."""
    plain = [name for name in features if sample[name].offsets is None and sample[name].values.ndim == 1]
    found = {}
    for id_name, id_feature in spec.features.items():
        if id_feature.is_id and len((key := Key(sample[id_name])).distinct_rows) >= _FEWEST_IDS:
            is_main = id_name in (spec.user_id, spec.item_id)
            found[id_name] = [
                name
                for name in plain
                if name != id_name
                and ((is_main and features[name].type == "number") or key.decides(sample[name]))
            ]
    return {id_name: names for id_name, names in found.items() if names}


def find_hindsight(suspects: Suspects, tables: Iterable[Table], rows: int) -> dict[str, str]:
    """The reason against each such feature. `tables` are the whole log, of so many rows, in its own order."""
    found: dict[str, str] = {}
    for id_name, table in _rows_of_some_ids(suspects, tables, rows).items():
        histories = _Histories(table, id_name)
        for name in suspects[id_name]:
            if histories.fixes_the_totals(name):
                found.setdefault(
                    name, f"holds this log's own clicks, as a total or a rate for each {id_name}"
                )
            elif histories.rises_with_the_label(name):
                found.setdefault(name, f"counts each row's own click, as a running total for each {id_name}")
    return {
        name: f"{why}, which no request can know. A live `counter` is the honest form"
        for name, why in found.items()
    }


def _rows_of_some_ids(suspects: Suspects, tables: Iterable[Table], rows: int) -> dict[str, Table]:
    if not suspects:
        return {}
    share = _MOST_VALUES / (rows * sum(len(names) + 5 for names in suspects.values()))
    parts: dict[str, list[Table]] = {id_name: [] for id_name in suspects}
    first_row = 0
    for table in tables:
        numbers = Column(np.arange(first_row, first_row + row_count(table), dtype=np.uint64))
        first_row += row_count(table)
        for id_name, names in suspects.items():
            ids = table[id_name].values
            own = {name: table[name] for name in (id_name, *names, LABEL, TIME, REQUEST) if name in table}
            is_chosen = (uniform(ids, "hindsight") < share) & (ids != MISSING_KEY)
            parts[id_name].append(keep_rows(own | {ROW: numbers}, is_chosen))
    joined = {id_name: concat_rows(of_id) for id_name, of_id in parts.items()}
    return {id_name: table for id_name, table in joined.items() if row_count(table)}


class _Histories:
    """All the rows of some ids, each id's in the order of time."""

    def __init__(self, table: Table, id_name: str) -> None:
        times = [table[TIME].values] if TIME in table else []
        self._table = take_rows(table, np.lexsort([*times, table[id_name].values]))
        _, self._firsts, self._numbers = np.unique(
            self._table[id_name].values, return_index=True, return_inverse=True
        )
        cells = 2 * self._numbers + (uniform(unit_keys(self._table, ROW), "halves") < 0.5)
        rows, clicks = (
            np.bincount(cells, weights, 2 * len(self._firsts)).reshape(-1, 2)
            for weights in (None, self._table[LABEL].values)
        )
        self._has_both_halves = rows.all(axis=1)
        rows = rows[self._has_both_halves]
        clicks = clicks[self._has_both_halves]
        # What each half says of an id's click rate, and of its number of clicks.
        self._estimates = [clicks / rows, clicks / rows * rows.sum(axis=1, keepdims=True)]

    def fixes_the_totals(self, name: str) -> bool:
        """By each id's first value, which cannot honestly know any of its rows."""
        order = self._table[name].values[self._firsts[self._has_both_halves]].argsort(kind="stable")
        for halves in self._estimates:
            discord, pairs = _discord(halves[order])
            # Some logs fix the totals by their design, as with one click in each request.
            discord -= max(_discord(halves)[0], 0)
            if discord > _LEAST_DISCORD and discord * np.sqrt(pairs) > _SIGMAS:
                return True
        return False

    def rises_with_the_label(self, name: str) -> bool:
        values = self._table[name].values
        if values.dtype.kind != "f":
            return False
        rises = np.diff(values)
        is_known = (np.diff(self._numbers) == 0) & ~np.isnan(rises)
        labels = self._table[LABEL].values[1:][is_known]
        is_enough = _FEWEST_OF_A_CLASS <= labels.sum() <= len(labels) - _FEWEST_OF_A_CLASS
        return bool(is_enough and (auc(labels, np.sign(rises[is_known])) or 0) >= _RISES_WITH_THE_LABEL)


def _discord(halves: Array) -> tuple[float, int]:
    """Of neighbouring ids: how much more often the halves disagree on the better one than they agree.

    Also the number of pairs that it rests on.
    """
    agreements = np.sign(np.diff(halves, axis=0)).prod(axis=1)
    pairs = int(np.count_nonzero(agreements))
    return -float(agreements.sum()) / max(pairs, 1), pairs
