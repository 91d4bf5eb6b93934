"""A version's example request and its probes. They mix common values, so none is a row of the log."""

from typing import Any

import numpy as np

from widerank_core.bundle import Probe
from widerank_core.column import Column, Table, keep_rows, row_count, slice_rows
from widerank_core.logits import sigmoid
from widerank_core.network import Network
from widerank_core.parsing import parse
from widerank_core.spec import Feature, Spec
from widerank_training.preparing.spellings import Spellings, spelled

Request = dict[str, Any]

_EXAMPLE_CANDIDATES, _PROBE_CANDIDATES = 5, 24
_LIST_VALUES = 3
_ROWS_LOOKED_AT = 20_000
_UNSEEN = "never seen in training"


def example_request(spec: Spec, sample: Table, spellings: Spellings) -> Request:
    return _request(spec, sample, spellings, 0, _EXAMPLE_CANDIDATES)


def probes(spec: Spec, sample: Table, spellings: Spellings, network: Network) -> tuple[Probe, ...]:
    """Common values, missing ones and unknown ones. All are sent inline, so no catalog changes a score."""
    requests = [_request(spec, sample, spellings, rank, _PROBE_CANDIDATES) for rank in range(3)]
    for value in (None, _UNSEEN):
        values = {name: value if feature.is_categorical else None for name, feature in spec.features.items()}
        candidate = {"id": _UNSEEN, "features": {name: values[name] for name in spec.item}}
        context = {name: values[name] for name in spec.context}
        requests.append({"context": context, "candidates": [candidate, *requests[0]["candidates"][:3]]})
    return tuple(
        Probe(request=request, scores=tuple(sigmoid(network.logits(_as_rows(spec, request))).tolist()))
        for request in requests
    )


def _as_rows(spec: Spec, request: Request) -> Table:
    rows = [request["context"] | {spec.item_id: c["id"]} | c["features"] for c in request["candidates"]]
    return {name: parse(feature, [row[name] for row in rows]) for name, feature in spec.features.items()}


def _request(spec: Spec, sample: Table, spellings: Spellings, rank: int, candidates: int) -> Request:
    sample = slice_rows(sample, 0, min(row_count(sample), _ROWS_LOOKED_AT))

    def common(features: dict[str, Feature], rows: Table, rank: int) -> dict[str, Any]:
        return {
            name: _common(feature, rows[name], spellings[name], rank) for name, feature in features.items()
        }

    entries = []
    if spec.item_id and (ids := _by_frequency(sample[spec.item_id], spellings[spec.item_id])):
        for key in ids[:candidates]:
            features = common(spec.item, keep_rows(sample, sample[spec.item_id].values == key), 0)
            entries.append({"id": features.pop(spec.item_id), "features": features})
    else:
        entries = [
            {"id": f"item-{n + 1}", "features": common(spec.item, sample, n)} for n in range(candidates)
        ]
    return {"context": common(spec.context, sample, rank), "candidates": entries}


def _by_frequency(column: Column, known: dict[int, str]) -> list[int]:
    keys, counts = np.unique(column.values, return_counts=True)
    return [key for key in keys[np.argsort(-counts, kind="stable")].tolist() if key in known]


def _common(feature: Feature, column: Column, known: dict[int, str], rank: int) -> Any:
    """The value of that rank by frequency or, for a number, the median and then other quantiles."""
    if not feature.is_categorical:
        values = np.sort(column.values[~np.isnan(column.values)])
        share = (0.5 + 0.382 * rank) % 1
        return spelled(feature, Column(values), int(share * len(values)), known) if len(values) else None
    texts = [known[key] for key in _by_frequency(column, known)]
    if not texts:
        return None
    if feature.type == "category":
        return texts[rank % len(texts)]
    length = min(int(np.median(column.lengths)), _LIST_VALUES)
    return list(dict.fromkeys(texts[(rank + place) % len(texts)] for place in range(length)))
