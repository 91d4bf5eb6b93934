"""Real servers on free loopback ports, for tests and benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import redis
from prometheus_client.parser import text_string_to_metric_families

WIDERANK = [sys.executable, "-m", "widerank"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    """The condition's first true result. The bound is only there to end a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.03)
    return result


class Process:
    def __init__(self, command, env=None, cpus=None, cwd=None):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        pinned = ["taskset", "--cpu-list", ",".join(map(str, cpus))] if cpus else []
        self.process = subprocess.Popen(
            [*pinned, *map(str, command)],
            env=os.environ | (env or {}),
            cwd=cwd,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def kill(self):
        """With its children, and with no chance to clean up."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.kill()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Redis(Process):
    def __init__(self, *options, port=None, cpus=None):
        self.port = port or free_port()
        self._folder = tempfile.TemporaryDirectory()
        settings = ["--port", self.port, "--bind", "127.0.0.1", "--save", "", "--dir", self._folder.name]
        super().__init__(["redis-server", *settings, *options], cpus=cpus)
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port)
        wait_for(lambda: "ready to accept" in self.log.lower() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    def tables(self):
        return {key for key in self.client.scan_iter() if self.client.type(key) == b"hash"}


class HttpServer(Process):
    def __init__(self, command, port, ready_path, key=None, **options):
        super().__init__(command, **options)
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        try:
            wait_for(lambda: self.answers(ready_path), 120)
        except BaseException:
            self.stop()
            raise

    def answers(self, path):
        assert self.process.poll() is None, self.log
        with suppress(httpx.TransportError):
            return self.client.get(path).status_code == 200
        return False

    def stop(self):
        self.client.close()
        super().stop()


class Minio(HttpServer):
    """An S3 server with the bucket `bucket`. `variables` lead a client to it."""

    def __init__(self):
        self._folder, port, user, self.secret = (
            tempfile.TemporaryDirectory(),
            free_port(),
            "minio-key-id",
            "minio-secret",
        )
        (Path(self._folder.name) / "bucket").mkdir()
        settings = {
            "MINIO_ROOT_USER": user,
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        command = ["minio", "server", self._folder.name, "--address", f"127.0.0.1:{port}"]
        super().__init__(command, port, "/minio/health/cluster", env=settings)
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": self.secret,
        }


class Service(HttpServer):
    def __init__(self, store, *flags, workers=1, key=None, ready=True, **options):
        port = free_port()
        command = [*WIDERANK, "serve", "--store", store, "--port", port, "--workers", workers, *flags]
        command += ["--api-key", key] if key else []
        super().__init__(command, port, "/readyz" if ready else "/healthz", key, **options)
        if ready:
            wait_for(lambda: self.log.count('"message":"serving"') >= workers)

    def score(self, request):
        response = self.client.post("/score", json=request)
        assert response.status_code == 200, response.text
        return response.json()

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "--multiprocessing-fork" in child.cmdline()]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def by_id(response):
    return {entry["id"]: entry["score"] for entry in response["scores"]}
