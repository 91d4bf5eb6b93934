"""Small specs, logs and requests that many tests share."""

import contextlib
import io
import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import strategies as st

import widerank
from widerank.cli import run
from widerank.shop import LIVE_SPEC, SPEC, Shop
from widerank_core.storage.locations import open_storage

SHOP = Shop(users=300, items=60)
SMALL_MODEL = {"embedding_dim": 8, "hidden": [32, 16]}
# With these stated, there is nothing left to search for.
FIXED_TRAINING = {
    "epochs": 3,
    "refit": False,
    "batch_size": 256,
    "embedding_l2": 1,
    "dropout": 0,
    "ftrl": {"learning_rate": 0.1, "l1": 0.5},
    "adagrad": {"learning_rate": 0.02, "embedding_learning_rate": 0.05},
}


def quick(spec, **changes):
    """The spec with a small model. A dict among the changes is merged into its section."""
    spec = {"model": SMALL_MODEL, "training": FIXED_TRAINING, "target_statistics": []} | spec
    for key, value in changes.items():
        spec[key] = spec.get(key, {}) | value if isinstance(value, dict) else value
    return spec


def shop_spec(**changes):
    statistics = {"target_statistics": ["user_id", "item_id", ["country", "category"], ["age", "price"]]}
    return quick(yaml.safe_load(SPEC) | statistics, **changes)


def live_shop_spec(folder):
    """Its tables are written into the folder."""
    tables = {"users": SHOP.profiles(), "items": SHOP.catalog()}
    data = {name: str(save(folder / f"{name}.parquet", rows)) for name, rows in tables.items()}
    return quick(yaml.safe_load(LIVE_SPEC), data=data)


def save(path, columns):
    pq.write_table(pa.table(columns), path)
    return path


def save_spec(path, spec):
    path.write_text(yaml.safe_dump(spec, allow_unicode=True))
    return path


def train(store, spec, columns, **options):
    return widerank.train(spec, store, data=save(store.with_suffix(".parquet"), columns), **options)


def shop_request(user=0, items=range(20), inline=False, **fields):
    context = pa.table(SHOP.contexts(np.array([user]))).to_pylist()[0]
    rows = pa.table(SHOP.item_features(np.array(items))).to_pylist()
    candidates = [{"id": row.pop("item_id"), "features": row} if inline else row["item_id"] for row in rows]
    return {"context": context, "candidates": candidates} | fields


def same_scores(expected):
    """The bound that holds across every boundary."""
    return pytest.approx(expected, abs=1e-5, rel=0)


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*arguments, status=0):
    """Run a command in this process, and demand its exit status."""
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        run(list(map(str, arguments)))
    assert (ending.value.code or 0) == status, err.getvalue()
    return Result(status, out.getvalue(), err.getvalue())


def predictions(store, *files, flags=()):
    output = Path(store).parent / "predictions.parquet"
    cli("predict", *files, "-o", output, "--store", store, *flags)
    return pq.read_table(output)["score"].to_numpy()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def real_data(name):
    if not (folder := os.environ.get("WIDERANK_DATA")):
        pytest.skip("WIDERANK_DATA does not name the folder of real data sets")
    return Path(folder) / name


TRICKY_TEXT = st.text("01. \n\tTRUEtrue\u00e9-e+_", max_size=5) | st.sampled_from(
    ["TRUE", "1.0", "nan", "inf", "1e999"]
)


def post(service, request=None):
    """On a new connection, so that any worker may get it."""
    return service.client.post("/score", json=request or shop_request(), headers={"Connection": "close"})


def send_feedback(service, answer, **places):
    events = [
        {"request_id": answer["request_id"], "id": answer["scores"][place]["id"], "event": event}
        for event in places
        for place in places[event]
    ]
    assert service.client.post("/feedback", json=events[0] if len(events) == 1 else events).json() == {
        "accepted": len(events)
    }


def run_dataset(logs, *flags, window="3s"):
    output = logs.parent / "day.parquet"
    summary = cli("dataset", logs, "-o", output, "--window", window, "--json", *flags).json
    return summary, pq.read_table(output)


def upload(folder, url):
    """As `aws s3 sync` would."""
    storage = open_storage(url)
    for path in filter(Path.is_file, folder.rglob("*")):
        storage.upload(path, storage.local / path.relative_to(folder))
    return url


def another_machine():
    """The environment of a process with an empty cache."""
    return {"XDG_CACHE_HOME": f"{os.environ['XDG_CACHE_HOME']}/{uuid.uuid4().hex}"}
