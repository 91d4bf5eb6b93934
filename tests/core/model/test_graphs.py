from pathlib import Path

import numpy as np

from testbed.processes import by_id
from tests.support import SHOP, predictions, same_scores, save, shop_request, shop_spec, train
from widerank_core.files import LARGE_FILE_BYTES
from widerank_core.ranking.scorer import Scorer


def test_large_tables_are_mapped_and_score_the_same(tmp_path):
    spec = shop_spec(context={"user_id": {"type": "category", "hash_buckets": LARGE_FILE_BYTES // 32}})
    train(tmp_path / "m", spec | {"training": spec["training"] | {"epochs": 1}}, SHOP.log(2000))
    tables = tmp_path / "m/1/tables.bin"
    assert tables.stat().st_size > LARGE_FILE_BYTES
    scorer = Scorer.load(tmp_path / "m")  # This replays the probes.
    assert str(tables) in Path("/proc/self/maps").read_text()
    rows = save(
        tmp_path / "rows.parquet", SHOP.contexts(np.zeros(20, int)) | SHOP.item_features(np.arange(20))
    )
    expected = dict(zip(SHOP.item_ids, predictions(tmp_path / "m", rows), strict=False))
    assert by_id(scorer.score(**shop_request(inline=True))) == same_scores(expected)


def test_large_vocabularies_and_catalogs_are_mapped_and_score_the_same(shared_store, monkeypatch):
    expected = by_id(Scorer.load(shared_store).score(**shop_request()))
    monkeypatch.setattr("widerank_core.files.LARGE_FILE_BYTES", 0)
    monkeypatch.setattr("widerank_core.features.vocabulary._MOST_MERGED_KEYS", 0)
    scorer = Scorer.load(shared_store)
    assert all(
        f"{shared_store}/{part}/" in Path("/proc/self/maps").read_text()
        for part in ("1/vocabularies", "catalogs")
    )
    assert by_id(scorer.score(**shop_request())) == expected
