"""The docs' commands run, and their references match the code."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import nbclient
import nbformat
import pyarrow.parquet as pq
import pytest
import typer
from pydantic import BaseModel

from testbed.processes import Process, free_port
from tests.support import save
from widerank.cli import app
from widerank_core import limits
from widerank_core.events.records import Candidate
from widerank_core.features.feature import Feature
from widerank_core.features.kinds import KINDS
from widerank_core.ranking.messages import ScoreRequest, ScoreResponse
from widerank_core.spec.loading import load_spec
from widerank_core.spec.schema import Spec
from widerank_service.runtime.settings import ServerSettings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PATH = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}


def page(name):
    return (ROOT / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_the_guide_runs(tmp_path):
    script = "".join(blocks("docs/guide.md", "sh")).replace("8000", str(free_port()))
    with Process(["sh", "-ec", script], PATH, cwd=tmp_path) as run:
        assert run.process.wait(600) == 0, run.log
        assert '"model_version":1,"scores":[{"id":"i' in run.log
    cell = nbformat.v4.new_code_cell(*blocks("docs/guide.md", "python"))
    nbclient.execute(nbformat.v4.new_notebook(cells=[cell]), cwd=str(tmp_path), timeout=600)
    printed = "".join(output.get("text", "") for output in cell.outputs)
    assert re.search(r"^1 True 0\.[67]", printed, re.MULTILINE)


def test_the_guide_flattens_other_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "rankings.parquet", {"user": [1], "shown": [[5, 6]], "clicks": [[5]]})
    (tmp_path / "behaviors.tsv").write_text("1\tU13\t11/11/2019 9:05:58 AM\tN55 N42\tN56-1 N35-0\n")
    (tmp_path / "train.libsvm").write_text("+1 3:1 17:0.5\n-1 2:1\n")
    queries = blocks("docs/guide.md", "sql")
    (tmp_path / "impressions.csv").write_text(
        "time,user_id,item_id\n2026-01-01 10:00,07,a\n2026-01-01 09:50,07,a\n"
    )
    (tmp_path / "clicks.csv").write_text(
        "time,user_id,item_id\n2026-01-01 10:01,07,a\n2026-01-01 10:02,07,a\n"
    )
    assert len(queries) == 4
    for query in queries:
        duckdb.sql(query)
        assert list(map(int, pq.read_table("flat.parquet")["clicked"].to_pylist())) == [1, 0]


def test_the_readme_s_commands_run(tmp_path):
    """In a copy of the Makefile that finds this environment, and with a small log to save time."""
    for name in ("Makefile", "pyproject.toml", "requirements.lock"):
        shutil.copy2(ROOT / name, tmp_path)
    commands = [
        line.partition("#")[0].strip() for block in blocks("README.md", "sh") for line in block.splitlines()
    ]
    assert commands == [
        "make train-export SPEC=spec.yaml DATA=clicks.csv",
        "make serve",
        "make demo",
        "make test",
    ]

    def make(command, arguments):
        settings = [
            f"VENV={sys.prefix}",
            f"ARGS={arguments}",
            *(f"--old-file={sys.prefix}/.{n}" for n in ("train", "serve")),
        ]
        return subprocess.run(
            [*command.split(), "--no-print-directory", *settings],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    demo = make(commands[2], "--once --port 0 --rows 3000")
    assert demo.returncode == 0, demo.stderr
    assert len(json.loads(demo.stdout[demo.stdout.index("\n{") :])["scores"]) == 5
    shutil.copy(tmp_path / "widerank-demo/shop.yaml", tmp_path / "spec.yaml")
    shutil.copy(tmp_path / "widerank-demo/clicks.csv", tmp_path)
    assert "Version 1 is live" in make(commands[0], "--set model.kind=wide").stdout
    assert "--redis-url" in make(commands[1], "--help").stdout


def spec_keys(section, prefix=""):
    for name, field in section.model_fields.items():
        inner = [
            kind
            for kind in (field.annotation, *getattr(field.annotation, "__args__", ()))
            if isinstance(kind, type)
        ]
        sections = [kind for kind in inner if issubclass(kind, BaseModel) and kind is not Feature]
        yield from (
            spec_keys(sections[0], f"{prefix}{name}.") if sections else [(prefix + name, field.default)]
        )


def test_the_spec_s_reference(tmp_path):
    rows = re.findall(
        r"^\| (`.*?`) \|(.*?)\|", page("docs/spec.md").partition("## Features")[0], re.MULTILINE
    )
    documented = {key: default.strip() for keys, default in rows for key in re.findall("`(.*?)`", keys)}
    actual = dict(spec_keys(Spec))
    assert set(documented) == set(actual)
    assert all(
        text.strip("`[]") == str(actual[key]).strip("()")
        for key, text in documented.items()
        if text.startswith("`")
    )
    assert all(
        f"`{key}" in page("docs/spec.md").partition("## Features")[2]
        for kind in KINDS.values()
        for key in kind.model_fields
    )
    assert all(f"\n| `{name}` |" in page("docs/spec.md") for name in KINDS)
    (tmp_path / "spec.yaml").write_text(*blocks("docs/spec.md", "yaml"))
    assert load_spec(tmp_path / "spec.yaml").name == "movies"


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
            yield prefix + name, flags - {"--store", "--json"}


def test_the_commands_reference():
    text = page("docs/commands.md")
    rows = re.findall(
        r"^\| `([a-z ]+?)(?: \[?[A-Z].*?)?` \|(.*?)\|", text.partition("## `serve`")[0], re.MULTILINE
    )
    documented = {name: set(re.findall(r"--[a-z][a-z-]*", flags)) for name, flags in rows}
    documented["serve"] = set(re.findall(r"--[a-z][a-z-]*", text.partition("## `serve`")[2]))
    assert documented == dict(commands(typer.main.get_command(app)))
    assert documented["serve"] | {"--store"} == {
        f"--{name.replace('_', '-')}" for name in ServerSettings.model_fields
    }
    assert set(re.findall(r"`make ([a-z-]+)`", text)) == set(
        re.findall(r"^([a-z-]+):", page("Makefile"), re.MULTILINE)
    ) - {"redis-server", "compose", "chromium"}


def test_the_http_reference(service):
    text = page("docs/http.md")
    request, response, _ = map(json.loads, blocks("docs/http.md", "json"))
    answer = service.score(request)
    assert (set(answer), answer["unknown_items"]) == (set(response), response["unknown_items"])
    assert all(
        path.format(id="ID") + "`" in text for path in service.client.get("/openapi.json").json()["paths"]
    )
    fields = [*ScoreRequest.__struct_fields__, *Candidate.__struct_fields__, *ScoreResponse.__annotations__]
    assert all(f"`{name}`" in text for name in fields)
    stated = re.findall(r"\| ([0-9,]+) \|$", text, re.MULTILINE)
    assert stated == [f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_ci_resolves_the_lock_for_each_python_that_the_readme_names():
    checked = re.search("PYTHONS := (.*)", page("Makefile"))[1].split()
    assert f"Python {checked[0]} to {checked[-1]}" in page("README.md")
    assert "check-lock" in page(".ci/run")
