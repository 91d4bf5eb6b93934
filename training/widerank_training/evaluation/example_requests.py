"""A version's example request and its probes. They mix common values, so none is a row of the log."""

from typing import Any

from widerank_core.column import Table, keep_rows, row_count, slice_rows
from widerank_core.features.feature import Feature
from widerank_core.features.kinds.category import most_common
from widerank_core.logits import sigmoid
from widerank_core.model.onnx_model import OnnxModel
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Probe, as_rows
from widerank_training.dataset.rows.spellings import SpellingsByFeature
from widerank_training.trainer.newcomers import UNSEEN

Request = dict[str, Any]

_EXAMPLE_CANDIDATES, _PROBE_CANDIDATES = 5, 24
_ROWS_LOOKED_AT = 20_000


def example_request(spec: Spec, sample: Table, spellings: SpellingsByFeature) -> Request:
    """Without the live features, which the service fills in."""
    request = _request(spec, sample, spellings, 0, _EXAMPLE_CANDIDATES)
    for values in [request["context"], *(candidate["features"] for candidate in request["candidates"])]:
        for name in spec.live_features:
            values.pop(name, None)
    return request


def probe_requests(spec: Spec, sample: Table, spellings: SpellingsByFeature) -> list[Request]:
    """Common values, missing ones and unknown ones. All are sent inline, so no catalog changes a score."""
    requests = [_request(spec, sample, spellings, rank, _PROBE_CANDIDATES) for rank in range(3)]
    for value in (None, UNSEEN):
        values = {name: value if feature.is_categorical else None for name, feature in spec.features.items()}
        candidate = {"id": UNSEEN, "features": {name: values[name] for name in spec.item}}
        context = {name: values[name] for name in spec.context}
        requests.append({"context": context, "candidates": [candidate, *requests[0]["candidates"][:3]]})
    return requests


def scored_probe(spec: Spec, request: Request, model: OnnxModel) -> Probe:
    """Scored as rows of a log, so that a dry run compares the request's path with training's."""
    rows = as_rows(spec, ((request, candidate) for candidate in request["candidates"]))
    return Probe(request=request, scores=tuple(sigmoid(model.logits(rows)).tolist()))


def _request(spec: Spec, sample: Table, spellings: SpellingsByFeature, rank: int, candidates: int) -> Request:
    sample = slice_rows(sample, 0, min(row_count(sample), _ROWS_LOOKED_AT))

    def common(features: dict[str, Feature], rows: Table, rank: int) -> dict[str, Any]:
        return {
            name: feature.typical(rows[name], spellings[name], rank) for name, feature in features.items()
        }

    entries = []
    if spec.item_id and (ids := most_common(sample[spec.item_id], spellings[spec.item_id])):
        for key in ids[:candidates]:
            features = common(spec.item, keep_rows(sample, sample[spec.item_id].values == key), 0)
            entries.append({"id": features.pop(spec.item_id), "features": features})
    else:
        entries = [
            {"id": f"item-{n + 1}", "features": common(spec.item, sample, n)} for n in range(candidates)
        ]
    return {"context": common(spec.context, sample, rank), "candidates": entries}
