"""Run inside the service's container by `make up`: waits until it is ready, and prints a request to try."""

import http.client
import json
import os
import shlex
import time
from contextlib import suppress
from pathlib import Path

for _ in range(600):
    with suppress(OSError):
        key = (
            os.environ.get("WIDERANK_API_KEY")
            or Path(os.environ["WIDERANK_API_KEY_FILE"]).read_text().strip()
        )
        connection = http.client.HTTPConnection(
            "127.0.0.1", int(os.environ.get("WIDERANK_PORT", 8000)), timeout=5
        )
        connection.request("GET", "/model", headers={"Authorization": f"Bearer {key}"})
        if (response := connection.getresponse()).status == 200:
            break
    time.sleep(0.2)
else:
    raise SystemExit("The service is not ready; see `docker compose logs service`.")

url, request = f"http://{os.environ['ADDRESS']}", json.dumps(json.load(response)["example_request"])
print(f"The console is at {url}/ and asks for the key below. Or try:\n")
print(shlex.join(["curl", f"{url}/score", "-H", f"Authorization: Bearer {key}", "-d", request]))
