"""Whatever happens to Redis, a request gets its right score."""

import signal
import subprocess
import time

import numpy as np
import pytest

from testbed.processes import Redis, Service, by_id, free_port, wait_for
from tests.support import cli, same_scores, shop_request
from widerank import Scorer
from widerank_core.features.vocabulary import ArrayVocabularies
from widerank_core.store.store import Store
from widerank_service.redis.tables import RedisTables

NO_CACHE = ("--vocabulary-cache-entries", 1, "--redis-timeout-ms", 500)


def check_scores(service, store):
    scorer = Scorer.load(store)
    for user in range(3):
        request = shop_request(user, inline=True)
        assert by_id(service.score(request)) == same_scores(by_id(scorer.score(**request)))


def check_recovery(service, store):
    """Redis, and not the store's files, answers again."""
    wait_for(lambda: service.client.get("/readyz").json()["redis"] == "up")
    fallbacks, trips = (
        service.metric(f"widerank_redis_{name}_total") for name in ("fallbacks", "round_trips")
    )
    check_scores(service, store)
    assert service.metric("widerank_redis_fallbacks_total") == fallbacks
    assert service.metric("widerank_redis_round_trips_total") == trips + 3


def test_redis_gives_the_store_s_indices(shared_store, redis):
    bundle = Store(shared_store).bundle(1)
    tables = bundle.vocabulary_tables()
    strangers = np.append(
        np.random.default_rng(0).integers(2**64, size=500, dtype=np.uint64),
        np.array([0, 2**64 - 1], np.uint64),
    )
    queries = [(table, np.concatenate([strangers, keys[::-1]])) for table, keys in tables.items()]
    link = RedisTables(redis.url, 5, 15)
    for found, expected in zip(
        link.vocabularies(bundle).lookup(queries), ArrayVocabularies(tables).lookup(queries), strict=True
    ):
        assert found.tolist() == expected.tolist()
    assert (link.round_trips, link.fallbacks) == (1, 0)


def test_faults_change_no_score(shared_store, redis):
    with Service(shared_store, "--redis-url", redis.url, *NO_CACHE) as service:
        check_recovery(service, shared_store)
        tables = redis.tables()
        for fault in (redis.client.flushall, lambda: redis.client.unlink(max(tables, key=redis.client.hlen))):
            fault()
            check_scores(service, shared_store)
            wait_for(lambda: redis.tables() == tables)
            check_recovery(service, shared_store)

        redis.process.send_signal(signal.SIGSTOP)
        check_scores(service, shared_store)
        redis.process.send_signal(signal.SIGCONT)
        check_recovery(service, shared_store)

        redis.client.config_set("maxmemory", 1)
        redis.client.flushall()
        wait_for(lambda: "out of memory" in service.log)
        check_scores(service, shared_store)
        redis.client.config_set("maxmemory", 0)
        check_recovery(service, shared_store)

        redis.kill()
        check_scores(service, shared_store)
        with Redis(port=redis.port):
            check_recovery(service, shared_store)
        assert service.metric("widerank_redis_errors_total") > 0


@pytest.mark.parametrize("most_bytes", [0, 1], ids=["roomy", "full"])
def test_two_stores_share_a_redis(shared_store, store, redis, most_bytes):
    cli("promote", 2, "--store", store)
    flags = ("--redis-url", redis.url, "--redis-lease-seconds", 5, *NO_CACHE)
    with Service(shared_store, *flags) as first:
        own = redis.tables()
        with Service(store, *flags) as second:
            both = redis.tables()
            redis.client.config_set("maxmemory", most_bytes)
            time.sleep(7 * most_bytes)  # Past the lease, which each must renew in a full Redis too.
            check_recovery(first, shared_store)
            check_recovery(second, store)
            assert redis.tables() == both > own
        wait_for(lambda: redis.tables() == own)
        check_recovery(first, shared_store)


def test_a_worker_starts_while_redis_is_full(shared_store, redis):
    redis.client.config_set("maxmemory", 1)
    with Service(shared_store, "--redis-url", redis.url, *NO_CACHE) as service:
        assert service.client.get("/readyz").json()["redis"] == "down"
        check_scores(service, shared_store)


@pytest.mark.parametrize("password", ["right-secret", "wrong-secret"])
def test_tls_and_passwords(shared_store, tmp_path, password):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    made = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run(
        [*made, "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"],
        check=True,
        capture_output=True,
    )
    tls = [
        "--tls-port",
        port,
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    ]
    url = f"rediss://:{password}@127.0.0.1:{port}?ssl_ca_certs={certificate}"
    with (
        Redis(*tls, "--requirepass", "right-secret"),
        Service(shared_store, "--redis-url", url, *NO_CACHE, ready=False) as service,
    ):
        if password == "right-secret":
            wait_for(lambda: service.answers("/readyz"))
            check_recovery(service, shared_store)
        else:
            response = service.client.post("/score", json=shop_request())
            assert response.status_code == 503
            assert "password" in response.json()["error"]["message"]
        wait_for(lambda: '"path":"/score"' in service.log)
        assert "secret" not in service.log
