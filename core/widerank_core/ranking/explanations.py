"""What `explain` adds to a ranking's entries."""

from collections.abc import Sequence
from typing import Any

from widerank_core.column import Array, Column, Table, take_rows
from widerank_core.features.field import OOV_INDEX
from widerank_core.features.kinds.history import written_keys
from widerank_core.features.layout import CrossSide, Layout
from widerank_core.limits import MAX_ATTRIBUTED
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.ranking.messages import Explanation
from widerank_core.ranking.ranking import Ranking, Used
from widerank_core.sources.tables import Tables

_SIDES: tuple[CrossSide, ...] = ("context", "item", "pair")


def by_part(
    layout: Layout, bias: float, wide: Sequence[Array], deep: Array, rows: Array
) -> dict[int, Explanation]:
    """`wide` holds the wide outputs of the context graph, the item graph and the pair graph."""
    names = [layout.of_side(side).wide_parts for side in _SIDES]
    explanations = {}
    for row in rows.tolist():
        parts: dict[str, float] = {}
        for of_side, terms in zip(names, (wide[0][0], wide[1][row], wide[2][row]), strict=True):
            # A side without features has one term, a zero, and a deep model has none.
            for name, term in zip(of_side, terms.tolist(), strict=False):
                parts[name] = parts.get(name, 0.0) + term
        explanations[row] = Explanation(bias=bias, deep=float(deep[row]), wide=parts)
    return explanations


def add_features(
    ranking: Ranking, loaded: LoadedVersion, tables: Tables, context: Table, items: Table
) -> None:
    """To the first entries: each feature's share, and the values behind them. `items` has every candidate."""
    assert ranking.explanations and ranking.used and ranking.context and ranking.item_coverage is not None
    rows, encoders = ranking.order[:MAX_ATTRIBUTED], loaded.model.encoders
    base, shares = loaded.shapley.attribute(context, take_rows(items, rows), len(rows))
    names = [*encoders["context"].features, *encoders["item"].features]
    of_context = encoders["context"].coverage(ranking.context)[0].tolist()
    for row, of_features in zip(rows.tolist(), shares.tolist(), strict=False):
        states = zip(names, of_context + ranking.item_coverage[row].tolist(), strict=True)
        explanation = ranking.explanations[row]
        explanation["base"] = base
        explanation["features"] = dict(zip(loaded.shapley.features, of_features, strict=True))
        explanation["unknown"] = [name for name, state in states if state == OOV_INDEX]
        explanation["stored"] = _stored(ranking.used, row, loaded, tables)


def _stored(used: Used, row: int, loaded: LoadedVersion, tables: Tables) -> dict[str, Any]:
    """From the catalog and the live state. A user's profile stays private to the service."""
    live = {
        name: live_value(column, row if name in loaded.spec.item else 0) for name, column in used.live.items()
    }
    return tables.item(used.candidates.keys[row]) | live


def live_value(column: Column, row: int) -> Any:
    """As a request would send it. Only the context has histories."""
    return column.values[row].tolist() if column.offsets is None else written_keys(column.values)
