import re
from pathlib import Path

from prometheus_client import Histogram

from testbed.processes import Service, wait_for
from tests.support import post
from widerank_service.telemetry.metrics import observe_all


def test_metrics_add_up_across_workers(shared_store):
    request = {"context": {"country": "XX"}, "candidates": ["i1", "i2"]}
    with Service(shared_store, workers=2) as service:
        service.client.get("/healthz", headers={"Connection": "close"})
        for worker in service.workers():  # While one is stopped, the other takes every connection.
            worker.suspend()
            assert all(post(service, request).status_code == 200 for _ in range(10))
            worker.resume()
        wait_for(
            lambda: service.metric("widerank_feature_values_total", feature="country", state="unknown") == 20
        )
        assert service.metric("widerank_requests_total", path="/score", status="200") == 20
        assert (
            service.metric("widerank_request_seconds_count")
            == service.metric("widerank_stage_seconds_count", stage="pairs")
            == 20
        )
        assert service.metric("widerank_feature_values_total", feature="age", state="missing") == 20
        assert service.metric("widerank_cache_lookups_total", cache="item", result="hit") == 40
        assert service.metric("widerank_model_version") == 1
        assert [service.metric("widerank_candidates_bucket", le=le) for le in ("1.0", "10.0")] == [0, 20]

        root, exposed = Path(__file__).parents[3], service.client.get("/metrics").text
        for page in ("docker/alerts.yml", "docs/operations.md"):
            named = set(re.findall(r"widerank_[a-z_]+", (root / page).read_text()))
            assert {name for name in named if name not in exposed} <= {
                "widerank_impressions_lost_total",
                "widerank_feedback_events_total",
            }


def test_observing_many_values_at_once_is_observing_each():
    values = [0, 0.5, 1, 1.5, 2, 2, 7]
    together, singly = (Histogram("h", "", buckets=(1, 2, 3), registry=None) for _ in range(2))
    observe_all(together, values)
    for value in values:
        singly.observe(value)
    found, expected = (
        [s for s in h.collect()[0].samples if s.name != "h_created"] for h in (together, singly)
    )
    assert found == expected
