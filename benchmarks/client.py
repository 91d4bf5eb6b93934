"""HTTP clients that cost next to nothing, so that the server is what is measured. Loopback only."""

import asyncio
import re
import socket
import time
from dataclasses import dataclass

import uvloop

_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
_MOST_CONNECTIONS = 500


def _message(path, body):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


@dataclass
class Answer:
    status: int  # 0 if the connection failed.
    milliseconds: float
    body: bytes


class Connection:
    """One request at a time."""

    def __init__(self, port, path="/score"):
        self._path, self._socket = path, socket.create_connection(("127.0.0.1", port), timeout=60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def post(self, body):
        message = _message(self._path, body)
        started = time.perf_counter()
        self._socket.sendall(message)
        received = bytearray()
        while (end := received.find(b"\r\n\r\n")) < 0 or len(received) < end + 4 + int(
            _LENGTH.search(received)[1]
        ):
            if not (chunk := self._socket.recv(2**18)):
                raise ConnectionError("the server closed the connection")
            received += chunk
        return Answer(int(received[9:12]), 1000 * (time.perf_counter() - started), bytes(received[end + 4 :]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()


def at_fixed_rate(port, path, bodies, rate, seconds):
    """Requests leave on schedule, however slow the answers are, and are timed from when they were due."""
    messages = [_message(path, body) for body in bodies]

    async def run():
        idle, room = [], asyncio.Semaphore(_MOST_CONNECTIONS)

        async def send(message, due):
            async with room:
                try:
                    reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
                    writer.write(message)
                    head = await reader.readuntil(b"\r\n\r\n")
                    await reader.readexactly(int(_LENGTH.search(head)[1]))
                except (OSError, asyncio.IncompleteReadError):
                    return Answer(0, 1000 * (time.perf_counter() - due), b"")
                idle.append((reader, writer))
                return Answer(int(head[9:12]), 1000 * (time.perf_counter() - due), b"")

        started, tasks = time.perf_counter(), []
        for number in range(int(rate * seconds)):
            due = started + number / rate
            while time.perf_counter() < due:  # A timer would be up to a millisecond late.
                await asyncio.sleep(0)
            tasks.append(asyncio.create_task(send(messages[number % len(messages)], due)))
        answers = await asyncio.wait_for(asyncio.gather(*tasks), 120)
        for _, writer in idle:
            writer.close()
        return answers

    return uvloop.run(run())
