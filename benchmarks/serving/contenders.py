"""Starting Widerank and its baselines on one CPU, each with its own form of the same request."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.parquet as pq

from benchmarks.common import ROOT, WORK
from benchmarks.serving.flat import flat_inputs, write_flat_graph
from benchmarks.serving.workload import trained_store
from testbed.processes import HttpServer, Redis, Service, free_port
from widerank_core.column import take_rows
from widerank_core.features.encoder import Encoder
from widerank_core.features.field import FIRST_VALUE_INDEX
from widerank_core.features.kinds.category import category_keys
from widerank_core.features.vocabulary import ArrayVocabularies, find
from widerank_core.store.store import Store

MLSERVER = "mlserver==1.7.1"
ALL_CPUS = sorted(os.sched_getaffinity(0))
SERVER_CPU, OTHER_CPUS = ALL_CPUS[:1], ALL_CPUS[1:] or ALL_CPUS


@dataclass
class Contender:
    server: HttpServer
    path: str
    body: Callable  # From a context and items to a request's bytes.

    def scores(self, answer, items):
        """In the order of the items."""
        content = json.loads(answer.body)
        if "outputs" in content:
            return np.array(content["outputs"][0]["data"])
        by_id = {entry["id"]: entry["score"] for entry in content["scores"]}
        return np.array([by_id[f"i{item}"] for item in items])


@contextmanager
def contenders(size, precision, requests):
    """Redis shares the client's CPUs. The baselines always have the float32 weights."""
    store, bundle = trained_store(size, precision), Store(trained_store(size, "float32")).bundle(1)
    graph = WORK / f"{size}-flat.onnx"
    write_flat_graph(bundle, graph)
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(cpus=OTHER_CPUS))
        ours = stack.enter_context(Service(store, "--redis-url", redis.url, cpus=SERVER_CPU))
        yield {
            "Widerank, by id": Contender(ours, "/score", requests.by_id),
            "Widerank, inline": Contender(ours, "/score", requests.inline),
            "Widerank, inline, all new": Contender(ours, "/score", requests.changing),
            "Textbook": Contender(
                stack.enter_context(_textbook(bundle, graph, redis)), "/score", requests.inline
            ),
            "MLServer": Contender(
                stack.enter_context(_mlserver(graph)), "/v2/models/flat/infer", _encoded(bundle, requests)
            ),
        }


def _textbook(bundle, graph, redis):
    log = pq.read_table(WORK / "recommender.parquet")
    for field in bundle.manifest.layout.vocabularies:
        column = log[field.feature].combine_chunks()
        values = (column.flatten() if field.is_list else column).unique().to_pylist()
        places = find(bundle.vocabulary(field.table), category_keys(values)).tolist()
        rows = {
            value: place + FIRST_VALUE_INDEX
            for value, place in zip(values, places, strict=True)
            if place >= 0
        }
        redis.client.hset(f"textbook:{field.feature}", mapping=rows)
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--factory",
        "benchmarks.serving.textbook:create_app",
        "--port",
        port,
    ]
    env = {"VERSION_FOLDER": str(bundle.folder), "FLAT_GRAPH": str(graph), "REDIS_URL": redis.url}
    return HttpServer([*command, "--no-access-log"], port, "/healthz", env=env, cpus=SERVER_CPU, cwd=ROOT)


def _mlserver(graph):
    """At its quickest for one core: inference in the server's process, and no access log."""
    environment, folder, port = WORK / "mlserver-environment", WORK / "mlserver", free_port()
    if not (environment / "bin/mlserver").exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run(
            [uv, "venv", "--quiet", "--clear", "--python", sys.executable, environment], check=True
        )
        packages = [MLSERVER, f"onnxruntime=={version('onnxruntime')}", "httptools"]
        subprocess.run(
            [uv, "pip", "install", "--quiet", "--python", environment / "bin/python", *packages], check=True
        )
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("mlserver_runtime.py"), folder)
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "metrics_endpoint": None}
    (folder / "settings.json").write_text(
        json.dumps(settings | {"parallel_workers": 0, "debug": False, "gzip_enabled": False})
    )
    model = {
        "name": "flat",
        "implementation": "mlserver_runtime.FlatModel",
        "parameters": {"uri": str(graph)},
    }
    (folder / "model-settings.json").write_text(json.dumps(model))
    command = [environment / "bin/mlserver", "start", folder]
    return HttpServer(
        command,
        port,
        "/v2/models/flat/ready",
        env={"ORT_DISABLE_TELEMETRY": "1"},
        cpus=SERVER_CPU,
        cwd=folder,
    )


def _encoded(bundle, requests):
    """MLServer is given ids that are already encoded. That work is the client's, and is not timed."""
    spec, encoder = bundle.manifest.spec, Encoder(bundle.manifest.layout)
    vocabularies = ArrayVocabularies(bundle.vocabulary_tables())
    catalog = {
        name: feature.parse([row[name] for row in requests.items]) for name, feature in spec.item.items()
    }

    def body(context, items):
        shared = {name: feature.parse([context[name]]) for name, feature in spec.context.items()}
        inputs = flat_inputs(encoder(take_rows(shared, items * 0) | take_rows(catalog, items), vocabularies))
        tensors = [
            {
                "name": name,
                "shape": a.shape,
                "datatype": "FP32" if name == "quantiles" else "INT64",
                "data": a.ravel().tolist(),
            }
            for name, a in inputs.items()
        ]
        return msgspec.json.encode({"inputs": tensors})

    return body
