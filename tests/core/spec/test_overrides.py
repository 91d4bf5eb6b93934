import pytest

from widerank_core.errors import WiderankError
from widerank_core.spec.loading import spec_from_mapping
from widerank_core.spec.overrides import with_reading_overrides

SPEC = {"label": "click", "context": {"age": "number"}, "item": {"at": "time"}}


@pytest.mark.parametrize("key", ["time.format", "item.at.format"])
def test_a_new_time_format_reaches_the_time_and_its_feature(key):
    spec = spec_from_mapping(SPEC | {"time": {"column": "at", "format": "%d/%m/%Y"}})
    changed = with_reading_overrides(spec, [f"{key}=%m/%d/%Y"])
    assert changed.time.format == changed.item["at"].format == "%m/%d/%Y"


def test_a_trained_model_takes_only_overrides_about_files():
    spec = spec_from_mapping(SPEC)
    assert with_reading_overrides(spec, ["data.encoding=cp1252"]).data.encoding == "cp1252"
    with pytest.raises(WiderankError, match="cannot change a trained model"):
        with_reading_overrides(spec, ["context.age=category"])
