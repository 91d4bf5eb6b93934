"""From served rankings and clicks to training rows and experiment results."""

import shutil
import time

import numpy as np
import pyarrow as pa
import pytest

from testbed.processes import Service, wait_for
from testbed.simulated import replaced
from tests.logs import LogWriter
from tests.support import (
    SHOP,
    cli,
    predictions,
    quick,
    run_dataset,
    same_scores,
    save,
    send_feedback,
    shop_request,
    shop_spec,
    train,
)
from widerank_core.spec.loading import load_spec
from widerank_core.store.store import Store
from widerank_training.feedback.columns import as_weights

WINDOW = 3  # As in `run_dataset`.


def test_only_what_was_shown_becomes_a_row(store, tmp_path):
    logs = tmp_path / "logs"
    # As if another version had these.
    Store(store).change(lambda _: {"declared_context": ("price", "weather"), "declared_item": ("stock",)})
    cli(
        "items",
        save(tmp_path / "items.parquet", replaced(SHOP.catalog(), colour=["red"] * 60)),
        "--store",
        store,
    )
    with Service(store, "--log-dir", logs / "a") as first, Service(store, "--log-dir", logs / "b") as second:
        request = shop_request(1, top_k=3, extra={"page": "home", "age": 5, "position": "side"})
        request["context"] |= {"price": 9999, "weather": "sun"}
        request["candidates"] = [
            "i1",
            {"id": "i2", "features": {"price": "9.5", "stock": 3}, "extra": {"source": 7}},
            12.0,
        ]
        top = first.score(request)
        send_feedback(second, top, click=[1, 1])
        viewed = first.score(shop_request(2, inline=True))
        send_feedback(first, viewed, view=[0, 4], click=[4])
        send_feedback(first, first.score(shop_request(3)), click=[0])
        send_feedback(first, top | {"request_id": "unheard of"}, click=[0])
        send_feedback(first, viewed | {"request_id": top["request_id"], "scores": [{"id": "i9"}]}, click=[0])
        wait_for(lambda: first.metric("widerank_impressions_written_total") == 3)
        held_back, rows = run_dataset(logs, window="1h")
        assert (held_back["open_rankings"], rows.num_rows) == (3, 0)
        time.sleep(WINDOW)
        send_feedback(second, top, click=[2])
        second.kill()
    with next((logs / "a/impressions").iterdir()).open("ab") as file:
        file.write(b'{"format":1,"request_id":"to')

    summary, rows = run_dataset(logs)
    counts = {"rows": 5, "clicks": 2, "rankings": 2, "open_rankings": 0, "rankings_without_shown_items": 1}
    counts |= {"late_events": 1, "duplicate_events": 1, "unmatched_events": 2, "torn_lines": 1}
    assert {name: summary[name] for name in counts} == counts
    assert rows["position"].to_pylist() == [1, 2, 3, 1, 5]
    assert rows["clicked"].to_pylist() == ["0", "1", "0", "0", "1"]
    assert rows["page"].to_pylist() == ["home"] * 3 + [None] * 2
    assert [rows[name][0].as_py() for name in ("extra_position", "extra_age", "weather")] == [
        "side",
        "5",
        "sun",
    ]
    by_item = {row["item_id"]: row for row in rows.slice(0, 3).to_pylist()}
    assert (
        by_item["i2"]["price"],
        by_item["i2"]["source"],
        by_item["i2"]["colour"],
        by_item["12"]["colour"],
    ) == (9.5, "7", "red", None)
    assert by_item["i2"]["stock"] == "3"
    served = [entry["score"] for entry in (*top["scores"], viewed["scores"][0], viewed["scores"][4])]
    assert rows["logged_score"].to_pylist() == served
    assert predictions(store, tmp_path / "day.parquet").tolist() == same_scores(served)

    cut = rows["timestamp"][3].as_py().isoformat()
    before, after = (run_dataset(logs, flag, cut) for flag in ("--until", "--since"))
    assert [score for part in (before, after) for score in part[1]["logged_score"].to_pylist()] == served
    assert before[1].num_rows == 3
    assert before[0]["complete_until"] == cut


@pytest.mark.parametrize(("group", "groups"), [("visit", ["7", None]), ("request_id", None)])
def test_whatever_was_served_can_be_trained_on(tmp_path, group, groups):
    spec = quick({"label": "y", "group": group, "context": {"expires": "time"}}, model={"kind": "wide"})
    log = {"expires": 1.7e9 + 3600 * np.arange(500), group: np.arange(500), "y": np.arange(500) % 2}
    train(tmp_path / "m", spec, log)
    sent = {"9999-12-31T23:59:59.9999999Z": 7.0, "0001-01-01T00:00:00+01:00": "12345678901234567890.0"}
    with Service(tmp_path / "m", "--log-dir", tmp_path / "logs") as service:
        answers = []
        for expires, visit in sent.items():
            request = {"context": {"expires": expires}, "candidates": ["a"], "extra": {"visit": visit}}
            answers.append(service.score(request | {"top_k": 1}))
            time.sleep(0.002)  # Rows are in the order of their milliseconds.
    _, rows = run_dataset(tmp_path / "logs", window="0s")
    assert rows[group].to_pylist() == (groups or [answer["request_id"] for answer in answers])
    assert predictions(tmp_path / "m", tmp_path / "day.parquet").tolist() == same_scores(
        rows["logged_score"].to_pylist()
    )


def test_a_broken_weight_counts_as_one():
    assert as_weights([2, "0.5", None, -1, "1.2 kg", 1e9, 1e39]).to_pylist() == [2, 0.5, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["experiment", "start", 2, "--by", "userid"], 'Did you mean "user_id"'),
        (["experiment", "start", 2, "--by", "user_id", "--share", 10], "between 0 and 1"),
        (["experiment", "stop"], "no experiment"),
        (["dataset", ".", "-o", "a.parquet", "--window", "30"], "not a duration"),
        (["dataset", ".", "-o", "a.parquet", "--since", "yesterday"], "not a time"),
        (["dataset", "absent", "-o", "a.parquet"], "no folder absent"),
    ],
)
def test_mistakes(store, command, message):
    assert message in cli(*command, "--store", store, status=2).err


def test_a_purchase_becomes_the_label(tmp_path):
    store, logs = tmp_path / "m", tmp_path / "logs"
    train(store, shop_spec(events=["purchase"], model={"kind": "wide"}), SHOP.log(2000))
    with Service(store, "--log-dir", logs) as service:
        answer = service.score(shop_request(inline=True, top_k=3))
        sent = {"request_id": answer["request_id"], "id": answer["scores"][1]["id"]}
        send_feedback(service, answer, click=[0])
        for _ in range(2):
            assert service.client.post(
                "/feedback", json=sent | {"event": "purchase", "value": 19.5}
            ).is_success
        for wrong, message in (
            ({"event": "purchse"}, 'Did you mean "purchase"'),
            ({"event": "view", "position": 0}, ">= 1"),
        ):
            assert message in service.client.post("/feedback", json=sent | wrong).json()["error"]["message"]
        message = service.client.post("/feedback", json=sent | {"event": "view", "extra": {}}).json()[
            "error"
        ]["message"]
        assert message.endswith("Known fields: request_id, id, event, position, value.")
    time.sleep(WINDOW)
    assert run_dataset(logs)[1]["clicked"].to_pylist() == ["1", "0", "0"]
    summary, rows = run_dataset(logs, "--event", "purchase")
    assert (rows["clicked"].to_pylist(), rows["event_value"].to_pylist()) == (["0", "1", "0"], [0, 19.5, 0])
    assert (summary["clicks"], summary["conversions"]) == (1, 1)
    assert (
        'Did you mean "purchase"'
        in cli("dataset", logs, "-o", tmp_path / "a.parquet", "--event", "purchases", status=2).err
    )


@pytest.mark.parametrize("side", ["context", "item"])
def test_an_absent_time_is_now(tmp_path, side):
    hours, random = np.arange(12_000) / 10, np.random.default_rng(0)
    spec = quick(
        {"label": "y", "time": {"column": "at", "format": "%Y%m%d%H"}, side: {"at": "time"}},
        model={"kind": "wide"},
    )
    times = pa.array((1_699_920_000 + 3600 * hours).astype("datetime64[s]"))
    train(tmp_path / "m", spec, {"at": times, "y": random.random(12_000) < 0.1 + hours % 24 / 30})
    with Service(tmp_path / "m", "--log-dir", tmp_path / "logs") as service:
        served = [service.score({"candidates": ["a"], "top_k": 1})["scores"][0]["score"] for _ in range(3)]
    _, rows = run_dataset(tmp_path / "logs", window="0s")
    assert abs(rows["at"][0].as_py().timestamp() - time.time()) < 60
    assert predictions(tmp_path / "m", tmp_path / "day.parquet").tolist() == same_scores(served)


def test_features_sent_by_columns_train_as_they_were_served(shared_store, tmp_path):
    request = shop_request(items=range(3), top_k=3, features={"price": [5, 500, None]}, bids=[1, 90, 2])
    with Service(shared_store, "--log-dir", tmp_path / "logs") as service:
        answer = service.score(request)
    _, rows = run_dataset(tmp_path / "logs", window="0s")
    assert dict(zip(*rows.select(["item_id", "price"]).to_pydict().values(), strict=True)) == {
        "i0": 5,
        "i1": 500,
        "i2": None,
    }
    scores = [entry["score"] for entry in answer["scores"]]
    assert predictions(shared_store, tmp_path / "day.parquet").tolist() == same_scores(scores)


def test_stores_that_share_a_folder_take_their_own_rankings(store, tmp_path):
    logs, other = tmp_path / "logs", tmp_path / "other"
    train(other, shop_spec(model={"kind": "wide"}), SHOP.log(1000))
    with LogWriter(logs, store) as unnamed:
        unnamed.ranking(time.time() - 60, shop_request(items=range(1)))
    for served, top_k in ((store, 10), (other, 4)):
        with Service(served, "--log-dir", logs) as service:
            send_feedback(service, service.score(shop_request(top_k=top_k)), click=[0])
    moved = shutil.copytree(store, tmp_path / "moved")

    def counts(*flags):
        summary, rows = run_dataset(logs, *flags, window="0.001s")
        return (
            len(rows),
            summary["rankings_of_other_stores"],
            summary["unmatched_events"],
            "store" in rows.schema.names,
        )

    assert counts("--store", moved) == (11, 1, 0, False)
    assert counts("--store", other) == (5, 1, 0, False)
    assert counts("--store", other, "--all-stores") == (15, 0, 0, True)
    assert counts("--store", tmp_path / "only trains") == (15, 0, 0, True)


def test_a_purchase_label_is_never_filled_with_clicks(tmp_path):
    log = SHOP.log(1000)
    log = log.rename_columns([name.replace("clicked", "purchase") for name in log.column_names])
    for name, label in (("unclear", "purchase"), ("stated", {"column": "purchase", "event": "purchase"})):
        train(tmp_path / name, shop_spec(model={"kind": "wide"}) | {"label": label}, log)
    with LogWriter(tmp_path / "old logs", tmp_path / "unclear") as writer:
        writer.ranking(time.time() - 60, shop_request(), [(0, "click")])
    assert "label.event" in cli("dataset", tmp_path / "old logs", "-o", tmp_path / "a.parquet", status=2).err
    with Service(tmp_path / "stated", "--log-dir", tmp_path / "logs") as service:
        send_feedback(service, service.score(shop_request(top_k=3)), click=[0, 1], purchase=[1])
        time.sleep(1)
    assert run_dataset(tmp_path / "logs", window="1s")[1]["purchase"].to_pylist() == ["0", "1", "0"]


def test_it_says_why_rankings_give_no_rows_and_init_reads_its_file(store, tmp_path):
    with LogWriter(tmp_path / "logs", store) as log:
        log.ranking(time.time() - 3600, shop_request() | {"top_k": None}, [(0, "click")])
        for user in range(40):
            log.ranking(time.time() - 3600 - user, shop_request(user, inline=True), [(user % 20, "click")])
    said = cli("dataset", tmp_path / "logs", "-o", tmp_path / "day.parquet").err
    assert "1 rankings give no rows" in said and "`top_k`" in said
    cli("init", tmp_path / "day.parquet", "--label", "clicked", "-o", tmp_path / "spec.yaml")
    assert load_spec(tmp_path / "spec.yaml").request == "request_id"
