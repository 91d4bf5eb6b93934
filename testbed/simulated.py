"""Simulated logs in the shapes of well-known click logs. Each has a spec beside it."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from widerank_core.column import Array
from widerank_core.hashing import scramble, uniform
from widerank_core.logits import sigmoid

_SMALL_AD_FIELDS = [7, 7, 4000, 5000, 26, 5000, 500, 36, 8000, 5, 4, 2500, 8, 9, 400, 4, 68, 170, 60, 240]
_CHUNK_ROWS = 500_000


def long_tailed(values: int, count: int | tuple[int, ...], random: np.random.Generator) -> Array:
    """Ids from 0 up, each about as common as 1 / (its rank + 1)."""
    return (np.exp(random.random(count) * np.log(values + 1)) - 1).astype(np.int64)


def effect(ids: Array, name: str) -> Array:
    """A fixed random effect for each id, with a deviation of 1."""
    return (uniform(ids.astype(np.uint64), name) - 0.5) * 12**0.5


def hashed(ids: Array, name: str) -> pa.Array:
    """Eight hex digits for each id, as in the Avazu and Criteo logs."""
    keys = scramble(ids.astype(np.uint64) + np.uint64(sum(name.encode()) << 32)).astype(np.uint32)
    return pa.array(np.frombuffer(keys.tobytes().hex().encode(), "S8")).cast(pa.string())


def _labelled(columns: dict[str, Any], logits: Array, random: np.random.Generator) -> pa.Table:
    return pa.table(columns | {"click": (random.random(len(logits)) < sigmoid(logits)).astype(np.int8)})


def _ad_fields(table_rows: int) -> dict[str, int]:
    large = (table_rows - sum(_SMALL_AD_FIELDS)) // 2
    return {f"f{number}": size for number, size in enumerate([large, large, *_SMALL_AD_FIELDS])}


def ad_spec(table_rows: int) -> dict[str, Any]:
    """The two large fields are hashed, so the tables have this many rows however long the log is."""
    features: dict[str, Any] = dict.fromkeys(_ad_fields(table_rows), "category")
    for name in ("f0", "f1"):
        features[name] = {"type": "category", "hash_buckets": _ad_fields(table_rows)[name]}
    names = list(features)
    sides = {"context": {n: features[n] for n in names[:13]}, "item": {n: features[n] for n in names[13:]}}
    return {"name": "ads", "label": "click", "crosses": []} | sides


def ad_log(rows: int, table_rows: int, seed: int = 0) -> pa.Table:
    """Avazu's shape: 22 fields of long-tailed ids."""
    random = np.random.default_rng(seed)
    ids = {name: long_tailed(size, rows, random) for name, size in _ad_fields(table_rows).items()}
    logits = -1.8 + sum(0.2 * effect(values, name) for name, values in ids.items())
    logits += 0.4 * effect(ids["f6"], "a") * effect(ids["f18"], "b")
    return _labelled({name: hashed(values, name) for name, values in ids.items()}, logits, random)


def write_ad_log(path: Path, rows: int, table_rows: int) -> None:
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    with pyarrow.csv.CSVWriter(path, ad_log(1, table_rows).schema, write_options=options) as writer:
        for start in range(0, rows, _CHUNK_ROWS):
            writer.write_table(ad_log(min(_CHUNK_ROWS, rows - start), table_rows, seed=start))


COUNTS_SPEC = {
    "label": "click",
    "context": {f"I{number}": "number" for number in range(1, 14)},
    "item": {f"C{number}": "category" for number in range(1, 27)},
}


def counts_log(rows: int, seed: int = 0) -> pa.Table:
    """Criteo's shape: 13 skewed counts with gaps, and 26 hashed ids that partly follow from each other."""
    random = np.random.default_rng(seed)
    columns: dict[str, Any] = {}
    hidden = random.normal(size=(4, rows))
    logits = (
        -1.5 + 0.35 * hidden[0] - 0.3 * hidden[1] + 0.25 * hidden[2] * hidden[0] + 0.3 * np.tanh(hidden[3])
    )
    for number in range(1, 14):
        counts = np.exp(number % 5 + 1.3 * hidden[number % 4] + random.normal(size=rows)).astype(np.int64)
        columns[f"I{number}"] = pa.array(
            counts - (number == 2), mask=random.random(rows) < 0.1 * (number % 5)
        )
    sources = [long_tailed(size, rows, random) for size in (10**6, 10**5, 10**4, 10**4, 1000, 100, 20, 5)]
    for number in range(1, 27):
        source, coarseness = sources[number % 8], 7 ** (number // 8)
        ids = scramble(source.astype(np.uint64)) % np.uint64(max(3, (source.max() + 1) // coarseness))
        logits += 0.13 * effect(ids, f"C{number}")
        columns[f"C{number}"] = hashed(ids, f"C{number}")
    return _labelled(columns, logits + 0.25 * effect(sources[5], "a") * hidden[1], random)


APPS_SPEC = {
    "label": "click",
    "context": dict.fromkeys(
        ["user", "daytime", "weekday", "weekend", "place", "weather", "country", "city"], "category"
    ),
    "item": {"app": "category", "cost": "category"},
}


def apps_log(rows: int, seed: int = 0) -> pa.Table:
    """App usage: in a third of the rows a user opens one of their own apps. The rest are random apps."""
    random, users, apps = np.random.default_rng(seed), 950, 4000
    user = (users * random.random(rows) ** 2).astype(np.int64)
    own = long_tailed(apps, (users, 60), np.random.default_rng(1234))
    used = random.random(rows) < 1 / 3
    app = np.where(used, own[user, long_tailed(60, rows, random)], random.integers(apps, size=rows))
    weekday = random.integers(7, size=rows)
    columns = {
        "user": user,
        "daytime": random.integers(7, size=rows),
        "weekday": weekday,
        "weekend": weekday // 5,
    }
    columns |= {"place": long_tailed(3, rows, random), "weather": long_tailed(9, rows, random)}
    columns |= {"country": user % 80, "city": user % 240, "app": app, "cost": app % 11 == 0}
    return pa.table(columns | {"click": used})


NUMBERS_SPEC = {
    "label": "click",
    "time": "time",
    "context": {f"x{number}": "number" for number in range(40)} | {"user": "category"},
    "item": {"item": "category"},
}


def numbers_log(rows: int, seed: int = 0) -> pa.Table:
    """Day `seed` of 40 correlated amounts, with smooth effects, steps and products, and new items."""
    random, fixed = np.random.default_rng(seed), np.random.default_rng(1234)
    x = (
        random.normal(size=(rows, 12)) @ fixed.normal(size=(12, 40)) / 5
        + random.normal(size=(rows, 40)) * 0.7
    )
    time = seed + np.sort(random.random(rows))
    user, item = (
        long_tailed(5000, rows, random),
        long_tailed(300, rows, random) + (40 * time).astype(np.int64),
    )
    logits = -1.6 + x[:, :10] @ fixed.normal(size=10) * 0.2 + 0.6 * (x[:, 10] > 0.8) - 0.4 * np.abs(x[:, 11])
    logits += 0.35 * x[:, 12] * x[:, 13] + 0.8 * ((x[:, 14] > 0) & (x[:, 15] < 0))
    logits += 0.4 * effect(user, "user") + 0.4 * effect(item, "item")
    columns = {f"x{number}": np.exp(x[:, number]).round(number % 3 + 1) for number in range(40)}
    return _labelled(columns | {"user": user, "item": item, "time": 1.7e9 + 86_400 * time}, logits, random)


def replaced(table, **columns):
    return pa.table({name: table[name] for name in table.column_names} | columns)
