"""Stage: encoding. The context and the uncached items share one look-up in the vocabularies."""

import math
from dataclasses import dataclass

from widerank_core.column import Array, Table, row_count
from widerank_core.errors import BadRequest
from widerank_core.features.crosses import term_counts
from widerank_core.features.encoder import Encoded
from widerank_core.limits import MAX_CROSS_TERMS
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.ranking.context import Context
from widerank_core.ranking.item_outputs import ItemOutputs
from widerank_core.ranking.items import Items, PendingItems

_FEW_TERMS = 65_536


@dataclass(slots=True)
class Inputs:
    """What the model needs to score the candidates."""

    context: Encoded
    context_keys: Table  # For the crosses, statistics and counters that join both sides.
    items: ItemOutputs
    item_keys: Table
    terms: int  # Of the crosses with a list.


@dataclass(slots=True)
class LookedUp:
    """The vocabularies' answers."""

    of_context: Array
    of_items: Array
    terms: int  # Of each side's own crosses with a list.


def look_up(loaded: LoadedVersion, context: Context, pending: PendingItems) -> LookedUp:
    model = loaded.model
    crosses = loaded.list_crosses
    uncached = pending.to_compute
    terms = 0
    if crosses["context"]:
        terms = _add_terms(terms, crosses["context"], context.row.table(loaded.spec.context), 1)
    query = model.context_encoder.query(context.row)
    of_context = len(query.keys)
    if uncached:
        terms = _add_terms(terms, crosses["item"], uncached, row_count(uncached))
        query += model.encoders["item"].query(uncached)
    indices = model.vocabularies.lookup(query)
    return LookedUp(indices[:of_context], indices[of_context:], terms)


def encode(
    loaded: LoadedVersion, context: Context, items: Items, pending: PendingItems, found: LookedUp
) -> Inputs:
    encoded, context_keys = loaded.model.context_encoder.encode(context.row, found.of_context)
    outputs = items.complete(pending, found.of_items)
    item_keys = outputs.cross_keys(loaded.model.paired["item"])
    terms = _add_terms(found.terms, loaded.list_crosses["pair"], context_keys | item_keys, len(outputs.half))
    return Inputs(encoded, context_keys, outputs, item_keys, terms)


def _add_terms(earlier: int, crosses: list[tuple[str, ...]], table: Table, rows: int) -> int:
    """The request's cross terms so far. Too many are refused before they are made."""
    terms = sum([math.prod([len(table[name].values) for name in cross]) for cross in crosses])
    if terms > _FEW_TERMS:  # That was a quick upper bound.
        terms = int(term_counts(crosses, table, rows).sum())
    terms += earlier
    if terms > MAX_CROSS_TERMS:
        reason = f"the request makes {terms:,.0f} cross terms, past the limit of {MAX_CROSS_TERMS:,}"
        raise BadRequest("candidates", f"{reason}; send fewer candidates or shorter lists", "limit")
    return terms
