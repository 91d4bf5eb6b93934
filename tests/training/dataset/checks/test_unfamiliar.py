import re

import pyarrow as pa
import pyarrow.compute as pc

from testbed.simulated import replaced
from tests.support import SHOP, cli, save, shop_spec, train


def test_each_command_names_a_feature_that_it_mostly_does_not_know(store, tmp_path, capsys):
    log = SHOP.log(3000, sample=1)
    clean = save(tmp_path / "clean.parquet", log)
    odd = replaced(log, country=pc.utf8_lower(log["country"]), age=pa.nulls(3000, pa.int64()))
    for command in (["evaluate"], ["predict", "-o", tmp_path / "out.csv"]):
        assert "Warning" not in cli(*command, clean, "--store", store).err
        said = cli(*command, save(tmp_path / "odd.parquet", odd), "--store", store).err
        assert re.findall(r"Warning: (\w+) is (\w+) in 100%", said) == [
            ("age", "missing"),
            ("country", "unknown"),
        ]
        assert re.search(r'Seen: "[a-z]{2}". Expected: values such as "[A-Z]{2}"', said)

    catalog = pa.table(SHOP.catalog())
    items = save(tmp_path / "items.parquet", replaced(catalog, category=pc.utf8_upper(catalog["category"])))
    assert re.findall(r"Warning: (\w+) is unknown", cli("items", items, "--store", store).err) == ["category"]

    train(store, shop_spec(), odd, warm_start=True)
    assert re.search(r'country is unknown in \d+%.*Seen: "[a-z]{2}"', capsys.readouterr().err)
