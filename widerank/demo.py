"""`widerank demo`: simulate a shop's log, train, serve, and send one request."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from widerank.api import require_train_extra, train
from widerank.releases import replace_catalog
from widerank.shop import write_shop
from widerank_core.errors import WiderankError
from widerank_core.progress import say
from widerank_core.spec.loading import load_spec
from widerank_core.store.store import Store

_START_SECONDS = 60
_CANDIDATES, _TOP_K = 100, 5


def run_demo(folder: Path, store: Store, rows: int, port: int, once: bool) -> None:
    require_train_extra()
    port = _free(port)
    say(f"Simulating {rows:,} impressions of a shop, in {folder}")
    spec = write_shop(folder, rows, seed=0)
    store.check_name(load_spec(spec))
    if store.state().live is None:
        outcome = train(spec, store.root)
        say(
            f"Trained version {outcome.version}: held-out AUC {outcome.metrics['auc']:.4f}. Report: "
            f"{outcome.report}"
        )
    if store.state().catalog is None:
        replace_catalog(store, folder / "items.csv")
    context = store.bundle(store.live_version()).manifest.example["context"]
    request = {
        "context": context,
        "candidates": [f"i{number}" for number in range(_CANDIDATES)],
        "top_k": _TOP_K,
    }
    url = f"http://127.0.0.1:{port}"
    with _service(store, port) as service:
        response = _first_answer(url, request, service)
        print(f"\ncurl {url}/score --json '{json.dumps(request, separators=(',', ':'))}'\n")
        print(json.dumps(response, indent=2), flush=True)
        if not once:
            say(f"\nServing. Open {url}/ to try other requests; Ctrl-C stops it.")
            service.wait()


def _free(port: int) -> int:
    """Found out now, not after the training."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        raise WiderankError(
            f"port {port} is in use; choose another with --port (ARGS='--port N' with make)"
        ) from None


@contextmanager
def _service(store: Store, port: int) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "widerank", "serve", "--store", str(store.root), "--port", str(port)]
    settings_left_out = {
        name: value for name, value in os.environ.items() if not name.startswith("WIDERANK_")
    }
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=settings_left_out, stderr=log) as service,
    ):
        try:
            yield service
        except WiderankError:
            log.seek(0)
            say(log.read().decode())
            raise
        finally:
            service.terminate()


def _first_answer(url: str, request: dict[str, Any], service: subprocess.Popen[bytes]) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_SECONDS
    while service.poll() is None and time.monotonic() < deadline:
        with (
            suppress(OSError),
            direct.open(f"{url}/score", json.dumps(request).encode(), _START_SECONDS) as answer,
        ):
            return json.load(answer)
        time.sleep(0.1)
    raise WiderankError("the demo's service did not start; its log is above")
