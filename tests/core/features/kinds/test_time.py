from datetime import UTC, datetime

import numpy as np
import pytest

from widerank_core.errors import BadValue
from widerank_core.features.kinds.time import HourField, WeekdayField, epoch_seconds, times

NOON = datetime(2024, 1, 31, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "value",
    [
        NOON,
        int(NOON) * 1000,
        "2024-01-31T12:00:00Z",
        "2024-01-31 14:00+02:00",
        "31.01.2024 12:00",
        "Jan 31, 2024 12:00 PM",
    ],
)
def test_spellings_of_one_time(value):
    assert epoch_seconds(value) == NOON
    assert times([value] * 6, None).tolist() == [NOON] * 6


def test_a_time_format():
    assert epoch_seconds(24013112, "%y%m%d%H") == NOON


@pytest.mark.parametrize(
    ("value", "cause"), [(14102100, "plausible"), ("03/04/2024", "day or the month"), ("soon", "not a time")]
)
def test_unclear_times_ask_for_a_format(value, cause):
    with pytest.raises(BadValue, match=f"{cause}.*format"):
        epoch_seconds(value)


def test_a_time_gives_its_hour_and_weekday():
    wednesday_noon = np.array([1706702400.0])
    assert HourField(feature="x", side="item", size=26).indices(wednesday_noon)[0] == 2 + 12
    assert WeekdayField(feature="x", side="item", size=9).indices(wednesday_noon)[0] == 2 + 2
