"""A simulated recommender with the paper's 37 features: 24 of the context and 13 of the item."""

import re
import shutil

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import WORK, train, widerank
from testbed.simulated import effect, long_tailed
from widerank_core.hashing import uniform
from widerank_core.logits import sigmoid

USERS, ITEMS, HISTORY, TAGS = 100_000, 50_000, 20, 3
UNSEEN_SHARE = 0.02
SIZES = {
    "default": {"embedding_dim": 16, "hidden": [256, 128, 64]},
    "paper": {"embedding_dim": 32, "hidden": [1024, 512, 256]},
}
_CONTEXT = {f"c{number}": (5, 40, 300, 5000)[number % 4] for number in range(20)}
_ITEM = {f"a{number}": (12, 200, 3000)[number % 3] for number in range(9)}
SPEC = {
    "label": "click",
    "item_id": "item_id",
    "context": dict.fromkeys(["user_id", *_CONTEXT], "category")
    | {"history": "categories", "age": "number", "visits": "number"},
    "item": dict.fromkeys(["item_id", *_ITEM], "category")
    | {"tags": "categories", "price": "number", "rating": "number"},
    "crosses": [["history", "item_id"], ["c1", "a1"]],
    "training": {
        "epochs": 1,
        "embedding_l2": 1,
        "dropout": 0,
        "ftrl": {"learning_rate": 0.05, "l1": 0.5},
        "adagrad": {"learning_rate": 0.01, "embedding_learning_rate": 0.05},
    },
}


def _named(prefix, ids):
    return pa.array(np.char.add(prefix, np.ravel(ids).astype(str)))


def _lists(prefix, ids):
    return pa.ListArray.from_arrays(np.arange(len(ids) + 1) * ids.shape[1], _named(prefix, ids))


def item_rows(items):
    def attribute(name, values):
        return (values * uniform(items.astype(np.uint64), name) ** 2).astype(int)

    columns = {"item_id": _named("i", items)} | {
        name: _named("v", attribute(name, size)) for name, size in _ITEM.items()
    }
    columns["tags"] = _lists(
        "t", np.stack([attribute(f"tag {n}", 100) + 100 * n for n in range(TAGS)], axis=1)
    )
    return columns | {"price": attribute("price", 20_000) / 100, "rating": attribute("rating", 50) / 10}


def context_rows(count, random):
    users = long_tailed(USERS, count, random) + USERS * (random.random(count) < UNSEEN_SHARE)
    columns = {"user_id": _named("u", users)} | {
        n: _named("v", long_tailed(s, count, random)) for n, s in _CONTEXT.items()
    }
    columns["history"] = _lists("i", long_tailed(ITEMS, (count, HISTORY), random))
    return columns | {"age": 18 + users % 60, "visits": long_tailed(500, count, random)}, users


def trained_store(size, precision, distill=True):
    """Trained once, and kept in the working folder. The other forms are exported from the undistilled one."""
    if (precision, distill) == ("float32", False):
        return _teacher(size)
    store = WORK / f"{size}-{precision}-{'student' if distill else 'teacher'}"
    if not store.exists():
        settings = ["--set", f"export.precision={precision}", "--set", f"export.distill={distill}"]
        shutil.rmtree(draft := WORK / "draft", ignore_errors=True)
        widerank("export", "--store", shutil.copytree(_teacher(size), draft), *settings)
        draft.rename(store)
    return store


def _teacher(size):
    store, log, catalog = WORK / size, WORK / "recommender.parquet", WORK / "catalog.parquet"
    if not (store / "catalogs").exists():
        shutil.rmtree(store, ignore_errors=True)
        WORK.mkdir(parents=True, exist_ok=True)
        random, rows = np.random.default_rng(0), 100_000
        (contexts, users), items = context_rows(rows, random), long_tailed(ITEMS, rows, random)
        logits = (
            -1.5
            + 0.5 * effect(users, "user")
            + 0.7 * effect(items, "item")
            + 0.5 * effect(users % 60, "a") * effect(items, "b")
        )
        pq.write_table(
            pa.table(contexts | item_rows(items) | {"click": random.random(rows) < sigmoid(logits)}), log
        )
        pq.write_table(pa.table(item_rows(np.arange(ITEMS))), catalog)
        train(store, SPEC | {"model": SIZES[size], "export": {"distill": False}}, log)
        widerank("items", catalog, "--store", store)
    return store


class Requests:
    """Each request has a long-tailed user, and distinct long-tailed items, many unseen in training."""

    def __init__(self, seed=1):
        self._random = np.random.default_rng(seed)
        self._contexts = pa.table(context_rows(20_000, self._random)[0])
        self.items = pa.table(item_rows(np.arange(ITEMS))).to_pylist()
        candidates = [
            {"id": row["item_id"], "features": {k: v for k, v in row.items() if k != "item_id"}}
            for row in self.items
        ]
        self._inline = [msgspec.Raw(msgspec.json.encode(candidate)) for candidate in candidates]

    def draw(self, count):
        items = np.array([*dict.fromkeys(long_tailed(ITEMS, 4 * count + 20, self._random).tolist())][:count])
        return self._contexts.slice(self._random.integers(len(self._contexts)), 1).to_pylist()[0], items

    def by_id(self, context, items, **fields):
        return msgspec.json.encode(
            {"context": context, "candidates": [f"i{item}" for item in items.tolist()]} | fields
        )

    def with_prices(self, context, items):
        return self.by_id(
            context, items, features={"price": self._random.uniform(1, 200, len(items)).round(2).tolist()}
        )

    def changing(self, context, items):
        """Inline, with a price that no request has had before."""
        price = b'"price":%.9f,"rating"' % self._random.uniform(1, 200)
        return re.sub(rb'"price":[0-9.]+,"rating"', price, self.inline(context, items))

    def never_seen(self, context, items):
        """Inline, with a category that no request has had before either, so that no cache can help."""
        return self.changing(context, items).replace(b'"a0":"', b'"a0":"%d' % self._random.integers(10**9))

    def inline(self, context, items):
        return msgspec.json.encode(
            {"context": context, "candidates": [self._inline[item] for item in items.tolist()]}
        )
