"""docker compose under a real engine. `make test-docker` makes the stand-in image and the wheels first.

The tests share one project, and each leaves it running.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from testbed.processes import by_id, free_port, wait_for
from tests.support import quick
from widerank.shop import write_shop

ROOT = Path(__file__).parents[2]
OWN_COMPOSE = ROOT / "build/tools/bin/docker-compose"
COMPOSE = [OWN_COMPOSE] if OWN_COMPOSE.exists() else ["docker", "compose"]
REQUEST = {"context": {"user_id": "u7"}, "candidates": ["i1", "i2", "i3"]}


def run(*command, status=0, **options):
    result = subprocess.run(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        **options,
    )
    assert status in (None, result.returncode), result.stdout
    return result.stdout


class Project:
    def __init__(self, folder):
        self.name, self.checkout, self.data = (
            "widerank-test",
            folder / "checkout",
            folder / "data",
        )
        for name in [
            *re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M),
            "docker",
            "compose.yaml",
            ".dockerignore",
            "Makefile",
        ]:
            if not name.startswith("docker/"):
                self.checkout.mkdir(exist_ok=True)
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                    ROOT / name, self.checkout / name
                )
        shutil.copytree(ROOT / "build/wheels", self.checkout / "docker/wheels", dirs_exist_ok=True)
        live = write_shop(self.data, 20_000, seed=0).with_name("live.yaml")
        self.spec = quick(yaml.safe_load(live.read_text()))
        self.write_spec()
        self.port = free_port()
        self.variables = dict.fromkeys(["PYTHON_IMAGE", "REDIS_IMAGE", "HAPROXY_IMAGE"], "widerank-stand-in")
        self.variables |= {
            "COMPOSE_PROJECT_NAME": self.name,
            "OFFLINE": "1",
            "PORTS": str(self.port),
            "REPLICAS": "2",
        }
        self.variables |= {"DATA_DIR": str(self.data), "SPEC": "spec.yaml"}
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=60, trust_env=False)

    def write_spec(self, **changes):
        (self.data / "spec.yaml").write_text(yaml.safe_dump(quick(self.spec, **changes)))

    def compose(self, *arguments, status=0, **variables):
        return run(
            *COMPOSE,
            *arguments,
            status=status,
            cwd=self.checkout,
            env=os.environ | self.variables | variables,
        )

    def widerank(self, *arguments):
        return self.compose("run", "--rm", "--no-deps", "-T", "trainer", "widerank", *arguments)

    def containers(self, service):
        return self.compose("ps", "--quiet", service).split()

    def replicas(self):
        """A client for each, which goes past the proxy."""
        template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        addresses = run("docker", "inspect", "--format", template, *self.containers("service")).split()
        return [
            httpx.Client(base_url=f"http://{a}:8000", headers=self.client.headers, trust_env=False)
            for a in addresses
        ]

    def wait_until_sound(self):
        def is_sound(client):
            with suppress(httpx.TransportError):
                answer = client.post("/score", json=REQUEST)
                return answer.status_code == 200 and "degraded" not in answer.json()
            return False

        wait_for(lambda: all(map(is_sound, [self.client, *self.replicas()])))

    def wait_until_all_get_traffic(self):
        def scored(replica):
            return replica.get("/status").json()["drift"][0]["values"]

        for replica in self.replicas():
            enough = scored(replica) + 10
            wait_for(lambda replica=replica, enough=enough: scored(replica) > enough)

    @contextmanager
    def traffic(self):
        """Steady requests through the proxy, none of which may fail. Yields their answers so far."""
        answers, done = [], threading.Event()

        def send():
            deadline = time.monotonic() + 300
            while not done.wait(0.005) and time.monotonic() < deadline:
                answers.append(score(self.client))

        with ThreadPoolExecutor(3) as pool:
            senders = [pool.submit(send) for _ in range(3)]
            try:
                wait_for(lambda: answers or senders[0].done())
                yield answers
            finally:
                done.set()
        for sender in senders:
            sender.result()


def score(client, request=REQUEST):
    response = client.post("/score", json=request)
    assert response.status_code == 200, response.text
    return response.json()


def history(client, user):
    request = REQUEST | {"context": {"user_id": user}, "explain": True}
    return score(client, request)["scores"][0]["explanation"]["stored"]["recent"]


def click(client, user, item="i2"):
    answer = score(client, REQUEST | {"context": {"user_id": user}})
    event = {"request_id": answer["request_id"], "id": item, "event": "click"}
    assert client.post("/feedback", json=event).status_code == 200


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("compose"))
    down = ["--profile", "daily", "down", "--volumes", "--remove-orphans", "--timeout", 1]
    project.compose(*down)  # What a killed run left. Its images stay, as the next build's cache.
    try:
        environment = os.environ | project.variables
        project.printed = run(
            "make",
            "up",
            "ARGS=",
            f"COMPOSE={shlex.join(map(str, COMPOSE))}",
            cwd=project.checkout,
            env=environment,
        )
        project.client.headers["Authorization"] = re.search(r"Bearer \w+", project.printed)[0]
        project.wait_until_sound()
        yield project
    finally:
        print(project.compose("logs", "--tail", 10, status=None))
        project.compose(*down)


def test_it_scores_with_the_key_on_one_loopback_port(project):
    printed = run("sh", "-c", re.search("^curl .*", project.printed, re.M)[0] + " --silent --noproxy '*'")
    assert len(json.loads(printed)["scores"]) == 5
    assert project.client.post("/score", json=REQUEST, headers={"Authorization": ""}).status_code == 401
    ports = run("docker", "ps", "--filter", f"name={project.name}", "--format", "{{.Ports}}")
    assert re.findall(r"(\S+)->", ports) == [f"127.0.0.1:{project.port}"]
    with project.traffic():
        project.wait_until_all_get_traffic()


def test_the_images_hold_no_source_tree_and_no_root_user(project):
    probe = "id -u; ls -d /source /wheels; python -c 'import tensorflow'"
    service, trainer = (
        project.compose("run", "--rm", "--no-deps", "-T", name, "sh", "-c", probe, status=None)
        for name in ("service", "trainer")
    )
    assert all("10001" in text and text.count("No such file") == 2 for text in (service, trainer))
    assert ("No module named" in service, "No module named" in trainer) == (True, False)
    print(run("docker", "images", "--format", "{{.Repository}} {{.Size}}", "widerank-*"))


def test_a_change_of_code_installs_no_library_again(project):
    def layers():
        return json.loads(
            run("docker", "inspect", "--format", "{{json .RootFS.Layers}}", f"{project.name}-trainer")
        )

    before = layers()
    with (project.checkout / "widerank/api.py").open("a") as file:
        file.write("# Changed.\n")
    project.compose("build", "trainer")
    assert layers()[:-2] == before[:-2]
    assert layers()[-2] != before[-2]


def test_a_click_on_one_replica_is_seen_by_the_other(project):
    first, second = project.replicas()
    assert history(second, "newcomer") == []
    click(first, "newcomer")
    assert len(history(second, "newcomer")) == 1


def test_a_promotion_under_traffic(project):
    project.widerank("export", "--set", "export.precision=int8", "--no-promote")
    with project.traffic() as answers:
        project.widerank("promote", 2)
        wait_for(lambda: {answer["model_version"] for answer in answers[-20:]} == {2})
    assert answers[0]["model_version"] == 1


def test_redis_cut_off_and_restarted(project):
    (redis,), network = project.containers("redis"), f"{project.name}_default"
    with project.traffic() as answers:
        run("docker", "network", "disconnect", network, redis)
        wait_for(lambda: all("degraded" in answer for answer in answers[-10:]))
        click(project.client, "during the outage")
        run("docker", "network", "connect", "--alias", "redis", network, redis)
        run("docker", "restart", redis)
        project.wait_until_sound()
    assert [len(history(replica, "during the outage")) for replica in project.replicas()] == [1, 1]


def test_a_replica_stops_with_no_failed_request(project):
    """Several times, as a request must be on its way just as the replica closes its connections."""
    with project.traffic() as answers:
        for stopped in project.containers("service") * 3:
            run("docker", "stop", stopped)
            enough = len(answers) + 50
            wait_for(lambda enough=enough: len(answers) > enough)
            assert run("docker", "inspect", "--format", "{{.State.ExitCode}}", stopped).strip() == "0"
            run("docker", "start", stopped)
            project.wait_until_sound()
            project.wait_until_all_get_traffic()


def test_everything_is_still_there_after_down_and_up(project):
    click(project.client, "returning")
    before = score(project.client)
    project.compose("down")
    project.compose("up", "--detach")
    project.wait_until_sound()
    assert "has not changed" in project.compose("logs", "trainer")
    after = score(project.client)
    assert (after["model_version"], by_id(after)) == (2, pytest.approx(by_id(before), abs=1e-3))
    assert len(history(project.client, "returning")) == 1


def test_the_daily_job_can_be_switched_on(project):
    assert "daily" not in project.compose("ps", "--all")
    score(project.client, REQUEST | {"top_k": 3})
    soon = time.strftime("%H:%M:%S", time.gmtime(time.time() + 30))
    project.compose(
        "--profile", "daily", "up", "--detach", "--no-deps", "daily", DAILY_AT=soon, DAILY_ARGS="--window 1s"
    )
    log = wait_for(lambda: (text := project.compose("logs", "daily")).count("The next run") > 1 and text, 120)
    assert re.search(r"[1-9]\d* new rows", log), log


def test_a_changed_spec_is_trained_or_refused_aloud(project):
    project.write_spec(name="another")
    project.compose("up", "--detach", status=1)
    assert "spec.yaml is not live" in project.compose("logs", "trainer")
    project.write_spec(training={"seed": 1})
    project.compose("up", "--detach")
    wait_for(lambda: score(project.client)["model_version"] > 2)


def test_two_workers_train_and_resume_after_one_is_cut_off(project):
    names, network = [f"{project.name}-worker-{number}" for number in (0, 1)], f"{project.name}_default"
    settings = [
        "--set",
        "training.checkpoint_seconds=0.5",
        "--set",
        "training.batch_size=16",
        "--set",
        "training.epochs=2",
    ]

    def start(*flags):
        for index, name in enumerate(names):
            run("docker", "rm", "--force", name, status=None)
            cluster = {
                "cluster": {"worker": [f"{n}:7000" for n in names]},
                "task": {"type": "worker", "index": index},
            }
            options = ["--detach", "--no-deps", "--name", name, "--env", f"TF_CONFIG={json.dumps(cluster)}"]
            project.compose(
                "run",
                *options,
                "trainer",
                "widerank",
                "train",
                "/data/spec.yaml",
                "--store",
                "/models/two",
                *settings,
                *flags,
            )

    start()
    saved = ["docker", "exec", names[0], "find", "/models/two", "-path", "*/checkpoints/[0-9]*"]
    wait_for(lambda: "/checkpoints/" in run(*saved, status=None), 120)
    run("docker", "network", "disconnect", network, names[1])
    assert run("docker", "wait", *names).split() == ["2", "2"]
    assert "a worker was lost" in run("docker", "logs", names[0])
    start("--resume")
    assert run("docker", "wait", *names).split() == ["0", "0"]
    assert re.search(r"(?s)Resum.*Version 1 is live", run("docker", "logs", names[0]))


def test_with_no_spec_it_serves_the_demo_and_loads_a_changed_catalog(project):
    demo = {"SPEC": "", "DEMO_ROWS": "3000", "WIDERANK_API_KEY": "own"}
    project.client.headers["Authorization"] = "Bearer own"
    project.compose("--profile", "daily", "down", "--volumes", "--remove-orphans")
    project.compose("up", "--detach", **demo)
    project.wait_until_sound()
    assert score(project.client)["unknown_items"] == []
    assert project.client.get("/model").json()["takes_feedback"] is False
    lines = (project.data / "items.csv").read_text().splitlines(keepends=True)
    (project.data / "fewer.csv").write_text("".join(lines[:201]))
    project.compose("up", "--detach", ITEMS="fewer.csv", **demo)
    wait_for(lambda: project.client.get("/model").json().get("catalog_items") == 200)
