import json

from testbed.processes import Service, wait_for
from tests.support import cli


def test_another_address_needs_a_key(shared_store):
    assert "--api-key" in cli("serve", "--host", "0.0.0.0", "--store", shared_store, status=2).err
    assert "blank" in cli("serve", "--api-key", " ", status=2).err
    assert "WIDERANK_PORT" in cli("serve", "--port", 70_000, status=2).err


def test_a_key_guards_all_but_health_and_static_pages(shared_store):
    with Service(shared_store, key="sesame") as service:

        def status(path, method="GET"):
            return service.client.request(method, path, headers={"Authorization": "Bearer wrong"}).status_code

        assert {
            status(path)
            for path in ("/healthz", "/readyz", "/", "/console/console.js", "/docs", "/openapi.json")
        } == {200}
        assert {status(path) for path in ("/model", "/metrics", "/report")} == {401}
        assert {status(path, "POST") for path in ("/score", "/feedback")} == {401}
        assert "user_id" not in service.client.get("/openapi.json", headers={"Authorization": ""}).text

        request_id = service.score({"context": {"country": "private-value"}, "candidates": ["i1"]})[
            "request_id"
        ]
        service.client.post("/score", json={"context": {"age": "private-value"}, "candidates": ["i1"]})
        wait_for(lambda: '"status":422' in service.log)
        lines = list(map(json.loads, service.log.splitlines()))
        assert any(line.get("request_id") == request_id for line in lines)
        assert "private-value" not in service.log
        assert "sesame" not in service.log
