import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.processes import by_id
from tests.support import SHOP, cli, predictions, same_scores, save, shop_request, shop_spec, train
from widerank import BadRequest, Scorer
from widerank_core.model.parallel import ParallelRunner
from widerank_core.ranking.messages import as_request
from widerank_core.store.store import Store


@pytest.fixture(scope="module", params=[1, 2], ids=["float32", "int8"])
def scorer(shared_store, request):
    return Scorer.load(shared_store, request.param)


def test_requests_get_predict_s_scores(scorer, shared_store, tmp_path):
    users, items = np.full(60, 7), np.arange(60)
    rows = save(tmp_path / "rows.parquet", SHOP.contexts(users) | SHOP.item_features(items))
    expected = dict(
        zip(SHOP.item_ids, predictions(shared_store, rows, flags=["--version", scorer.version]), strict=False)
    )
    for inline in (False, True):
        assert by_id(scorer.score(**shop_request(7, items, inline))) == same_scores(expected)


@given(
    picks=st.lists(
        st.tuples(st.integers(0, 59), st.sets(st.sampled_from(["price", "tags", "brand"]))), min_size=1
    )
)
def test_a_score_depends_on_nothing_but_its_own_candidate(scorer, shared_store, picks):
    whole = shop_request(3, range(60), inline=True)
    expected = by_id(scorer.score(**whole))
    candidates = []
    for item, sent in picks:
        candidate = whole["candidates"][item]
        features = {name: candidate["features"][name] for name in sent}
        candidates.append({"id": candidate["id"], "features": features} if sent else candidate["id"])
    small_cache = Scorer(scorer.loaded, scorer.tables.files, item_cache_mb=0.002)
    for one in (scorer, small_cache, small_cache):
        entries = one.score(whole["context"], candidates)["scores"]
        assert len(entries) == len(picks)
        assert [entry["score"] for entry in entries] == same_scores(
            [expected[entry["id"]] for entry in entries]
        )


def test_threads_change_no_score(scorer, monkeypatch):
    monkeypatch.setattr("widerank_core.model.parallel._WORTH_A_THREAD", 1)
    request = shop_request(items=np.arange(1500) % 120, inline=True)
    assert by_id(Scorer(scorer.loaded, runner=ParallelRunner(3)).score(**request)) == same_scores(
        by_id(scorer.score(**request))
    )


def test_inline_features_override_the_catalog(scorer):
    request = shop_request(items=[4], inline=True)
    (full,), context = request["candidates"], request["context"]
    without_catalog = Scorer(scorer.loaded)
    for price in (900, None):
        overridden = by_id(scorer.score(context, [{"id": "i4", "features": {"price": price}}]))
        spelled_out = {"id": "i4", "features": full["features"] | {"price": price}}
        assert overridden == same_scores(by_id(without_catalog.score(context, [spelled_out])))
        assert overridden != same_scores(by_id(scorer.score(context, ["i4"])))


def test_order_ties_ids_and_unknown_items(scorer):
    answer = scorer.score({}, ["b", 2**70, "i1", "a", 7.0, "i1", "b"])
    ids, scores = ([entry[key] for entry in answer["scores"]] for key in ("id", "score"))
    assert scores == sorted(scores, reverse=True)
    assert sorted(map(repr, ids)) == sorted(map(repr, ["b", 2**70, "i1", "a", 7.0, "i1", "b"]))
    assert answer["unknown_items"] == ["b", 2**70, "a", 7.0]
    twins = [{"id": number, "features": {"item_id": "i1", "price": 5}} for number in range(1001, 0, -1)]
    assert list(by_id(scorer.score({}, twins))) == list(range(1001, 0, -1))
    assert scorer.score({}, [])["scores"] == []
    assert scorer.score(**shop_request(top_k=3))["scores"] == scorer.score(**shop_request())["scores"][:3]


def test_bids_change_the_order_but_not_the_scores(scorer):
    request = shop_request()
    scores, bids = (
        by_id(scorer.score(**request)),
        {item: place % 7 + 1 for place, item in enumerate(request["candidates"])},
    )
    answer = scorer.score(request["context"], [{"id": item, "bid": bid} for item, bid in bids.items()])
    assert by_id(answer) == scores
    assert list(by_id(answer)) == sorted(scores, key=lambda item: -scores[item] * bids[item])


def test_explanations_sum_to_the_logit(scorer):
    assert "explanation" not in scorer.score(**shop_request())["scores"][0]
    for entry in scorer.score(**shop_request(explain=True))["scores"]:
        parts = entry["explanation"]
        assert set(parts["wide"]) == {
            *scorer.spec.features,
            "history x item_id",
            "country x brand",
            "age x price",
            "country x category",
        }
        total = parts["bias"] + parts["deep"] + sum(parts["wide"].values())
        assert total == pytest.approx(math.log(entry["score"] / (1 - entry["score"])), abs=1e-5)


def test_numpy_values_work_from_python(scorer):
    plain = scorer.score({"age": 31, "history": ["i1", "i2"]}, ["i3", "i4"])
    assert (
        scorer.score({"age": np.int64(31), "history": np.array(["i1", "i2"])}, np.array(["i3", "i4"]))[
            "scores"
        ]
        == plain["scores"]
    )
    with pytest.raises(BadRequest, match=r"context\.age"):
        scorer.score({"age": "old"}, ["i3"])


def test_a_feature_of_another_version_is_ignored(store):
    Store(store).change(lambda _: {"declared_context": ("weather",)})
    scorer = Scorer.load(store)
    assert scorer.score({"weather": "sun"}, ["i1"])["scores"] == scorer.score({}, ["i1"])["scores"]


def test_long_lists_score_the_same_in_small_parts(scorer):
    candidates = [{"id": n, "features": {"tags": ["eco", "sale", "new"][n % 3 :] * 3000}} for n in range(40)]
    alone = {n: by_id(scorer.score({}, [candidates[n]]))[n] for n in range(40)}
    assert by_id(Scorer(scorer.loaded, scorer.tables.files).score({}, candidates)) == same_scores(alone)


@pytest.fixture(scope="module")
def separable(tmp_path_factory):
    """Its price is crossed only with the context, so a new one is exchanged in a cached item."""
    store = tmp_path_factory.mktemp("separable") / "models"
    train(store, shop_spec(target_statistics=["price", ["age", "price"]]), SHOP.log(3000))
    cli("items", save(store.parent / "items.parquet", SHOP.catalog()), "--store", store)
    return Scorer.load(store)


@given(
    prices=st.lists(st.none() | st.floats(-1, 300), min_size=1, max_size=70),
    names=st.sets(st.sampled_from(["brand", "tags", "category"])),
)
def test_new_prices_score_as_whole_items_do(separable, prices, names):
    whole = shop_request(3, np.arange(len(prices)) % 60, inline=True)
    ids = [f"i{number}" for number in range(len(prices))]  # The catalog ends at 59.
    columns = {name: [c["features"][name] for c in whole["candidates"][::-1]] for name in sorted(names)}
    columns["price"] = prices
    objects = [
        {"id": i, "features": {name: of[row] for name, of in columns.items()}} for row, i in enumerate(ids)
    ]
    expected = separable.score(whole["context"], objects, explain=True)  # This goes past the cache.
    for _ in range(3):
        for answer in (
            separable.score(whole["context"], objects),
            separable.score(whole["context"], ids, features=columns),
        ):
            assert by_id(answer) == same_scores(by_id(expected))
            assert answer["unknown_items"] == expected["unknown_items"] == []


def test_a_new_price_does_not_compute_the_item_again(separable, monkeypatch):
    ids = SHOP.item_ids[:20]
    before = by_id(separable.score({}, ids, features={"price": np.full(20, 5.0)}))
    monkeypatch.setattr(separable.items, "_compute", None)
    assert by_id(separable.score({}, ids, features={"price": np.full(20, 150.0)})) != same_scores(before)


def test_columns_give_bids_and_name_their_mistakes(scorer):
    assert list(by_id(scorer.score({}, ["i1", "i2"], bids=[0, 1]))) == ["i2", "i1"]
    assert list(by_id(scorer.score({}, ["i1", "i2"], bids=np.array([1.0, 0])))) == ["i1", "i2"]
    for candidates, fields, message in [
        (["i1", "i2"], {"features": {"price": [1]}}, r"features\.price: has 1 values, for 2"),
        (["i1", "i2"], {"features": {"price": [1, "dear"]}}, r"features\.price\[1\]"),
        (["i1"], {"features": {"price": [math.inf]}}, "not a number"),
        (["i1"], {"features": {"prize": [1]}}, "Did you mean"),
        (["i1"], {"bids": []}, "bids: has 0 values"),
        ([{"id": "i1", "bid": 1}], {"bids": [1]}, "not both"),
        ([{"id": "i1", "features": {"brand": "b1"}}], {"features": {"price": [1]}}, "not both"),
    ]:
        with pytest.raises(BadRequest, match=message):
            scorer.score({}, candidates, **fields)


def test_shuffling_moves_only_the_returned_items(scorer):
    request = as_request(shop_request(items=range(60), top_k=20))
    best = scorer.rank(request).order.tolist()
    shuffled = scorer.rank(request, shuffle=True).order.tolist()
    assert shuffled != best and sorted(shuffled) == sorted(best)
