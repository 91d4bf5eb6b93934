"""Starting the service: checks, the listening socket, and uvicorn's supervisor of workers."""

import ipaddress
import logging
import os
import resource
import signal
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import uvicorn
from pydantic import SecretStr
from uvicorn.supervisors import Multiprocess

from widerank_core.errors import WiderankError
from widerank_core.events.records import IN_USE
from widerank_core.files import scratch_folder, shared_token
from widerank_core.storage.locations import is_url, open_storage
from widerank_core.store.store import Store
from widerank_service.redis.tables import connect
from widerank_service.runtime.settings import NEEDS_LOG_DIR, STATE_FOLDER, ServerSettings
from widerank_service.telemetry import json_logs

# A worker that loads a large model can be slow to answer the supervisor, and must not be killed for it.
_WORKER_SILENCE_SECONDS = 60
_SHUTDOWN_SECONDS = 20
_MOST_OPEN_FILES = 65_536
_WORKER_ENVIRONMENT = {
    # NumPy's BLAS would start a thread per core in every worker, and serving never calls it.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would raise both after one large request, and then keep that request's memory for good.
    "MALLOC_MMAP_THRESHOLD_": str(2**23),
    "MALLOC_TRIM_THRESHOLD_": str(2**25),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # Huge pages, as requests read the tables at random.
}


def serve(settings: ServerSettings) -> None:
    if settings.api_key_file and not settings.api_key:
        settings = settings.model_copy(update={"api_key": _key_from(settings.api_key_file)})
    if settings.admin_key and settings.admin_key == settings.api_key:
        raise WiderankError("--admin-key must differ from the API key, which frontends hold")
    if settings.redis_url:
        connect(settings.redis_url.get_secret_value(), 1)
    store = Store(settings.store)
    if not settings.any_log_dir:
        _check_needs_no_log(store)
    elif settings.log_dir or is_url(settings.any_log_dir):
        _check_writable(settings.any_log_dir)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # The usual soft limit, 1,024, is too few connections.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_OPEN_FILES)), hard))
    with _listening(settings) as listener, scratch_folder() as metrics, scratch_folder() as state:
        host, port = listener.getsockname()[:2]
        settings = settings.model_copy(update={"host": host})
        os.environ |= (
            _WORKER_ENVIRONMENT
            | settings.for_workers()
            | {"PROMETHEUS_MULTIPROC_DIR": str(metrics), STATE_FOLDER: str(state)}
        )
        json_logs.configure(direct=True)
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        details = {"url": url, "workers": settings.worker_count, "threads": settings.thread_count}
        logging.getLogger("widerank").info("listening", extra={"details": details})
        config = uvicorn.Config(
            "widerank_service.http.app:create_app",
            factory=True,
            workers=settings.worker_count,
            loop="uvloop",
            http="widerank_service.http.protocol:BoundedProtocol",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.keep_alive_seconds,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            timeout_worker_healthcheck=_WORKER_SILENCE_SECONDS,
        )
        # Also for one worker, so that it is replaced if it dies.
        _Supervisor(config, sockets=[listener]).run()


def _check_needs_no_log(store: Store) -> None:
    """A worker would refuse such a version too, but only in its log."""
    try:
        specs = [store.manifest(version).spec for version in store.state().serving]
    except (WiderankError, OSError):
        return
    if any(spec.live_features for spec in specs):
        raise WiderankError(NEEDS_LOG_DIR)


def _check_writable(log_dir: str) -> None:
    logs = open_storage(log_dir)
    if logs.is_remote:
        logs.write(logs.local / IN_USE, b"")
    else:
        logs.local.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=logs.local).close()


class _Supervisor(Multiprocess):
    """It reaches into uvicorn, so pyproject.toml bounds uvicorn's version, and tests kill real workers."""

    def __init__(self, config: uvicorn.Config, sockets: list[socket.socket]) -> None:
        self._is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        super().__init__(config, sockets)

    def handle_hup(self) -> None:
        """The terminal has closed. uvicorn would restart the workers."""
        if not self._is_under_nohup:
            self.should_exit.set()

    def keep_subprocess_alive(self) -> None:
        # While this process holds the worker's end of the health pipe too, a worker that dies during a
        # check looks merely silent, and is waited for.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()


def _listening(settings: ServerSettings) -> socket.socket:
    try:
        found = socket.getaddrinfo(
            settings.host or None, settings.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if not (ipaddress.ip_address(address[0]).is_loopback or settings.api_key or settings.no_auth):
            raise WiderankError(
                f"{settings.host} is not a loopback address: set --api-key, or --no-auth to let anyone who "
                "reaches it score"
            )
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise WiderankError(
            f"cannot listen on {settings.host}:{settings.port}: {error}; see --host and --port"
        ) from None


def _key_from(path: Path) -> SecretStr:
    """Generated on the first start."""
    if not (key := shared_token(path)):
        raise WiderankError(f"{path} holds no key; remove it to have one generated")
    return SecretStr(key)
