from testbed.processes import Service, wait_for
from tests.support import shop_request
from widerank_service.telemetry.event_log import RotatingFile


def test_a_failing_disk_never_stops_scoring(shared_store, tmp_path):
    with Service(shared_store, "--log-dir", tmp_path / "logs") as service:
        for name in ("impressions", "feedback"):
            (tmp_path / "logs" / name).touch()  # A file where the folder should be: every write fails.
        answers = [service.score(shop_request(top_k=2)) for _ in range(5)]
        wait_for(lambda: service.metric("widerank_impressions_lost_total") == 5)
        event = {"request_id": answers[0]["request_id"], "id": "i1", "event": "click"}
        assert service.client.post("/feedback", json=event).status_code == 503
        (tmp_path / "logs/impressions").unlink()
        service.score(shop_request(top_k=2))
        wait_for(lambda: service.metric("widerank_impressions_written_total") == 1)


def test_files_rotate(tmp_path):
    file = RotatingFile(tmp_path, most_bytes=10)
    for _ in range(6):
        file.append(b"12345\n")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"12345\n12345\n"] * 3
