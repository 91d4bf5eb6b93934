"""The kustomize base against a real API server. It has no nodes, so no pod runs."""

import json
import subprocess
from pathlib import Path

import pytest

from testbed.processes import Process, free_port, wait_for

BASE = Path(__file__).parents[2] / "docker/kubernetes"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "tokens").write_text("token,admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", key := folder / "key.pem", "2048"], check=True)
    port, clients, peers = free_port(), f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    etcd = {"data-dir": folder / "etcd", "listen-client-urls": clients, "advertise-client-urls": clients}
    server = {
        "etcd-servers": clients,
        "cert-dir": folder,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "token-auth-file": folder / "tokens",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-account-issuer": "https://127.0.0.1",
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    client = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority": folder / "apiserver.crt",
        "token": "token",
        "kubeconfig": "/dev/null",
        "cache-dir": folder / "cache",
    }

    def command(program, flags):
        return [program, *(f"--{name}={value}" for name, value in flags.items())]

    def run(*arguments, content=None):
        line = [*command("kubectl", client), *arguments]
        return subprocess.run(line, input=content and json.dumps(content), capture_output=True, text=True)

    with (
        Process(command("etcd", etcd | {"listen-peer-urls": peers})),
        Process(command("kube-apiserver", server)),
    ):
        wait_for(
            lambda: (
                run(
                    "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted"
                ).returncode
                == 0
            )
        )
        assert run("create", "serviceaccount", "default").returncode == 0
        yield run


@pytest.fixture(scope="module")
def applied(kubectl):
    result = kubectl(
        "apply", "--kustomize", BASE, "--validate=strict", "--warnings-as-errors", "--output=json"
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["items"]


def templates(objects):
    specs = [found["spec"] for found in objects if found["kind"] in ("Deployment", "CronJob")]
    return [spec.get("jobTemplate", {"spec": spec})["spec"]["template"] for spec in specs]


def test_every_pod_is_admitted_under_the_restricted_policy(kubectl, applied):
    def admitted(spec):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
        return kubectl("create", "--dry-run=server", "--filename=-", content=pod)

    assert len(templates(applied)) == 3
    for template in templates(applied):
        assert (result := admitted(template["spec"])).returncode == 0, result.stderr
        assert "PodSecurity" in admitted(template["spec"] | {"securityContext": {}}).stderr


def test_each_service_leads_to_a_port_of_one_kind_of_pod(applied):
    for service in (found["spec"] for found in applied if found["kind"] == "Service"):
        (pod,) = (t["spec"] for t in templates(applied) if t["metadata"].get("labels") == service["selector"])
        assert service["ports"][0]["targetPort"] == pod["containers"][0]["ports"][0]["name"]
