"""The textbook service: FastAPI, a pydantic model per candidate, one pipelined Redis look-up, a flat graph.

It is written with care: each distinct value is asked for once, and buckets and crosses are done on arrays.
"""

import os
from pathlib import Path

import numpy as np
import redis
from fastapi import FastAPI
from pydantic import BaseModel, create_model

from widerank_core.column import Column
from widerank_core.features.crosses import cross_indices, keys_for_crosses
from widerank_core.features.encoder import encode_statistics
from widerank_core.features.field import OOV_INDEX
from widerank_core.features.kinds.category import category_keys
from widerank_core.features.target_statistics import CountTable
from widerank_core.model.graphs import onnxruntime
from widerank_core.store.bundle import Bundle

_TYPES = {"category": str, "categories": list[str], "number": float}


def create_app():
    folder = Path(os.environ["VERSION_FOLDER"])
    manifest, counts = Bundle.open(folder).manifest, CountTable.load(folder)
    spec, layout, database = manifest.spec, manifest.layout, redis.Redis.from_url(os.environ["REDIS_URL"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(os.environ["FLAT_GRAPH"], options)
    crossed = layout.joined_by([*layout.crosses, *layout.statistics])

    def model_of(side):
        return create_model(
            side, **{n: (_TYPES[f.type], ...) for n, f in getattr(spec, side).items() if n != spec.item_id}
        )

    class Candidate(BaseModel):
        id: str
        features: model_of("item")

    class Request(BaseModel):
        context: model_of("context")
        candidates: list[Candidate]

    class Scored(BaseModel):
        id: str
        score: float

    class Response(BaseModel):
        scores: list[Scored]

    app = FastAPI()
    app.get("/healthz")(lambda: "ok")

    @app.post("/score")
    async def score(request: Request) -> Response:
        count = len(request.candidates)
        values = {name: [getattr(request.context, name)] for name in spec.context}
        values[spec.item_id] = [candidate.id for candidate in request.candidates]
        for name in spec.item.keys() - {spec.item_id}:
            values[name] = [getattr(candidate.features, name) for candidate in request.candidates]
        for field in layout.lists:
            values[field.feature] = [value for of_row in values[field.feature] for value in of_row]

        asked, pipeline = (
            {f.feature: list(set(values[f.feature])) for f in layout.vocabularies},
            database.pipeline(False),
        )
        for name, distinct in asked.items():
            pipeline.hmget(f"textbook:{name}", distinct)
        known = {
            name: {value: int(row or OOV_INDEX) for value, row in zip(distinct, rows, strict=True)}
            for (name, distinct), rows in zip(asked.items(), pipeline.execute(), strict=True)
        }

        def own_rows(field):
            if field.table:
                return np.array([known[field.feature][value] for value in values[field.feature]])
            return field.indices(np.array(values[field.feature]))

        def for_each_candidate(array, side):
            return np.tile(array, (count, 1)) if side == "context" else array.reshape(count, -1)

        rows = {field.offset: own_rows(field) for field in layout.fields}
        keys = {
            f.feature: Column((category_keys if f.table else np.array)(values[f.feature])) for f in crossed
        }
        keys["history"].offsets = np.array([0, len(values["history"])])
        keys = keys_for_crosses(crossed, keys)
        tiled = {name: Column(np.resize(column.values, count)) for name, column in keys.items()}
        quantiles = [for_each_candidate(f.dense(None, rows[f.offset])[:, 0], f.side) for f in layout.dense]
        inputs = {
            "rows": np.hstack(
                [for_each_candidate(rows[f.offset] + f.offset, f.side) for f in layout.singles]
            ),
            "numbers": np.hstack([*quantiles, encode_statistics(layout, counts, tiled, {}, count)]),
            "crosses": np.hstack(
                [cross_indices(cross, keys).values.reshape(count, -1) for cross in layout.crosses]
            ),
        }
        inputs |= {
            f"list{n}": for_each_candidate(rows[f.offset] + f.offset, f.side)
            for n, f in enumerate(layout.lists)
        }
        scores = session.run(None, inputs)[0][:, 0].tolist()
        ranked = sorted(zip(values[spec.item_id], scores, strict=True), key=lambda pair: -pair[1])
        return Response(scores=[Scored(id=item, score=score) for item, score in ranked])

    return app
