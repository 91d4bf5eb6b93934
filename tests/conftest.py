import os
import shutil
import uuid

import pytest
from hypothesis import settings

from testbed.processes import Minio, Redis, Service
from tests.support import SHOP, cli, shop_spec, train
from widerank.shop import save_csv

# The tests run two at a time, and their models are too small to gain from more threads.
for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    """Not to be changed. It has a catalog; version 1 is live, and version 2 is another model, in int8."""
    store = tmp_path_factory.mktemp("shared") / "models"
    train(store, shop_spec(), SHOP.log(20_000))
    other = shop_spec(training={"seed": 1, "min_count": 40}, export={"precision": "int8"})
    train(store, other, SHOP.log(20_000), promote=False)
    save_csv(store.parent / "items.csv", SHOP.catalog())
    cli("items", store.parent / "items.csv", "--store", store)
    return store


@pytest.fixture
def store(shared_store, tmp_path):
    return shutil.copytree(shared_store, tmp_path / "models")


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def service(shared_store):
    """Its vocabularies do not fit in the cache, so they come from Redis."""
    with (
        Redis() as redis,
        Service(shared_store, "--redis-url", redis.url, "--vocabulary-cache-entries", 256) as running,
    ):
        yield running


@pytest.fixture(scope="session")
def minio():
    if not shutil.which("minio"):
        pytest.skip("minio is not on the PATH")
    with Minio() as server:
        yield server


@pytest.fixture
def bucket(minio, tmp_path, monkeypatch):
    """The URL of an empty prefix. This process and its children can reach it, and have an empty cache."""
    for name, value in (minio.variables | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    return f"s3://bucket/{uuid.uuid4().hex}"
