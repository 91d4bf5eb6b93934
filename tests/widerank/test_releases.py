"""The store's commands, and the catalog."""

import re
import shutil

import pyarrow as pa
import pytest

from testbed.processes import by_id
from testbed.simulated import replaced
from tests.support import SHOP, cli, contents, save, shop_request, shop_spec, train
from widerank import Scorer, WiderankError
from widerank.shop import save_csv
from widerank_core.store.store import Store


def live(store):
    return [entry["version"] for entry in cli("versions", "--json", "--store", store).json if entry["live"]]


def with_copies(store, last):
    for version in range(3, last + 1):
        shutil.copytree(store / "1", store / str(version))


def test_rollback_walks_back_through_what_was_live(store):
    with_copies(store, 4)
    for version in (4, 2):
        cli("promote", version, "--store", store)
    assert re.search(r"^4 .* rollback target$", cli("versions", "--store", store).out, re.MULTILINE)
    for version in (4, 1):
        cli("rollback", "--store", store)
        assert live(store) == [version]
    assert "left to roll back to" in cli("rollback", "--store", store, status=2).err
    assert "no version 9" in cli("promote", 9, "--store", store, status=2).err


def test_prune_spares_what_is_in_use(store):
    with_copies(store, 7)
    for version in (2, 3):
        cli("promote", version, "--store", store)
    cli("experiment", "start", 4, "--by", "user_id", "--store", store)
    loaded = Scorer.load(store, 5)
    assert cli("prune", "--keep", 1, "--json", "--store", store).json == {"removed": [1, 6]}
    del loaded
    assert cli("prune", "--keep", 0, "--json", "--store", store).json == {"removed": [5, 7]}


def test_a_store_belongs_to_one_name(store):
    before = contents(store)
    with pytest.raises(WiderankError, match="--store"):
        train(store, shop_spec(name="other"), SHOP.log(500))
    assert contents(store) == before


@pytest.mark.parametrize(
    ("catalog", "message"),
    [
        (SHOP.catalog().drop_columns(["brand"]), 'has no column "brand"'),
        (
            pa.concat_tables([SHOP.catalog(), SHOP.catalog().slice(3, 1)]),
            "row 61, .*this id is also at .* row 4",
        ),
        (replaced(SHOP.catalog(), item_id=[*SHOP.item_ids[:59], None]), "row 60, .*missing"),
        (replaced(SHOP.catalog(), price=["free"] * 60), 'row 1, column price: "free"'),
        (SHOP.catalog().slice(0, 0), "no rows"),
    ],
    ids=["column", "repeat", "no id", "value", "empty"],
)
def test_a_catalog_that_does_not_fit_changes_nothing(store, tmp_path, catalog, message):
    before = contents(store)
    assert re.search(
        message, cli("items", save(tmp_path / "items.parquet", catalog), "--store", store, status=2).err
    )
    assert contents(store) == before


def test_a_version_waits_for_a_column_that_the_catalog_lacks(store, tmp_path):
    spec = shop_spec(item={"colour": "category", "similarity": {"type": "number", "inline": True}})
    log = replaced(
        SHOP.log(30_000, day=1), colour=["red", "blue"] * 15_000, similarity=[0.1, 0.5, 0.9] * 10_000
    )
    (refusal,) = train(store, spec, log).refusals
    assert 'the catalog has no column "colour"' in refusal
    assert (
        cli("evaluate", tmp_path / "models.parquet", "--version", 3, "--store", store, "--json").json["rows"]
        == 30_000
    )
    assert "colour" in cli("promote", 3, "--store", store, status=3).err

    cli(
        "items",
        save(tmp_path / "items.parquet", replaced(SHOP.catalog(), colour=["red"] * 60)),
        "--store",
        store,
    )
    cli("promote", 3, "--store", store)
    scorer = Scorer.load(store)
    red, blue = (by_id(scorer.score({}, [{"id": "i1", "features": {"colour": c}}])) for c in ("red", "blue"))
    assert by_id(scorer.score({}, ["i1"])) == pytest.approx(red, abs=1e-6) != blue
    assert len(list(Store(store).catalogs.iterdir())) == 2


def test_the_simulator_overwrites_only_its_own_files(tmp_path):
    for _ in range(2):
        cli("simulate", tmp_path / "shop", "--rows", 100)
    (tmp_path / "clicks.csv").write_text("mine")
    assert "not the simulator's" in cli("simulate", tmp_path, status=2).err
    assert (tmp_path / "clicks.csv").read_text() == "mine"


def test_commands_on_a_missing_store_say_what_to_do(tmp_path):
    for command in (
        ["evaluate", "a.csv"],
        ["promote", 1],
        ["rollback"],
        ["items", "a.csv"],
        ["prune", "--keep", 1],
    ):
        assert "widerank train" in cli(*command, "--store", tmp_path / "none", status=2).err
    assert not (tmp_path / "none").exists()


def test_a_much_smaller_catalog_needs_force_and_can_be_undone(store, tmp_path):
    save_csv(tmp_path / "all.csv", replaced(SHOP.catalog(), price=["9,5"] * 60))
    cli("items", tmp_path / "all.csv", "--store", store, "--set", "data.decimal=,")
    before, few = (
        Scorer.load(store).score(**shop_request())["scores"],
        save(tmp_path / "few.parquet", SHOP.catalog()[:29]),
    )
    assert "29 items, under half of the 60 so far" in cli("items", few, "--store", store, status=2).err
    said = cli("items", few, "--store", store, "--force").err
    assert Scorer.load(store).catalog_items == 29
    cli("prune", "--keep", 1, "--store", store)
    cli(*said.partition("To undo this: widerank ")[2].split())
    assert Scorer.load(store).score(**shop_request())["scores"] == before
