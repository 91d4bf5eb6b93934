import json
import os
import signal
import socket
import time

import httpx
import pytest

from testbed.processes import WIDERANK, HttpServer, Service, free_port, wait_for
from tests.support import cli, shop_request
from widerank_service.runtime.settings import ServerSettings


def test_a_killed_worker_is_replaced_and_sigterm_finishes_requests(shared_store):
    with Service(shared_store) as service:
        (worker,) = service.workers()
        worker.suspend()
        time.sleep(1)  # So that it dies with the supervisor's health check unanswered.
        worker.kill()
        wait_for(lambda: service.log.count('"message":"serving"') == 2, 40)
        body = json.dumps(shop_request()).encode()
        with socket.create_connection(("127.0.0.1", service.port)) as connection:
            connection.sendall(
                b"POST /score HTTP/1.1\r\nHost: [::1]\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
                % len(body)
            )
            assert b"100 Continue" in connection.recv(100)
            service.process.terminate()
            with pytest.raises(httpx.TransportError):
                wait_for(lambda: not service.client.get("/healthz", timeout=1))
            connection.sendall(body)
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
        assert service.process.wait(30) == 0


def test_it_ends_with_its_terminal_unless_under_nohup(shared_store, request):
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup themselves.
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, inherited))
    with Service(shared_store) as service:
        os.killpg(service.process.pid, signal.SIGHUP)
        assert service.process.wait(30) == 0
    port = free_port()
    with HttpServer(
        ["nohup", *WIDERANK, "serve", "--store", shared_store, "--port", port], port, "/readyz"
    ) as service:
        os.killpg(service.process.pid, signal.SIGHUP)
        time.sleep(1.5)
        assert service.answers("/readyz")
        assert service.log.count('"message":"serving"') == ServerSettings().worker_count


def test_the_port_variable_that_kubernetes_sets_is_ignored(monkeypatch):
    started = []
    monkeypatch.setattr("widerank_service.runtime.server.serve", started.append)
    for value in ("tcp://127.0.0.1:80", "8123"):
        monkeypatch.setenv("WIDERANK_PORT", value)
        cli("serve")
    assert [settings.port for settings in started] == [8000, 8123]
