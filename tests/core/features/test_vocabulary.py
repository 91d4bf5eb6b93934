import numpy as np

from widerank_core.features.field import MISSING_INDEX, OOV_INDEX
from widerank_core.features.kinds.category import category_keys
from widerank_core.features.vocabulary import ArrayVocabularies


def test_unknown_and_missing_have_indices_of_their_own():
    vocabularies = ArrayVocabularies({"table": np.sort(category_keys(["a", "b"]))})
    (rows,) = vocabularies.lookup([("table", category_keys(["a", "b", "c", None]))])
    assert sorted(rows[:2]) == [2, 3]
    assert rows[2:].tolist() == [OOV_INDEX, MISSING_INDEX]
