"""Simulated shoppers, who are served over HTTP and click by the shop's true probabilities."""

import json

import numpy as np
import pyarrow as pa

from benchmarks.client import Connection

CANDIDATES, SHOWN = 40, 5
# The chance that a shopper looks at each place of the list.
ATTENTION = 1 / np.arange(1, SHOWN + 1) ** 0.7


class Shoppers:
    def __init__(self, shop, service):
        self._shop, self._service = shop, service
        self._contexts = pa.table(shop.contexts(np.arange(shop.users))).to_pylist()
        self.sent = self.failed = 0

    def visit(self, visits, day, seed):
        """The click rate, and the versions that answered."""
        shop, random, clicks, versions = self._shop, np.random.default_rng([seed, day]), 0, set()
        with (
            Connection(self._service.port) as scoring,
            Connection(self._service.port, "/feedback") as feedback,
        ):
            for user in shop.visitors(visits, random):
                candidates = shop.item_ids[shop.retrieved(CANDIDATES, day, random, replace=False)].tolist()
                answer = self._post(
                    scoring, {"context": self._contexts[user], "candidates": candidates, "top_k": SHOWN}
                )
                if answer:
                    ids = [entry["id"] for entry in answer["scores"]]
                    chances = shop.probabilities(
                        np.full(SHOWN, user), np.array([int(item[1:]) for item in ids]), day
                    )
                    clicked = np.array(ids)[random.random(SHOWN) < chances * ATTENTION].tolist()
                    if clicked:
                        self._post(
                            feedback,
                            [
                                {"request_id": answer["request_id"], "id": item, "event": "click"}
                                for item in clicked
                            ],
                        )
                    clicks += len(clicked)
                    versions.add(answer["model_version"])
        return clicks / (visits * SHOWN), versions

    def _post(self, connection, content):
        answer = connection.post(json.dumps(content).encode())
        self.sent, self.failed = self.sent + 1, self.failed + (answer.status != 200)
        return json.loads(answer.body) if answer.status == 200 else None
