"""Real logs with the specs that `init` drafts, and requests and large files made from their test rows."""

import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import yaml

from benchmarks.common import WORK, widerank

_LARGE_ROWS = 1_000_000
_CONTEXTS = 5_000


def _read(path):
    return pq.read_table(path) if path.suffix == ".parquet" else pyarrow.csv.read_csv(path)


@dataclass(frozen=True)
class RealModel:
    name: str
    label: str
    suffix: str  # Of its training file and its test file.
    tables: dict
    is_live: bool = False

    def file(self, name):
        return Path(os.environ["WIDERANK_DATA"]).absolute() / self.name / name

    def spec(self):
        path = WORK / f"{self.name}-draft.yaml"
        tables = {kind: str(self.file(name)) for kind, name in self.tables.items()}
        flags = [part for kind, file in tables.items() for part in ("--set", f"data.{kind}={file}")]
        flags += ["--live"] if self.is_live else []
        widerank(
            "init", self.file(f"train{self.suffix}"), "--label", self.label, "-o", path, "--force", *flags
        )
        return yaml.safe_load(path.read_text()) | {"data": tables}

    def large_file(self, spec):
        """Copies of the test rows, each later than the last, in the test file's format."""
        rows = _read(self.file(f"test{self.suffix}"))
        place = rows.column_names.index(spec.time.column)
        times = rows[place]
        span = pc.max(times).as_py() - pc.min(times).as_py()
        step = span + (timedelta(seconds=1) if isinstance(span, timedelta) else 1)
        copies = [
            rows.set_column(place, spec.time.column, pc.add(times, number * step))
            for number in range(_LARGE_ROWS // len(rows) + 1)
        ]
        is_parquet = self.suffix == ".parquet"
        path = WORK / f"{self.name}-large.{'parquet' if is_parquet else 'csv'}"
        (pq.write_table if is_parquet else pyarrow.csv.write_csv)(
            pa.concat_tables(copies)[:_LARGE_ROWS], path
        )
        return path


class RealRequests:
    """As `workload.Requests`. A context is a test row's, and the items are drawn evenly from the catalog."""

    def __init__(self, model, spec):
        self._random = np.random.default_rng(1)
        rows = _read(model.file(f"test{model.suffix}"))
        sent = [name for name in spec.context if name in rows.column_names]
        self._contexts = rows.select(sent).take(self._random.integers(len(rows), size=_CONTEXTS)).to_pylist()
        catalog = _read(model.file(model.tables["items"]))
        self._ids = catalog[spec.item_id].to_pylist()
        inline = [name for name in spec.item if name in catalog.column_names and name != spec.item_id]
        self._features = catalog.select(inline).to_pylist()

    def draw(self, count):
        context = self._contexts[self._random.integers(_CONTEXTS)]
        return context, self._random.choice(len(self._ids), count, replace=False).tolist()

    def by_id(self, context, items):
        return msgspec.json.encode({"context": context, "candidates": [self._ids[item] for item in items]})

    def never_seen(self, context, items):
        """Each is a catalog item's features under a new id."""
        first = int(self._random.integers(10**9, 10**15))
        candidates = [{"id": first + item, "features": self._features[item]} for item in items]
        return msgspec.json.encode({"context": context, "candidates": candidates})


def real_models():
    if not os.environ.get("WIDERANK_DATA"):
        print("Skipped the real models: WIDERANK_DATA is not set.")
        return []
    return [
        RealModel("movielens-100k", "liked", ".csv.gz", {"items": "movies.csv"}),
        RealModel(
            "kuairand", "click", ".parquet", {"items": "videos.parquet", "users": "users.parquet"}, True
        ),
    ]
