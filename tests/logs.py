"""Log folders, written directly: far quicker than serving them, and at any time in the past."""

import os
import time
import uuid
from datetime import UTC, datetime

import msgspec
import numpy as np

from tests.support import SHOP, shop_spec
from widerank_core.events.records import (
    FEEDBACK,
    IMPRESSIONS,
    LOG_FORMAT,
    MODELS,
    ServedModel,
    file_stamp,
    new_request_id,
)
from widerank_core.ranking.scorer import Scorer
from widerank_core.records import write_record

DAY = 86_400
FIRST_DAY = datetime(2025, 6, 1, tzinfo=UTC).timestamp()


class LogWriter:
    """Each instance writes one file of impressions and one of feedback."""

    def __init__(self, folder, store):
        scorer, self._name = Scorer.load(store), uuid.uuid4().hex
        self._folder, self._lines = folder, {IMPRESSIONS: [], FEEDBACK: []}
        (folder / MODELS).mkdir(parents=True, exist_ok=True)
        write_record(folder / MODELS / "served.json", ServedModel(spec=scorer.spec, position_logits=()))

    def ranking(self, when, request, events=(), assignment=None):
        """An event is a place in the ranking, a name, and perhaps a dict of further fields."""
        request_id, candidates = new_request_id(when), request["candidates"]
        line = {"format": LOG_FORMAT, "request_id": request_id, "time": when, "version": 1, "model": "served"}
        line |= {
            "catalog": None,
            "top_k": len(candidates),
            "shuffled": False,
            "assignment": assignment,
            "extra": None,
        }
        self._lines[IMPRESSIONS].append(line | request | {"scores": [{"score": 0.5}] * len(candidates)})
        for place, event, *more in events:
            item = candidates[place]["id"] if isinstance(candidates[place], dict) else candidates[place]
            sent = {
                "format": LOG_FORMAT,
                "request_id": request_id,
                "time": when + 1,
                "id": item,
                "event": event,
            }
            self._lines[FEEDBACK].append(sent | dict(*more))

    def shop_day(self, day, rows=10_000, kept_clicks=1):
        """The shop's simulated impressions within one hour, as rankings of one item."""
        start, random = FIRST_DAY + day * DAY, np.random.default_rng(day)
        spec = shop_spec()
        for number, row in enumerate(SHOP.log(rows, sample=day).to_pylist()):
            candidate = {"id": row["item_id"], "features": {name: row[name] for name in spec["item"]}}
            request = {"context": {name: row[name] for name in spec["context"]}, "candidates": [candidate]}
            is_clicked = row["clicked"] and random.random() < kept_clicks
            self.ranking(round(start + 3600 * number / rows, 3), request, [(0, "click")] * is_clicked)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for kind, lines in self._lines.items():
            (self._folder / kind).mkdir(exist_ok=True)
            first = min((line["time"] for line in lines), default=time.time())
            (path := self._folder / kind / f"{file_stamp(first)}-{self._name}.jsonl").write_bytes(
                msgspec.json.Encoder().encode_lines(lines)
            )
            last = max((line["time"] for line in lines), default=time.time())
            os.utime(path, (last, last))
