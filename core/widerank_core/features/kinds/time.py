"""`time`: a moment. It is parsed to epoch seconds, and gives its hour and its weekday in UTC."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from functools import partial
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
from dateutil import parser
from pydantic import AfterValidator

from widerank_core.column import Array, Column
from widerank_core.errors import BadValue, shown, suggestion
from widerank_core.features.feature import Cells, Feature, Observed, each
from widerank_core.features.field import FIRST_VALUE_INDEX, Field, Spellings, counted_indices
from widerank_core.features.kinds.category import category, trimmed
from widerank_core.features.kinds.number import MISSING_WORDS, NUMBER, Number, numbers
from widerank_core.sections import Name, Section, SpecProblem

_EARLIEST_EPOCH = datetime(1980, 1, 1, tzinfo=UTC).timestamp()
_LATEST_EPOCH = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
_FIRST_SECOND = datetime(1, 1, 1, tzinfo=UTC).timestamp()
_LAST_SECOND = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
_YEAR = re.compile(r"(?<![0-9])[0-9]{4}(?![0-9])")
_EPOCH_UNITS = ("s", "ms", "us", "ns")
_NAMED_ZONE = re.compile(r"(?: |\[)(UTC|[A-Z][A-Za-z]+(?:/[A-Za-z0-9_+-]+){1,2})\]?$")
# Hours east of UTC. CST, IST and BST are left out, as each names several zones.
_ABBREVIATED_ZONES = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9} | {
    "EST": -5,
    "EDT": -4,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}
_ZONE_OFFSETS = {"UTC": 0, "GMT": 0} | {name: 3600 * hours for name, hours in _ABBREVIATED_ZONES.items()}
_LONGEST_TIME = 80
_HOUR, _DAY, _WEEK = 3600, 86_400, 604_800
_THURSDAY = 3  # The weekday of 1 January 1970, counted from Monday.


def _check_time_format(time_format: str) -> str:
    try:
        datetime.strptime(datetime(2020, 10, 10, tzinfo=UTC).strftime(time_format), time_format)
    except (ValueError, re.error):
        time_format = ""
    if "%" not in time_format:
        raise SpecProblem('must be a strptime format, such as "%Y-%m-%d %H:%M"')
    return time_format


def _check_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, OSError, ValueError):
        hint = suggestion(name, available_timezones()) or " Give a name such as Asia/Tokyo."
        raise SpecProblem(f"{shown(name)} is no known time zone.{hint}") from None


TimeFormat = Annotated[str, AfterValidator(_check_time_format)]
Zone = Annotated[str, AfterValidator(_check_zone)]


class HourField(Field):
    kind: str = "hour"
    period = _WEEK

    @property
    def steps(self) -> Array:
        return np.arange(0.0, _WEEK, _HOUR)

    def indices(self, values: Array) -> Array:
        return counted_indices(values // _HOUR % 24)

    def describe(self, value: Array, spellings: Spellings) -> str | None:
        hour = int(self.indices(value)[0]) - FIRST_VALUE_INDEX
        return f"is from {hour}:00 to {hour}:59 UTC"


class WeekdayField(Field):
    kind: str = "weekday"
    is_main = False
    period = _WEEK

    @property
    def steps(self) -> Array:
        return np.arange(0.0, _WEEK, _DAY)

    def indices(self, values: Array) -> Array:
        return counted_indices((values // _DAY + _THURSDAY) % 7)


class Time(Feature):
    type: str = "time"
    format: TimeFormat | None = None
    zone: Zone | None = None  # Of the values that state none. By default the spec's `time.zone`, or UTC.

    json_schema = {"type": ["string", "number", "null"], "examples": ["2025-03-01T18:30:00Z", 1740900000]}
    field_types = (HourField, WeekdayField)
    python_type = datetime
    parsing_keys = ("format", "zone")

    def parse(self, values: Sequence[Any]) -> Column:
        return Column(times(values, self.format, ZoneInfo(self.zone) if self.zone else UTC))

    def parse_cells(self, cells: Cells) -> Column:
        seconds = None if self.format else cells.as_seconds(is_utc=not self.zone)
        return cells.apply(self.parse) if seconds is None else Column(seconds)

    def fields(self, observed: Observed) -> list[Field]:
        return [observed.field(HourField, 24), observed.field(WeekdayField, 7)]

    def canonical(self, values: Sequence[Any]) -> Array:
        return np.floor(self.parse(values).values * 1e6).astype("datetime64[us]")

    def bins(self, column: Column, most: int) -> Array:
        return Number().bins(column, most)

    def to_raw(self, column: Column, spellings: Spellings) -> Any:
        seconds = super().to_raw(column, spellings)
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()

    @property
    def parser_id(self) -> str:
        """A catalog that was parsed without a zone keeps its files' names."""
        return super().parser_id.removesuffix("" if self.zone else " None")


class TimeColumn(Section):
    """The spec's `time`: the column that orders the log. It may be a feature as well."""

    shorthand = "column"
    column: Name
    format: TimeFormat | None = None
    zone: Zone | None = None

    @property
    def feature(self) -> Time:
        """How the column is read."""
        return Time(format=self.format, zone=self.zone)

    def feature_among(self, features: Mapping[str, Feature]) -> str | None:
        """This column's name, if it is also a time feature."""
        return self.column if isinstance(features.get(self.column), Time) else None

    def completed_by(self, twin: Feature | None) -> "TimeColumn":
        """With the format and zone of the feature of the same name, where it states none itself."""
        if not isinstance(twin, Time):
            return self
        return self.model_copy(update={"format": self.format or twin.format, "zone": self.zone or twin.zone})

    def completing(self, name: str, feature: Feature) -> Feature:
        """Every time feature takes this zone, and the one of the same name this format too."""
        if not isinstance(feature, Time):
            return feature
        time_format = feature.format or (self.format if name == self.column else None)
        return feature.model_copy(update={"format": time_format, "zone": feature.zone or self.zone})


def epoch_seconds(value: object, time_format: str | None = None, zone: tzinfo = UTC) -> float:
    """Seconds since 1970 in UTC, or NaN for missing. `zone` is for a time that states none."""
    if isinstance(value, date):
        return _seconds(value if isinstance(value, datetime) else datetime.combine(value, time()), zone)
    # A category's rules would take a large epoch for a rounded id.
    text = trimmed(str(value)) if isinstance(value, str | float) else category(value)
    text = text.removesuffix(".0") if text.removesuffix(".0").isdigit() else text
    if text.lower() in MISSING_WORDS:
        return math.nan
    if time_format:
        try:
            return _seconds(datetime.strptime(text, time_format), zone)
        except (ValueError, OverflowError):
            # Digits as long as the format's are a broken time of that format, not an epoch.
            if text.isdigit() and len(text) == len(datetime(2020, 10, 10).strftime(time_format)):
                raise BadValue(f"{shown(value)} does not fit the time format {shown(time_format)}") from None
    if NUMBER.fullmatch(text):
        return _plausible_epoch(text)
    try:
        return _seconds(_iso_time(text), zone)
    except (ValueError, OverflowError):
        if time_format:
            raise BadValue(f"{shown(value)} does not fit the time format {shown(time_format)}") from None
    return _spelled_date(text, zone)


def times(values: Sequence[Any], time_format: str | None, zone: tzinfo = UTC) -> Array:
    if len(values) > 4 and not time_format:
        with suppress(BadValue):  # Not all numbers: the rule below reads each value.
            seconds = numbers(values)
            for _ in _EPOCH_UNITS[1:]:
                seconds[seconds >= _LATEST_EPOCH] /= 1000
            if not ((seconds < _EARLIEST_EPOCH) | (seconds >= _LATEST_EPOCH)).any():
                return seconds
    return np.array(each(lambda value: epoch_seconds(value, time_format, zone), values), np.float64)


def _seconds(moment: datetime, zone: tzinfo) -> float:
    """Stand-ins for "never", such as the last instant of 9999, stay within the calendar in UTC."""
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    return min(max(seconds, _FIRST_SECOND), _LAST_SECOND)


def _iso_time(text: str) -> datetime:
    """A zone's name may follow, as in `12:00 Europe/Berlin`. An offset before it wins."""
    if len(text) > _LONGEST_TIME or not (named := _NAMED_ZONE.search(text)):
        return datetime.fromisoformat(text)
    moment = datetime.fromisoformat(text[: named.start()])
    try:
        return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(named[1]))
    except (ZoneInfoNotFoundError, OSError):
        raise BadValue(f"{shown(named[1])} is no known time zone") from None


def _plausible_epoch(text: str) -> float:
    seconds = float(text)
    for _ in _EPOCH_UNITS:
        if _EARLIEST_EPOCH <= seconds < _LATEST_EPOCH:
            return seconds
        seconds /= 1000
    raise BadValue(
        f"{shown(text)} is not a plausible time in epoch {', '.join(_EPOCH_UNITS)}; "
        'if it spells a date, give its `format` in the spec, such as "%y%m%d%H"'
    )


def _spelled_date(text: str, zone: tzinfo) -> float:
    """A date such as `31.01.2024` or `Jan 31, 2024 5:00 PM`, if it has only one reading."""
    unreadable = BadValue(
        f"{shown(text)} is not a time; use ISO 8601 or epoch seconds, or give its `format` in the spec"
    )
    year = _YEAR.search(text)
    # dateutil reads GMT+2 as two hours west, which is not what people mean by it.
    if not year or len(text) > _LONGEST_TIME or re.search(r"[A-Z]{3}[+-]", text):
        raise unreadable
    parse = partial(parser.parse, tzinfos=_ZONE_OFFSETS)
    try:
        with warnings.catch_warnings(action="error"):  # An unknown zone is only a warning.
            # Two defaults expose a missing day or month.
            month_first, again = (parse(text, default=datetime(2000, n, n)) for n in (1, 3))
            day_first = parse(text, dayfirst=year.start() > 0)
        if month_first != again:
            raise unreadable
        if month_first == day_first:
            return _seconds(month_first, zone)
    except (ValueError, ArithmeticError, Warning):
        raise unreadable from None
    raise BadValue(
        f"{shown(text)} could have the day or the month first; "
        'give its `format` in the spec, such as "%d/%m/%Y" or "%m/%d/%Y"'
    )
