"""The images' install steps and the compose file's commands and environment, run as local processes.

There is no Docker engine. A virtual environment stands for an image, uv for pip, and a folder for a volume.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from testbed.processes import HttpServer, Redis, free_port

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
COMPOSE = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


class Container:
    def __init__(self, service, folder, variables):
        self._folder = folder
        text = (ROOT / COMPOSE[service]["build"]["dockerfile"]).read_text().replace("\\\n", "")
        self.steps = [line.partition(" ")[::2] for line in text.splitlines() if not line.startswith("#")]
        environment = folder / service
        subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, environment], check=True)
        (install,) = (step for step in self.all("RUN") if step.startswith("pip install"))
        subprocess.run(
            [UV, *shlex.split(install), "--quiet", "--python", environment], cwd=folder / "source", check=True
        )
        self.env = dict(pair.split("=") for step in self.all("ENV") for pair in step.split())
        for name, value in COMPOSE[service][
            "environment"
        ].items():  # Compose and the shell fill in variables alike.
            self.env[name] = subprocess.check_output(
                ["sh", "-c", f'printf %s "{value}"'], env=variables, text=True
            )
        self.env = {name: self.local(value) for name, value in self.env.items()}
        self.env["PATH"] = f"{environment}/bin:{os.defpath}"

    def all(self, instruction):
        return [rest for word, rest in self.steps if word == instruction]

    def local(self, text):
        return re.sub(r"^/(models|secrets|logs|data|source)\b", rf"{self._folder}/\1", text)

    def command(self, instruction="CMD"):
        (step,) = self.all(instruction)
        return list(map(self.local, json.loads(step[step.index("[") :])))

    def run(self, command, **options):
        return subprocess.run(
            command, env=self.env, cwd=self._folder, capture_output=True, text=True, **options
        )


def copy_build_context(target):
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, target / name)


def test_compose_up_as_local_processes(tmp_path):
    copy_build_context(tmp_path / "source")
    (tmp_path / "secrets").mkdir()
    trainer, service = (Container(name, tmp_path, {"DEMO_ROWS": "3000"}) for name in ("trainer", "service"))
    assert trainer.all("USER") == service.all("USER") == ["10001"]
    for expected in ("Version 1 is live", "has a live version"):
        run = trainer.run(trainer.command())
        assert (run.returncode, expected in run.stdout) == (0, True), run.stderr

    assert "No module named" in service.run(["python", "-c", "import tensorflow"]).stderr
    refused = service.run(["widerank", "train", "widerank-demo/shop.yaml"])
    assert (refused.returncode, "widerank[train]" in refused.stderr) == (2, True)

    port = free_port()
    with Redis(*COMPOSE["redis"]["command"][1:]) as redis:
        assert service.env["WIDERANK_REDIS_URL"] == "redis://redis:6379"
        assert service.env["WIDERANK_HOST"] == "0.0.0.0"
        service.env |= {
            "WIDERANK_REDIS_URL": redis.url,
            "WIDERANK_HOST": "127.0.0.1",
            "WIDERANK_PORT": str(port),
        }
        service.env["ADDRESS"] = f"127.0.0.1:{port}"
        assert service.run(service.command("HEALTHCHECK")).returncode == 1
        with HttpServer(service.command(), port, "/readyz", env=service.env, cwd=tmp_path) as server:
            assert service.run(service.command("HEALTHCHECK")).returncode == 0
            assert server.client.get("/model").status_code == 401
            assert server.client.get("/console/console.js").status_code == 200
            printed = service.run(
                ["python", "-"], input=(ROOT / "docker/example_request.py").read_text()
            ).stdout
            assert len(json.loads(service.run(shlex.split(printed.splitlines()[-1])).stdout)["scores"]) == 5
            assert redis.tables()
    assert not (tmp_path / "logs").exists()


def test_only_the_service_is_published_and_only_on_loopback():
    ports = {name: service["ports"] for name, service in COMPOSE.items() if "ports" in service}
    assert list(ports) == ["service"]
    assert all(port.startswith("127.0.0.1:") for port in ports["service"])
