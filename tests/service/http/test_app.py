import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import openapi_spec_validator
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbed.processes import Service, by_id
from tests.support import same_scores, shop_request
from widerank import Scorer
from widerank_core import limits
from widerank_service.http.openapi import document


def test_http_with_redis_gives_the_embedded_scores(service, shared_store):
    scorer = Scorer.load(shared_store)
    for user in range(30):
        request = shop_request(user, range(40, 80), inline=user % 2)
        answer = service.score(request)
        assert by_id(answer) == same_scores(by_id(scorer.score(**request)))
    assert set(answer) == {"request_id", "model_version", "scores", "unknown_items"}


def test_the_model_describes_itself(service):
    model = service.client.get("/model").json()
    assert (model["version"], model["catalog_items"], model["features"]["item"]["price"]) == (
        1,
        60,
        {"type": "number"},
    )
    assert len(service.score(model["example_request"])["scores"]) == 5
    assert "Learning curve" in service.client.get("/report").text
    assert "https://" not in service.client.get("/docs").text


def one(**fields):
    return json.dumps({"candidates": ["i1"]} | fields).encode()


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        (b"{", 400, None),
        (b'{"candidates": ["\xff"]}', 400, None),
        (b'{"candidates": ["\\ud800"]}', 400, None),
        (b'{"candidates": [], "context": {"age": NaN}}', 400, None),
        (b'{"candidates": [], "context": {"age": 1e999}}', 422, ...),
        (b"{}", 422, "candidates"),
        (one(topk=1), 422, "topk"),
        (one(top_k=-1), 422, "top_k"),
        (one(context={"agee": 1}), 422, "context.agee"),
        (one(context={"price": 1}), 422, "context.price"),
        (one(context={"age": "4O"}), 422, "context.age"),
        (one(candidates=["i1", {"id": 1, "features": {"age": 3}}]), 422, "candidates[1].features.age"),
        (one(candidates=["i1", {"id": 1, "features": {"price": True}}]), 422, "candidates[1].features.price"),
        (one(candidates=[{"id": 1, "bid": 2}, "i2"]), 422, "candidates[1].bid"),
        (one(candidates=[1e30]), 422, "candidates[0]"),
        (one(candidates=[1] * (limits.MAX_CANDIDATES + 1)), 422, "candidates"),
        (one(context={"history": [1] * (limits.MAX_LIST_VALUES + 1)}), 422, "context.history"),
        (one(context={"country": "x" * (limits.MAX_TEXT_CHARACTERS + 1)}), 422, "context.country"),
        (one(context={"history": [1] * 5000}, candidates=[1] * 1000), 422, "candidates"),
        (one(extra={"a": json.loads("[" * 30 + "]" * 30)}), 422, "extra"),
        (b'{"candidates": [], "extra": {"a": ' + b"[" * 100_000, 422, None),
        (one(extra={"a": "x" * limits.MAX_EXTRA_BYTES}), 422, "extra"),
        (one(candidates=[{"id": 1, "extra": {"a": [[[[[]]]]] * 250_000}}]), 422, None),
        (one(candidates=[10**700]), 422, ...),
        (b" " * (limits.MAX_BODY_BYTES + 1), 413, None),
    ],
    ids=lambda value: value[-30:].decode(errors="replace") if isinstance(value, bytes) else None,
)
def test_a_bad_request_names_its_field(service, body, status, field):
    response = service.client.post("/score", content=body)
    error = response.json()["error"]
    assert (response.status_code, set(error)) == (status, {"code", "message", "field"})
    assert field is ... or error["field"] == field


def test_a_chunked_body_has_the_same_limit(service):
    assert service.client.post("/score", content=iter([one()[:5], one()[5:]])).status_code == 200
    assert service.client.post("/score", content=(b" " * 2**20 for _ in range(17))).status_code == 413


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
CANDIDATE = st.fixed_dictionaries(
    {"id": st.integers() | st.text(max_size=3) | st.floats()},
    optional={
        "features": st.dictionaries(st.sampled_from(["price", "tags", "brand", "item_id"]), JSON),
        "bid": st.floats(0),
        "extra": JSON,
    },
)
REQUEST = st.fixed_dictionaries(
    {"candidates": st.lists(CANDIDATE | st.integers(), max_size=6)},
    optional={
        "context": st.dictionaries(st.sampled_from(["age", "history", "user_id"]), JSON),
        "top_k": st.integers(),
        "explain": st.booleans(),
    },
)


@settings(max_examples=400)
@given(REQUEST | JSON)
def test_no_body_causes_a_500(service, body):
    response = service.client.post("/score", content=json.dumps(body))
    assert response.status_code in (200, 400, 422)
    assert all(0 <= entry["score"] <= 1 for entry in response.json().get("scores", []))


def test_the_service_keeps_to_its_openapi_document(shared_store, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with Service(shared_store, "--log-dir", tmp_path / "logs") as service:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{service.url}/openapi.json",
            "--checks",
            checks,
        ]
        run = subprocess.run(
            [*command, "--seed", "0", "--max-examples", "30"], cwd=tmp_path, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stdout
        assert service.metric("widerank_requests_total", path="/score", status="200") > 0


@pytest.mark.parametrize("key", [None, "sesame"])
def test_the_openapi_document_is_valid_and_suits_a_generator(shared_store, key):
    described = json.loads(json.dumps(document(Scorer.load(shared_store), has_key=bool(key))))
    openapi_spec_validator.validate(described)
    names = [operation["operationId"] for path in described["paths"].values() for operation in path.values()]
    assert all(map(str.isidentifier, [*names, *described["components"]["securitySchemes"]]))
    assert "servers" not in described  # A generated client then uses the host that it is given.


def test_feedback_needs_a_log_folder(service):
    response = service.client.post("/feedback", json={"request_id": "a", "id": "i1", "event": "click"})
    assert response.status_code == 400
    assert "--log-dir" in response.json()["error"]["message"]


def test_a_gzip_body_is_read_within_the_same_limit(service):
    def status(content, encoding="gzip"):
        return service.client.post(
            "/score", content=content, headers={"Content-Encoding": encoding}
        ).status_code

    packed = gzip.compress(one())
    assert [status(packed), status(packed[:-5]), status(one()), status(packed, "br")] == [200, 400, 400, 415]
    assert status(one(), "UTF-8") == 200
    assert status(gzip.compress(one() + b" " * limits.MAX_BODY_BYTES)) == 413


def test_a_trailing_slash_is_no_redirect(service):
    assert service.client.post("/score/", content=one()).status_code == 200


@pytest.mark.parametrize("path", ["docs", "docs/"])
def test_the_docs_page_works_under_a_path_prefix(service, path):
    links = re.findall(r"""(?:src=|href=|url: )["'](.*?)["']""", service.client.get(path).text)
    assert len(links) == 4
    for link in links:
        behind_a_proxy = httpx.URL(f"https://proxy.example/rank/{path}").join(link).path
        assert behind_a_proxy.startswith("/rank/")
        assert service.client.get(behind_a_proxy.removeprefix("/rank")).status_code == 200


def test_a_hint_names_a_field_of_that_place(service):
    error = service.client.post("/score", content=one(candidates=[{"id": 1, "top_k": 1}])).json()["error"]
    assert error["message"].endswith("Known fields: id, features, bid, extra.")
