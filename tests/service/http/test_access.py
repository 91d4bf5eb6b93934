import json

import pytest

from testbed.processes import Service, wait_for
from tests.support import cli, shop_request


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


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:3000"}, 200),
        ({"Host": "[::1]:3000", "Origin": "http://[::1]:3000"}, 200),
        ({"Host": "localhost", "Origin": "https://localhost"}, 200),
        ({"Host": "rank.example"}, 403),
        ({"Host": "localhost.example", "Origin": "http://localhost.example"}, 403),
        ({"Origin": "http://page.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_key_a_foreign_page_is_refused(service, headers, status):
    assert service.client.post("/score", json=shop_request(), headers=headers).status_code == status
    assert service.client.get("/model", headers=headers).status_code == status
    assert service.client.get("/readyz", headers=headers).status_code == 200


def test_allowed_hosts_and_a_key_admit_others(shared_store):
    foreign = {"Host": "rank.example", "Origin": "https://shop.example"}
    with Service(shared_store, env={"WIDERANK_ALLOWED_HOST": "rank.example,https://shop.example"}) as service:
        assert service.client.get("/model", headers=foreign).status_code == 200
        refusal = service.client.get("/model", headers=foreign | {"Origin": "https://other.example"})
        assert "--allowed-host" in refusal.json()["error"]["message"]
    with Service(shared_store, key="sesame") as service:
        assert service.client.get("/model", headers=foreign).status_code == 200


def test_an_allowed_frontend_s_pages_get_cors_headers(shared_store):
    assert "wildcard" in cli("serve", "--allowed-host", "*.example", status=2).err
    with Service(shared_store, "--allowed-host", "shop.example:443") as service:
        for origin, is_allowed in (("https://shop.example", True), ("http://shop.example:9999", False)):
            asked = {
                "Origin": origin,
                "Access-Control-Request-Method": "POST",
                "Access-Control-Request-Headers": "content-type",
            }
            for response in (
                service.client.options("/score", headers=asked),
                service.client.post("/score", json=shop_request(), headers={"Origin": origin}),
            ):
                assert (
                    response.is_success
                    == (response.headers.get("Access-Control-Allow-Origin") == origin)
                    == is_allowed
                )
