"""A served ranking's line in the log."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from widerank_core.column import Array, Column
from widerank_core.events.records import LOG_FORMAT, Assignment, Candidate, Impression, ItemId
from widerank_core.ranking.explanations import live_value
from widerank_core.ranking.messages import ScoreRequest
from widerank_core.ranking.ranking import Ranking
from widerank_core.ranking.scorer import Scorer
from widerank_service.telemetry.event_log import EventLog

_LARGEST_WHOLE = 2**53
_encode = msgspec.json.Encoder().encode


@dataclass(slots=True)
class Answer:
    request_id: str
    time: float
    request: ScoreRequest
    scorer: Scorer
    assignment: Assignment | None
    ranking: Ranking
    scores: msgspec.Raw  # The response's entries.
    is_shuffled: bool
    is_degraded: bool


def impression_line(events: EventLog, answer: Answer) -> bytes:
    """With every value that was used, but for those of the catalog's snapshot."""
    request = answer.request
    ranking = answer.ranking
    provenance = events.provenance(answer.scorer)
    live_context = {name: live_value(column, 0) for name, column in ranking.live.of_context.items()}
    impression = Impression(
        format=LOG_FORMAT,
        request_id=answer.request_id,
        time=answer.time,
        version=answer.scorer.version,
        model=provenance.model,
        catalog=provenance.catalog,
        top_k=None if request.top_k is None else len(ranking.order),
        shuffled=answer.is_shuffled,
        assignment=answer.assignment,
        context=ranking.context.raw | live_context,
        extra=request.extra,
        candidates=_returned_candidates(request, ranking),
        scores=answer.scores,
        counters={name: _listed(column, ranking.order) for name, column in ranking.live.of_items.items()},
        degraded=answer.is_degraded,
        store=answer.scorer.store_id,
    )
    # Inline features are logged as they came, and may have come on several lines.
    return _encode(impression).replace(b"\n", b" ")


def _listed(counter: Column, order: Array) -> list[Any]:
    """Whole numbers as integers, which are shorter and far quicker to write."""
    counts = counter.values.take(order, axis=0)
    whole = np.minimum(counts, _LARGEST_WHOLE).astype(np.int64)
    listed: list[Any] = (whole if (whole == counts).all() else counts).tolist()
    return listed


def _returned_candidates(request: ScoreRequest, ranking: Ranking) -> list[ItemId | Candidate]:
    """Each with its share of the request's columns, and with the changes to its item."""
    order = ranking.order.tolist()
    returned = list(map(request.candidates.__getitem__, order))
    read = ranking.candidates
    has_columns = bool(read.columns or request.bids)
    for place, row in enumerate(order if has_columns or read.changed else ()):
        if has_columns or row in read.changed:
            sent = returned[place]
            own = sent if isinstance(sent, Candidate) else Candidate(sent)
            bid = request.bids[row] if request.bids else own.bid
            returned[place] = Candidate(own.id, read.with_changes(row), bid, own.extra)
    return returned
