"""Tables past the 2 GB that one ONNX file can hold."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.common import WORK, megabytes, train
from benchmarks.serving.workload import SPEC
from testbed.processes import Service
from testbed.simulated import ad_log, ad_spec
from widerank import Scorer

_TABLE_ROWS, _DIMENSIONS = 4_400_000, 128


def large_tables():
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        store, log = Path(name) / "models", Path(name) / "ads.parquet"
        pq.write_table(ad_log(20_000, _TABLE_ROWS), log)
        training = SPEC["training"] | {"checkpoint_seconds": 3600}
        train(
            store, ad_spec(_TABLE_ROWS) | {"model": {"embedding_dim": _DIMENSIONS}, "training": training}, log
        )
        with Service(store) as service:
            request = service.client.get("/model").json()["example_request"]
            served, direct = (
                [e["score"] for e in a["scores"]]
                for a in (service.score(request), Scorer.load(store).score(**request))
            )
            print(
                f"\nTables of {(store / '1/tables.bin').stat().st_size / 1e9:.2f} GB export and serve (HTTP "
                f"and Python differ by {np.abs(np.subtract(served, direct)).max():.0e}); the worker's own "
                f"memory is {megabytes(service.workers()[0]):.0f} MB."
            )
