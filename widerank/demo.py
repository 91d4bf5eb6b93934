"""`widerank demo`: simulate a shop's log, train, serve, and show a click changing the next ranking."""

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
from widerank.shop import write_shop
from widerank.tables import replace_table
from widerank_core.errors import WiderankError
from widerank_core.progress import say
from widerank_core.spec.loading import load_spec
from widerank_core.store.store import Store

_START_SECONDS = 60
_CANDIDATES, _TOP_K, _USER = 100, 5, "u1900"


def run_demo(folder: Path, store: Store, rows: int, port: int, once: bool) -> None:
    require_train_extra()
    port = _free(port)
    say(f"Simulating {rows:,} impressions of a shop, in {folder}")
    spec = write_shop(folder, rows, seed=0).with_name("live.yaml")
    store.check_name(load_spec(spec))
    if store.state().live is None:
        outcome = train(spec, store.location)
        say(
            f"Trained version {outcome.version}: held-out AUC {outcome.metrics['auc']:.4f}. Report: "
            f"{outcome.report}"
        )
    if store.state().catalog is None:
        replace_table(store, "items", folder / "items.csv")
    manifest = store.manifest(store.live_version())
    is_live = bool(manifest.spec.live_features)
    context = {"user_id": _USER} if is_live else manifest.example["context"]
    request = {
        "context": context,
        "candidates": [f"i{number}" for number in range(_CANDIDATES)],
        "top_k": _TOP_K,
    }
    url = f"http://127.0.0.1:{port}"
    with _service(store, port, folder / "logs") as service:
        response = _post(f"{url}/score", request, service)
        print(f"\ncurl {url}/score --json '{json.dumps(request, separators=(',', ':'))}'\n")
        print(json.dumps(response, indent=2), flush=True)
        if is_live:
            _show_a_click(url, request, response, service)
        if not once:
            say(f"\nServing. Open {url}/ to try other requests; Ctrl-C stops it.")
            service.wait()


def _show_a_click(url: str, request: dict[str, Any], response: Any, service: subprocess.Popen[bytes]) -> None:
    clicked = response["scores"][-1]["id"]
    _post(f"{url}/feedback", {"request_id": response["request_id"], "id": clicked, "event": "click"}, service)
    say(f"\n{_USER} clicks {clicked} and none of the others. The same request then gives:")
    for title, answer in (("before", response), ("after", _post(f"{url}/score", request, service))):
        say(
            f"  {title:7}" + "  ".join(f"{entry['id']:>3} {entry['score']:.3f}" for entry in answer["scores"])
        )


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
def _service(store: Store, port: int, logs: Path) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "widerank", "serve", "--store", store.location, "--port", str(port)]
    command += ["--live-log-dir", str(logs)]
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


def _post(url: str, request: object, service: subprocess.Popen[bytes]) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_SECONDS
    while service.poll() is None and time.monotonic() < deadline:
        with (
            suppress(OSError),
            direct.open(url, json.dumps(request).encode(), _START_SECONDS) as answer,
        ):
            return json.load(answer)
        time.sleep(0.1)
    raise WiderankError("the demo's service did not start; its log is above")
