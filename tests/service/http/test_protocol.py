"""On real sockets."""

import http.client
import json
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from testbed.processes import Service
from tests.support import shop_request
from widerank_core.limits import MAX_BODY_BYTES

BODY = json.dumps(shop_request()).encode()


def connect(service):
    return socket.create_connection(("127.0.0.1", service.port), timeout=30)


def head(length=None, more=b""):
    return b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n%b\r\n" % (
        length or len(BODY),
        more,
    )


def status(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.read()
    return response.status


def is_closed(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


@pytest.mark.parametrize("pause", [0, 0.1], ids=["together", "apart"])
def test_an_offer_of_http_2_is_ignored(service, pause):
    with connect(service) as connection:
        for _ in range(2):
            offer = head(
                more=b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAA\r\n"
            )
            for part in [offer, BODY] if pause else [offer + BODY]:
                connection.sendall(part)
                time.sleep(pause)
            assert status(connection) == 200


def test_curl_with_http2_is_answered(service):
    command = ["curl", "--silent", "--fail", "--noproxy", "*", "--http2", "-d", BODY, f"{service.url}/score"]
    assert len(json.loads(subprocess.check_output(command))["scores"]) == 20


@pytest.mark.parametrize(("size", "expected"), [(60_000, 200), (70_000, 431)])
def test_headers_have_a_limit(service, size, expected):
    with connect(service) as connection:
        connection.sendall(head(more=b"Cookie: %b\r\n" % (b"x" * size)) + BODY)
        assert status(connection) == expected


@pytest.mark.parametrize(
    "start",
    [
        b"GET / HTTP/1.1\r\nX: ",
        b"GET /",
        head().replace(b"Content-Length", b"Transfer-Encoding: chunked\r\nX") + b"0\r\nX: ",
    ],
    ids=["header", "path", "trailer"],
)
def test_an_endless_line_is_cut_off(service, start):
    with connect(service) as connection, pytest.raises(ConnectionError):
        connection.sendall(start + b"x" * 2**26)


def test_silent_and_idle_connections_are_closed(shared_store):
    with Service(shared_store, "--keep-alive-seconds", 1) as service, ExitStack() as stack:
        silent, halfway, idle, refused = (stack.enter_context(connect(service)) for _ in range(4))
        halfway.sendall(b"POST /sc")
        idle.sendall(head() + BODY)
        refused.sendall(head(2**30))
        assert (status(idle), status(refused)) == (200, 413)
        refused.sendall(b"more")
        assert all(map(is_closed, (idle, silent, halfway, refused)))


def test_many_silent_connections_crowd_out_nobody(shared_store):
    with Service(shared_store) as service, ExitStack() as stack:
        service.workers()[0].rlimit(psutil.RLIMIT_NOFILE, (200, 200))
        for _ in range(300):
            stack.enter_context(connect(service))
        with connect(service) as connection:
            connection.sendall(head() + BODY)
            assert status(connection) == 200
        assert service.client.get("/metrics").status_code == 200  # It can still open files.


def test_stalled_uploads_give_way(shared_store, tmp_path):
    with Service(shared_store, "--log-dir", tmp_path) as service, ExitStack() as stack:
        for _ in range(10):
            stack.enter_context(connect(service)).sendall(head(MAX_BODY_BYTES) + b" " * (MAX_BODY_BYTES - 1))
        for _ in range(300):
            stack.enter_context(connect(service)).sendall(head().replace(b"/score", b"/feedback"))
        for padding in (0, 2**23):
            assert service.client.post("/score", content=BODY + b" " * padding).status_code == 200
        assert service.client.post("/feedback", json=[]).status_code == 200
