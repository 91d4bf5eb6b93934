"""Against a real S3 server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import cli
from widerank_core.errors import WiderankError
from widerank_core.io.paths import find_files, partitions_of
from widerank_core.storage.interface import Conflict
from widerank_core.storage.locations import open_storage


def test_a_conditional_write_loses_to_an_earlier_one(bucket):
    storage = open_storage(bucket)
    storage.replace(path := storage.local / "record", b"1", None)
    seen = storage.read(path)
    storage.replace(path, b"2", seen)
    for stale in (None, seen):
        with pytest.raises(Conflict):
            storage.replace(path, b"3", stale)
    assert storage.read(path).content == b"2"


def test_writers_on_several_machines_append_in_one_order(bucket, tmp_path):
    machines = [open_storage(bucket, tmp_path / str(number)) for number in range(4)]

    def write(number):
        for line in range(10):
            machines[number].append(machines[number].local / "log", b"%d %d\n" % (number, line))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    for machine in machines:
        machine.follow(machine.local / "log")
    (content,) = {(machine.local / "log").read_text() for machine in machines}
    assert sorted(content.splitlines()) == [f"{number} {line}" for number in range(3) for line in range(10)]


def test_listings_go_past_one_page(bucket):
    storage = open_storage(bucket)
    paths = [storage.local / f"{number:04}/part.csv" for number in range(1050)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: storage.write(path, b""), paths))
    assert [path for path, _ in storage.files(storage.local)] == paths
    assert [path for path, _ in storage.files(storage.local, after="1040")] == paths[1040:]
    assert len(storage.folders(storage.local)) == 1050
    storage.remove(paths[1:])
    assert storage.folders(storage.local) == [paths[0].parent]


def test_training_files_follow_the_bucket(bucket):
    storage = open_storage(bucket)
    for name in ("city=S%C3%A3o Paulo/a.csv", "city=Köln/b.csv", "city=Köln/c.txt", "_SUCCESS"):
        storage.write(storage.local / "log" / name, b"old")

    def found(pattern):
        return {
            partitions_of(path)["city"] + path.name: path.read_text()
            for path in find_files([f"{bucket}/{pattern}"])
        }

    assert found("log/*/*.csv") == {"São Pauloa.csv": "old", "Kölnb.csv": "old"}
    storage.write(storage.local / "log/city=Köln/b.csv", b"new")
    open_storage(bucket, storage.local.with_name("elsewhere")).remove(
        [storage.local.with_name("elsewhere") / "log/city=S%C3%A3o Paulo/a.csv"]
    )
    assert found("log/") == {"Kölnb.csv": "new", "Kölnc.txt": "old"}
    assert found("log/city=Köln/c.txt") == {"Kölnc.txt": "old"}
    with pytest.raises(WiderankError, match=f"no file matches {bucket}/lo$"):
        found("lo")


def test_failures_name_their_cause_and_no_secret(bucket, minio, monkeypatch):
    assert "NoSuchBucket" in cli("versions", "--store", "s3://absent/models", status=2).err
    assert "hunter2" not in cli("versions", "--store", "s3://me:hunter2@bucket/models", status=2).err
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    message = cli("versions", "--store", bucket, status=2).err
    assert message.startswith(f"Error: {bucket}: access is denied")
    assert "hunter2" not in message and minio.variables["AWS_ACCESS_KEY_ID"] not in message
