"""Baselines with no server at all: a library predicts prepared rows, on one thread of this process."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import catboost
import lightgbm
import numpy as np

from benchmarks.serving.flat import encoded_rows
from widerank_core.model.graphs import onnxruntime

_TREES, _TRAINING_REQUESTS = 300, 1000


@dataclass
class InProcess:
    prepare: Callable  # From a context and items. It is not timed.
    predict: Callable

    def times(self, drawn):
        for request in drawn:
            prepared, started = self.prepare(*request), time.perf_counter()
            self.predict(prepared)
            yield 1000 * (time.perf_counter() - started)


def bare_onnxruntime(graph, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    return InProcess(inputs, lambda prepared: session.run(None, prepared))


def boosted_trees(bundle, requests):
    """On the single-valued features, as indices. Only the trees' shape matters here, not their accuracy."""
    inputs, random = encoded_rows(bundle, requests), np.random.default_rng(0)

    def rows(context, items):
        return inputs(context, items)["rows"]

    table = np.vstack([rows(*requests.draw(10)) for _ in range(_TRAINING_REQUESTS)])
    labels = random.random(len(table)) < 0.1 + 0.1 * (table % 3).std(axis=1) + 0.1 * (table[:, 1] % 2)
    categorical = [place for place, field in enumerate(bundle.manifest.layout.singles) if field.table]
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
    light = lightgbm.train(settings, lightgbm.Dataset(table, labels, categorical_feature=categorical), _TREES)
    cat = catboost.CatBoostClassifier(_TREES, verbose=False, thread_count=1, allow_writing_files=False)
    cat.fit(table, labels.astype(int), cat_features=categorical)
    return {
        "LightGBM alone": InProcess(
            lambda *request: rows(*request).astype(np.float32),
            lambda prepared: light.predict(prepared, num_threads=1),
        ),
        "CatBoost alone": InProcess(
            lambda *request: catboost.Pool(rows(*request), cat_features=categorical),
            lambda prepared: cat.predict_proba(prepared, thread_count=1),
        ),
    }
