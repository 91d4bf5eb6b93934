import numpy as np
import pytest

from widerank_core.column import Column
from widerank_core.features.encoder import Encoder
from widerank_core.features.field import FIRST_VALUE_INDEX, MISSING_INDEX, OOV_INDEX
from widerank_core.features.kinds.category import VocabularyField
from widerank_core.features.kinds.number import QuantileField
from widerank_core.features.layout import CrossField, Layout
from widerank_core.features.vocabulary import ArrayVocabularies
from widerank_training.dataset.encoding.masking import Masker, MaskRates, counts_by_index

ROWS = 20_000
LAYOUT = Layout.arrange(
    [
        VocabularyField(feature="user", side="context", size=4, table="users"),
        VocabularyField(feature="tags", side="item", size=4, table="tags", is_list=True),
        QuantileField(feature="price", side="item", size=4, edges=(1,)),
    ],
    [CrossField(features=("user", "tags"), side="pair", size=64)],
)
USER, TAGS, PRICE = (field.offset for field in LAYOUT.fields)
COMMON, RARE = FIRST_VALUE_INDEX, FIRST_VALUE_INDEX + 1


def masked(user, prior=0, **rates):
    """Every row has that user, a common and a rare tag, and a high price."""
    keys = np.array([1, 2], np.uint64)
    table = {
        "user": Column(np.full(ROWS, keys[user - COMMON])),
        "tags": Column.of_lists(np.tile(keys, ROWS), np.full(ROWS, 2)),
        "price": Column(np.full(ROWS, 5.0)),
    }
    encoded = Encoder(LAYOUT)(table, ArrayVocabularies({"users": keys, "tags": keys}))
    counts = counts_by_index(LAYOUT, dict.fromkeys(["user", "tags"], np.array([1e9, 3])))
    rates = dict.fromkeys(table, MaskRates(missing=0, unknown=0)) | rates
    return encoded, Masker(LAYOUT, rates, counts, prior, 0)(encoded, np.random.default_rng(0))


@pytest.mark.parametrize(("user", "share"), [(COMMON, 0), (RARE, 1 / 4)])
def test_a_rare_value_stands_in_for_an_unknown_one(user, share):
    _, after = masked(user, prior=1)
    is_unknown = after.indices[:, 0] == USER + OOV_INDEX
    assert is_unknown.mean() == pytest.approx(share, abs=0.01)
    assert not after.crosses[0].lengths[is_unknown].any()


def test_a_masked_list_value_loses_its_own_cross_terms():
    before, after = masked(COMMON, prior=1)
    is_known = after.lists[0].values != TAGS + OOV_INDEX
    assert is_known.reshape(-1, 2).mean(axis=0) == pytest.approx([1, 3 / 4], abs=0.01)
    assert after.crosses[0].values.tolist() == before.crosses[0].values[is_known].tolist()


def test_a_missing_number_loses_its_quantile():
    _, after = masked(COMMON, price=MaskRates(missing=0.1, unknown=0))
    is_missing = after.indices[:, 1] == PRICE + MISSING_INDEX
    assert is_missing.mean() == pytest.approx(0.1, abs=0.01)
    assert after.dense[:, 0].tolist() == np.where(is_missing, 0.5, 1).tolist()


def test_a_missing_list_holds_one_index_and_no_cross_terms():
    _, after = masked(COMMON, tags=MaskRates(missing=0.1, unknown=0))
    (tags,), (terms,) = after.lists, after.crosses
    is_missing = tags.values[tags.starts] == TAGS + MISSING_INDEX
    assert is_missing.mean() == pytest.approx(0.1, abs=0.01)
    assert (tags.lengths == 2 - is_missing).all()
    assert (terms.lengths == 2 * ~is_missing).all()
