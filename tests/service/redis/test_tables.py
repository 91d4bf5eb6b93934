"""Whatever happens to Redis, a request gets its right score."""

import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from testbed.processes import Redis, Service, by_id, free_port, wait_for
from tests.support import cli, same_scores, shop_request
from widerank import Scorer
from widerank_core.features.vocabulary import ArrayVocabularies, Query
from widerank_core.store.store import Store
from widerank_service.redis.tables import MOST_KEYS_FOR_REDIS, PREFIX, RedisTables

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
    asked = [np.concatenate([strangers, keys[::-1]]) for keys in tables.values()]
    query, link = (
        Query(tuple(tables), list(map(len, asked)), np.concatenate(asked)),
        RedisTables(redis.url, 5, 15),
    )
    assert (
        link.vocabularies(bundle).lookup(query).tolist() == ArrayVocabularies(tables).lookup(query).tolist()
    )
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


def needed_commands():
    """As the docs list them."""
    page = (Path(__file__).parents[3] / "docs/operations.md").read_text()
    return re.findall(r"\+([a-z]+)", re.search("ACL SETUSER.*", page)[0])


@pytest.mark.parametrize("lacking", [None, *sorted(set(needed_commands()) - {"select"})])
def test_a_user_needs_exactly_the_documented_commands(shared_store, redis, lacking):
    rights = [f"+{command}" for command in needed_commands() if command != lacking]
    redis.client.execute_command("ACL", "SETUSER", "u", "on", ">p", "~widerank:*", *rights)
    link = RedisTables(redis.url.replace("//", "//u:p@") + "/1", 5, 15)
    link.vocabularies(Store(shared_store).bundle(1))
    assert (link.was_usable, link.problem) == (
        not lacking,
        lacking and f"its user may not run {lacking.upper()}",
    )


def test_a_replica_stops_a_roll_out(shared_store, redis):
    with (
        Redis("--replicaof", "127.0.0.1", redis.port) as replica,
        Service(shared_store, "--redis-url", replica.url, ready=False) as service,
    ):
        wait_for(lambda: "read-only replica" in service.client.get("/readyz").text)
        assert not service.answers("/readyz")


def test_after_a_failover_the_new_primary_is_used(shared_store, tmp_path):
    """A link stands for the name or proxy that follows the primary, and leaves open connections alone."""
    with Redis("--unixsocket", tmp_path / "a") as old, Redis("--unixsocket", tmp_path / "b") as new:
        (primary := tmp_path / "primary").symlink_to("a")
        with Service(shared_store, "--redis-url", f"unix://{primary}", *NO_CACHE) as service:
            check_recovery(service, shared_store)
            primary.unlink()
            primary.symlink_to("b")
            old.client.replicaof("127.0.0.1", new.port)
            wait_for(lambda: "read-only replica" in service.log)
            check_recovery(service, shared_store)
            assert new.client.info("commandstats")["cmdstat_hmget"]["calls"] > 3


def test_a_huge_look_up_reads_the_files(shared_store, redis):
    bundle, link = Store(shared_store).bundle(1), RedisTables(redis.url, 5, 15)
    table, keys = next(iter(bundle.vocabulary_tables().items()))
    count = MOST_KEYS_FOR_REDIS + 1
    found = link.vocabularies(bundle).lookup(Query((table,), [count], np.resize(keys, count)))
    assert (found[: len(keys)].tolist(), link.round_trips) == (list(range(2, len(keys) + 2)), 0)


def test_under_default_flags_redis_holds_the_vocabularies(shared_store, redis):
    bundle = Store(shared_store).bundle(Store(shared_store).live_version())
    expected = {f"{PREFIX}{table}".encode() for table in bundle.vocabulary_tables()}
    with Service(shared_store, "--redis-url", redis.url) as service:
        assert redis.tables() == expected
        assert redis.client.info("commandstats")["cmdstat_hmget"]["calls"] >= len(expected)
        check_scores(service, shared_store)
        redis.client.flushall()
        check_scores(service, shared_store)
        wait_for(lambda: redis.tables() == expected)
        for name in ("fallbacks", "round_trips"):
            assert service.metric(f"widerank_redis_{name}_total") == 0


@pytest.mark.parametrize("fault", [None, "changed", "lost", "down"])
def test_a_whole_table_comes_from_redis_unless_that_is_unsound(shared_store, redis, fault):
    bundle = Store(shared_store).bundle(1)
    link = RedisTables(redis.url, 5, 15)
    vocabularies = link.vocabularies(bundle)
    table = max(vocabularies.sizes, key=vocabularies.sizes.get)
    if fault == "changed":
        redis.client.hset(PREFIX + table, "0", bytes(19))
    elif fault == "lost":
        redis.client.unlink(PREFIX + table)
    elif fault == "down":
        redis.kill()
    assert vocabularies.whole(table).tolist() == bundle.vocabulary(table).tolist()
    assert link.fallbacks == bool(fault)
