import json
import socket
import time

import httpx
import pytest

from testbed.processes import Service, wait_for
from tests.support import shop_request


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
                b"POST /score HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
                % len(body)
            )
            assert b"100 Continue" in connection.recv(100)
            service.process.terminate()
            with pytest.raises(httpx.TransportError):
                wait_for(lambda: not service.client.get("/healthz", timeout=1))
            connection.sendall(body)
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
        assert service.process.wait(30) == 0
