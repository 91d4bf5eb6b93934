"""Real processes that are killed, interrupted, short of disk, or run side by side."""

import glob
import json
import re
import signal

import pytest

from testbed.processes import WIDERANK, Process, free_port, wait_for
from tests.support import SHOP, cli, contents, predictions, save, save_spec, shop_spec
from widerank_core.store.store import Store


@pytest.fixture
def spec(tmp_path):
    save(tmp_path / "log.parquet", SHOP.log(10_001))
    training = {"epochs": 3, "batch_size": 256, "dropout": 0.1, "checkpoint_seconds": 0, "refit": True}
    return save_spec(tmp_path / "spec.yaml", shop_spec(data={"train": "log.parquet"}, training=training))


def training(spec, store, *flags, **options):
    return Process([*WIDERANK, "train", spec, "--store", store, *flags], **options)


def wait_for_checkpoint(store, stage=""):
    # Unlike Path.glob, this does not fail on a folder that the run removes meanwhile.
    wait_for(lambda: glob.glob(f".checkpoints/*/{stage}*/[1-9]*/progress.json", root_dir=store), 120)  # noqa: PTH207


@pytest.mark.parametrize(
    "flags",
    [[], ["--set", "training={epochs: 2, batch_size: 256, checkpoint_seconds: 0}"]],
    ids=["in the refit", "in the search"],
)
def test_resume_after_a_kill_gives_the_unbroken_model(spec, tmp_path, flags):
    with training(spec, tmp_path / "broken", *flags) as run:
        wait_for_checkpoint(tmp_path / "broken", "" if flags else "refit/")
        run.kill()
    assert Store(tmp_path / "broken").versions() == []
    other = cli(
        "train", spec, "--store", tmp_path / "broken", "--resume", "--set", "training.seed=5", status=2
    )
    assert "another spec" in other.err
    assert (
        "rows to train on" not in cli("train", spec, "--store", tmp_path / "broken", "--resume", *flags).err
    )
    cli("train", spec, "--store", tmp_path / "whole", *flags)
    resumed, unbroken = (
        predictions(tmp_path / name, tmp_path / "log.parquet") for name in ("broken", "whole")
    )
    assert resumed.tolist() == unbroken.tolist()
    assert not (tmp_path / "broken/.checkpoints").exists()


def published(store):
    return {path: content for path, content in contents(store).items() if not str(path).startswith(".")}


def test_ctrl_c_leaves_the_versions_as_they_were(spec, store):
    before = published(store)
    with training(spec, store) as run:
        wait_for_checkpoint(store)
        run.process.send_signal(signal.SIGINT)
        assert run.process.wait(60) == 130
        assert run.log.endswith("with --resume to go on.\nInterrupted.\n")
    assert published(store) == before


def test_a_failed_write_leaves_the_store_as_it_was(spec, store):
    before = contents(store)
    limited = ["sh", "-c", 'ulimit -f 400; exec "$@"', "sh"]  # Writes past it fail, as on a full disk.
    with Process([*limited, *WIDERANK, "train", spec, "--store", store]) as run:
        assert run.process.wait(120) == 2
        assert run.log.splitlines()[1:] == ["Error: File too large"]
    assert contents(store) == before


def test_two_runs_share_a_store(spec, tmp_path):
    with training(spec, tmp_path / "m") as first, training(spec, tmp_path / "m") as second:
        assert [run.process.wait(180) for run in (first, second)] == [0, 0]
    assert Store(tmp_path / "m").versions() == [1, 2]
    for version in (1, 2):
        Store(tmp_path / "m").bundle(version).verify(training_state=True)


def workers(spec, store, *flags):
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    configs = (
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)
    )
    return [training(spec, store, *flags, env={"TF_CONFIG": config}) for config in configs]


def test_two_workers_train_one_model_and_recover_from_a_loss(spec, tmp_path):
    store = tmp_path / "m"
    chief, other = workers(spec, store)
    with chief, other:
        wait_for_checkpoint(store)
        other.kill()
        assert chief.process.wait(180) == 2
        assert "a worker was lost" in chief.log
    chief, other = workers(spec, store, "--resume")
    with chief, other:
        assert [run.process.wait(180) for run in (chief, other)] == [0, 0], chief.log + other.log
        rows, weights = zip(
            *(re.findall(r"trained on (\S+) rows; weights (\w+)", run.log)[-1] for run in (chief, other)),
            strict=True,
        )
        epochs = float(re.search(r"from epoch (\S+) of", chief.log)[1])
    manifest = Store(store).bundle(1).manifest
    assert (Store(store).versions(), weights[0]) == ([1], weights[1])
    assert rows[0] != rows[1]
    total = sum(int(count.replace(",", "")) for count in rows)
    assert total == pytest.approx(epochs * manifest.training_rows, abs=300 * (epochs % 1 > 0))
    alone = cli("train", spec, "--store", tmp_path / "alone", "--json").json
    assert manifest.metrics["log_loss"] == pytest.approx(alone["metrics"]["log_loss"], rel=0.01)


def test_a_chief_that_fails_dismisses_the_other_workers(spec, tmp_path):
    chief, other = workers(spec, tmp_path / "m", "--set", "label=absent")
    with chief, other:
        assert [run.process.wait(180) for run in (chief, other)] == [2, 2]
        assert 'no column "absent"' in chief.log
