"""Stage: explanations, for a request with `explain`."""

from typing import Any

from widerank_core.column import Column, Table, take_rows
from widerank_core.features.field import OOV_INDEX
from widerank_core.features.kinds.history import written_keys
from widerank_core.features.layout import CrossSide
from widerank_core.limits import MAX_ATTRIBUTED
from widerank_core.model.graphs import Arrays
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.ranking.messages import Explanation
from widerank_core.ranking.ranking import Ranking
from widerank_core.sources.tables import Tables

_SIDES: tuple[CrossSide, ...] = ("context", "item", "pair")


def explain(
    loaded: LoadedVersion, tables: Tables, ranking: Ranking, items: Table, outputs: Arrays
) -> dict[int, Explanation]:
    """By candidate. `items` has every candidate's parsed values, and `outputs` those of the graphs."""
    explanations = _by_part(loaded, ranking, outputs)
    if explanations:
        _add_features(explanations, loaded, tables, ranking, items | ranking.live.of_items)
    return explanations


def _by_part(loaded: LoadedVersion, ranking: Ranking, outputs: Arrays) -> dict[int, Explanation]:
    assert ranking.inputs
    names = [loaded.model.layout.of_side(side).wide_parts for side in _SIDES]
    of_items = ranking.inputs.items.wide
    of_pairs = outputs.get("pair_wide", of_items[:, :0])
    explanations = {}
    for row in ranking.order.tolist():
        parts: dict[str, float] = {}
        by_side = (outputs["context_wide"][0], of_items[row], of_pairs[row])
        for of_side, terms in zip(names, by_side, strict=True):
            # A side without features has one term, a zero, and a deep model has none.
            for name, term in zip(of_side, terms.tolist(), strict=False):
                parts[name] = parts.get(name, 0.0) + term
        deep = float(outputs["deep"][row]) if "deep" in outputs else 0.0
        explanations[row] = Explanation(bias=loaded.manifest.bias, deep=deep, wide=parts)
    return explanations


def _add_features(
    explanations: dict[int, Explanation],
    loaded: LoadedVersion,
    tables: Tables,
    ranking: Ranking,
    items: Table,
) -> None:
    """To the first entries: each feature's share, and the values behind them."""
    assert ranking.inputs
    rows = ranking.order[:MAX_ATTRIBUTED]
    encoders = loaded.model.encoders
    context = ranking.context.row.table(loaded.spec.context)
    base, shares = loaded.shapley.attribute(context, take_rows(items, rows), len(rows))
    names = [*encoders["context"].features, *encoders["item"].features]
    of_context = encoders["context"].coverage(ranking.inputs.context)[0].tolist()
    for row, of_features in zip(rows.tolist(), shares.tolist(), strict=False):
        states = zip(names, of_context + ranking.inputs.items.coverage[row].tolist(), strict=True)
        explanation = explanations[row]
        explanation["base"] = base
        explanation["features"] = dict(zip(loaded.shapley.features, of_features, strict=True))
        explanation["unknown"] = [name for name, state in states if state == OOV_INDEX]
        explanation["stored"] = _stored(ranking, row, tables)


def _stored(ranking: Ranking, row: int, tables: Tables) -> dict[str, Any]:
    """From the catalog and the live state. A user's profile stays private to the service."""
    of_context = {name: live_value(column, 0) for name, column in ranking.live.of_context.items()}
    of_item = {name: live_value(column, row) for name, column in ranking.live.of_items.items()}
    return tables.item(ranking.candidates.keys[row]) | of_context | of_item


def live_value(column: Column, row: int) -> Any:
    """As a request would send it. Only the context has histories."""
    return column.values[row].tolist() if column.offsets is None else written_keys(column.values)
