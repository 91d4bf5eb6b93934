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

from benchmarks.client import Connection
from benchmarks.common import ROOT, WORK
from benchmarks.serving.flat import encoded_rows, write_flat_graph
from benchmarks.serving.in_process import bare_onnxruntime
from benchmarks.serving.workload import trained_store
from testbed.processes import HttpServer, Redis, Service, by_id, free_port
from widerank_core.features.field import FIRST_VALUE_INDEX
from widerank_core.features.kinds.category import category_keys
from widerank_core.features.vocabulary import find
from widerank_core.store.store import Store

MLSERVER = "mlserver==1.7.1"
ALL_CPUS = sorted(os.sched_getaffinity(0))
SERVER_CPU, OTHER_CPUS = ALL_CPUS[:1], ALL_CPUS[1:] or ALL_CPUS


@dataclass
class Contender:
    server: HttpServer
    path: str
    body: Callable  # From a context and items to a request's bytes.

    def scores(self, context, items):
        """In the order of the items."""
        with Connection(self.server.port, self.path) as connection:
            content = json.loads(connection.post(self.body(context, items)).body)
        if "outputs" in content:
            return np.array(content["outputs"][0]["data"])
        scores = by_id(content)
        return np.array([scores[f"i{item}"] for item in items])

    def times(self, drawn):
        """Milliseconds for each request."""
        with Connection(self.server.port, self.path) as connection:
            for request in drawn:
                answer = connection.post(self.body(*request))
                assert answer.status == 200, answer.body
                yield answer.milliseconds


@contextmanager
def contenders(size, requests):
    """Redis shares the client's CPUs.

    The baselines have the trained layers, unless their name says otherwise.
    """
    student, teacher = trained_store(size, "float32"), trained_store(size, "float32", distill=False)
    bundle = _live_bundle(teacher)
    graph = _flat_graph(teacher)
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(cpus=OTHER_CPUS))

        def ours(store):
            return stack.enter_context(Service(store, "--redis-url", redis.url, cpus=SERVER_CPU))

        service = ours(student)
        yield {
            "By id": Contender(service, "/score", requests.by_id),
            "By id, new prices": Contender(service, "/score", requests.with_prices),
            "Inline": Contender(service, "/score", requests.inline),
            "Inline, new prices": Contender(service, "/score", requests.changing),
            "Inline, never seen": Contender(service, "/score", requests.never_seen),
            "By id, not distilled": Contender(ours(teacher), "/score", requests.by_id),
            "MLServer": stack.enter_context(mlserver_for(teacher, requests)),
            "MLServer, distilled": stack.enter_context(mlserver_for(student, requests)),
            "Textbook": Contender(
                stack.enter_context(_textbook(bundle, graph, redis)),
                "/score",
                requests.inline,
            ),
            "onnxruntime alone": bare_onnxruntime(graph, encoded_rows(bundle, requests)),
        }


@contextmanager
def mlserver_for(store, requests):
    inputs = encoded_rows(_live_bundle(store), requests)
    with _mlserver(_flat_graph(store)) as server:
        yield Contender(server, "/v2/models/flat/infer", lambda *request: _tensors(inputs(*request)))


def _live_bundle(store):
    return Store(store).bundle(Store(store).live_version())


def _flat_graph(store):
    path = WORK / f"{store.name}.onnx"
    write_flat_graph(_live_bundle(store), path)
    return path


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
    environment, folder, port = WORK / "mlserver-environment", WORK / f"mlserver-{graph.stem}", free_port()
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


def _tensors(inputs):
    """MLServer is given ids that are already encoded. That work is the client's, and is not timed."""
    tensors = [
        {
            "name": name,
            "shape": a.shape,
            "datatype": "FP32" if name == "numbers" else "INT64",
            "data": a.ravel().tolist(),
        }
        for name, a in inputs.items()
    ]
    return msgspec.json.encode({"inputs": tensors})
