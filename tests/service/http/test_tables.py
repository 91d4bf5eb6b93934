import shutil

import pytest

from testbed.processes import Service, by_id, wait_for
from testbed.simulated import replaced
from tests.support import (
    SHOP,
    cli,
    post,
    predictions,
    run_dataset,
    same_scores,
    save,
    shop_request,
    shop_spec,
    train,
)
from widerank import BadRequest, Scorer
from widerank_core.sources import changes

ADMIN = {"Authorization": "Bearer admin"}
BY_ID = {"context": {"user_id": "u0"}, "candidates": ["i0", "i1", "brand new"], "top_k": 3}


@pytest.fixture(scope="module")
def with_users(tmp_path_factory):
    store = tmp_path_factory.mktemp("tables") / "m"
    train(store, shop_spec(user_id="user_id"), SHOP.log(5000))
    for kind, table in (("items", SHOP.catalog()), ("users", SHOP.profiles())):
        cli(kind, save(store.parent / f"{kind}.parquet", table), "--store", store)
    return store


def test_changes_reach_every_worker_and_the_log_and_survive_a_kill(with_users, tmp_path):
    store, flags = (
        shutil.copytree(with_users, tmp_path / "m"),
        ["--log-dir", tmp_path / "logs", "--admin-key", "admin"],
    )
    scorer, whole = Scorer.load(with_users), shop_request(0)["context"]
    assert by_id(scorer.score(**BY_ID)) == same_scores(by_id(scorer.score(**BY_ID | {"context": whole})))
    as_inline = [
        {"id": "i0", "features": {"price": 999, "category": "toys"}},
        {"id": "brand new", "features": {"price": 5}},
    ]
    expected = same_scores(by_id(scorer.score(whole | {"age": 75, "country": "JP"}, as_inline)))
    with Service(store, *flags, workers=2, key="frontend") as service:
        assert by_id(service.score(BY_ID)) != expected
        rows = [{"id": "i0", "features": {"price": 999}}, as_inline[1]]
        assert service.client.post("/items", json=rows).status_code == 401
        assert service.client.post("/items", json=rows, headers=ADMIN).json() == {"changed": 2}
        service.client.post("/users", json={"id": "u0", "features": {"age": 75}}, headers=ADMIN)
        service.client.delete("/items/i1", headers=ADMIN)
        cli(
            "items",
            save(tmp_path / "a.parquet", {"item_id": ["i0"], "category": ["toys"]}),
            "--upsert",
            "--store",
            store,
        )
        cli(
            "users",
            save(tmp_path / "b.parquet", {"user_id": ["u0"], "country": ["JP"]}),
            "--upsert",
            "--store",
            store,
        )
        wait_for(lambda: all(by_id(post(service, BY_ID).json()) == expected for _ in range(8)))
        assert service.score(BY_ID)["unknown_items"] == ["i1"]
        own = service.score(
            {"context": whole, "candidates": [{"id": "i0", "features": {"price": 1}}], "top_k": 1}
        )
        assert by_id(own) == same_scores(
            by_id(scorer.score(whole, [{"id": "i0", "features": {"price": 1, "category": "toys"}}]))
        )
        assert service.log.count('"message":"serving"') == 2
        for features, field in (
            ({"price": "free"}, "[1].features.price"),
            ({"prize": 1}, "[1].features.prize"),
        ):
            refusal = service.client.post(
                "/items", json=[rows[0], {"id": 1, "features": features}], headers=ADMIN
            )
            assert (refusal.status_code, refusal.json()["error"]["field"]) == (422, field)
        service.kill()
    with Service(store, *flags[:2], key="frontend") as service:
        assert by_id(service.score(BY_ID)) == expected
        assert service.client.delete("/items/i0").json()["error"]["code"] == "tables_off"
        cli("items", with_users.parent / "items.parquet", "--store", store)
        wait_for(lambda: service.score(BY_ID)["unknown_items"] == ["brand new"])
    _, day = run_dataset(tmp_path / "logs", window="0s")
    assert predictions(store, tmp_path / "day.parquet").tolist() == same_scores(
        day["logged_score"].to_pylist()
    )


def test_a_deleted_item_leaves_its_place_to_the_next(store, tmp_path):
    with Service(store, "--log-dir", tmp_path / "logs") as service:
        first, *others = by_id(service.score(shop_request(top_k=4)))
        service.client.delete(f"/items/{first}")
        for request in (shop_request(top_k=3), shop_request(top_k=3) | {"features": {"price": [9] * 20}}):
            assert first not in by_id(service.score(request))
        assert list(by_id(service.score(shop_request(top_k=3, explain=True)))) == others
        service.client.post("/items", json={"id": first, "features": {"price": 1}})
        assert first in by_id(service.score(shop_request()))


def test_stored_values_count_towards_a_request_s_limits(store, tmp_path):
    tags = [f"t{number}" for number in range(10_000)]
    with Service(store, "--log-dir", tmp_path / "logs") as service:
        service.client.post("/items", json={"id": "i1", "features": {"tags": tags}})
        service.client.post("/items", json={"id": "i2", "features": {"tags": "|".join(tags)}})
        for item in ("i1", "i2"):
            assert len(service.score({"candidates": [item] * 3})["scores"]) == 3
            for count in (150, 3000):
                refusal = service.client.post("/score", json={"candidates": [item] * count})
                assert (refusal.status_code, refusal.json()["error"]["code"]) == (422, "limit")
    catalog = SHOP.catalog()
    cli(
        "items",
        save(tmp_path / "long.parquet", replaced(catalog, tags=[tags] * len(catalog))),
        "--store",
        store,
    )
    with pytest.raises(BadRequest, match="lists in the catalog"):
        Scorer.load(store).score({}, ["i1"] * 3000)


def test_a_row_that_has_changed_can_change_again_at_the_limit(store, tmp_path, monkeypatch):
    def upsert(*ids, status=0):
        rows = save(tmp_path / "rows.parquet", {"item_id": ids, "price": [1.0] * len(ids)})
        cli("items", rows, "--upsert", "--store", store, status=status)

    upsert("i0", "i1", "i2")
    monkeypatch.setattr(changes, "MAX_CHANGED_ROWS", 2)
    upsert("i1", "i2")
    upsert("i1", "i3", status=2)
