import numpy as np
import pytest

from widerank_core.errors import BadValue
from widerank_core.features.kinds.boolean import Boolean


def test_every_spelling_is_one_value():
    assert Boolean().parse([True, "t", "TRUE", " Yes ", 1, "1.0", "Y"]).values.tolist() == [1] * 7
    assert Boolean().parse([False, "f", "False", "NO", 0, 0.0]).values.tolist() == [0] * 6
    assert np.isnan(Boolean().parse([None, "", "\\N", "NULL"]).values).all()


@pytest.mark.parametrize("value", [2, "maybe", [True]])
def test_anything_else_is_an_error(value):
    with pytest.raises(BadValue):
        Boolean().parse([value])
