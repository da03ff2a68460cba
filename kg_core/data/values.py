"""Parses strings as numbers and as dates. A column is parsed as a whole, since one value may be ambiguous."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kg_core.data.arrays import Mask

type Times = NDArray[np.datetime64]
"""Seconds in UTC. NaT marks a missing value."""

NUMBER_PATTERN = r"^[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?$"
"""Matches a number with any decimal and group separators."""
MISSING_VALUE_PATTERN = r"(?i)^(|na|n/a|nan|null|none|-|\?|\\N)$"
UNIX_TIME_PATTERN = r"^(\d{9,10}|\d{12,13})$"
YEAR_PATTERN = r"^(1\d|20)\d\d$"

# The pattern, the group separator and the decimal separator. A leading zero marks a code, such as 007.
_NUMBER_FORMATS = (
    (r"^[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?$", ",", "."),
    (r"^[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$", ",", "."),
    (r"^[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?$", ".", ","),
)
_TIME_PATTERN = (
    r"(?:,?[T ](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?(?: ?(?P<meridiem>[AP]M))?)?"
    r" ?(?:Z|UTC|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d))?$"
)
# `#`, `X` or 00 stands for an unknown month or day, as in YAGO and Wikidata.
_UNAMBIGUOUS_DATE_PATTERNS = (
    r"^\+?(?P<year>-?\d{4})(?:-(?P<month>\d\d|##|XX)(?:-(?P<day>\d\d|##|XX))?)?",
    r"^(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    r"^(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    r"^(?P<day>\d\d?)[- ](?P<month>[A-Za-z]{3})[a-z]*[- ](?P<year>\d{4})",
    r"^(?P<month>[A-Za-z]{3})[a-z]*\.? (?P<day>\d\d?),? (?P<year>\d{4})",
)
_DAY_FIRST_PATTERN = r"^(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/](?P<year>\d{4})"
_MONTH_FIRST_PATTERN = r"^(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/](?P<year>\d{4})"
_MONTH_NAMES = pa.array(["", "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"])
_DATE_SHAPE_PATTERN = "|".join(
    f"({pattern}{_TIME_PATTERN})".replace("?P<", "?P<p" + str(index))
    for index, pattern in enumerate((*_UNAMBIGUOUS_DATE_PATTERNS, _DAY_FIRST_PATTERN))
)


def match_pattern(values: pa.Array, pattern: str) -> Mask:
    return pc.match_substring_regex(values, pattern).to_numpy(zero_copy_only=False)


def match_date_shape(values: pa.Array) -> Mask:
    """Returns whether each value is written as a date, even an invalid or ambiguous one. A bare number is not."""
    return match_pattern(values, _DATE_SHAPE_PATTERN) & ~match_pattern(values, r"^[-+]?\d+$")


def _parse_number_format(values: pa.Array, pattern: str, group_separator: str, decimal_separator: str) -> NDArray:
    valid_values = pc.if_else(pc.match_substring_regex(values, pattern), values, "nan")
    digits = pc.replace_substring(pc.utf8_ltrim(valid_values, "+"), group_separator, "")
    numbers = pc.replace_substring(digits, decimal_separator, ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _select_best_parse(parses: list[NDArray]) -> NDArray:
    """Returns the parse with the fewest missing values. Where tied parses disagree, the value is missing."""
    missing_counts = [np.isnan(parse).sum() for parse in parses]
    best, *others = (parse for parse, count in zip(parses, missing_counts, strict=True) if count == min(missing_counts))
    for other in others:
        best[best != other] = None
    return best


def parse_numbers(values: pa.Array) -> NDArray[np.float64]:
    """Returns NaN for a value that is not a number, and for `1,234` if no other value shows what the comma means."""
    formats = (
        _NUMBER_FORMATS[1:] if match_pattern(values, r"^[-+]?\d[\d.]*,\d[\d,.eE+-]*$").any() else _NUMBER_FORMATS[:1]
    )
    return _select_best_parse([_parse_number_format(values, *number_format) for number_format in formats])


def _parse_date_format(values: pa.Array, date_pattern: str) -> Times:
    matches = pc.extract_regex(values, date_pattern + _TIME_PATTERN)

    def get_field(name: str) -> pa.Array:
        return pc.struct_field(matches, name).fill_null("")

    def parse_field(name: str) -> NDArray[np.int64]:
        field = get_field(name)
        return pc.if_else(pc.match_substring_regex(field, r"\d"), field, "0").cast(pa.int64()).to_numpy()

    month_indices = pc.index_in(pc.utf8_lower(get_field("month")), _MONTH_NAMES).fill_null(0).to_numpy()
    year, month, day = parse_field("year"), parse_field("month") + month_indices, parse_field("day")
    hour, minute, second = parse_field("hour"), parse_field("minute"), parse_field("second")
    meridiems = get_field("meridiem")
    hour = np.where(match_pattern(meridiems, "M"), hour % 12 + 12 * match_pattern(meridiems, "P"), hour)
    zone_signs = np.where(match_pattern(get_field("sign"), "-"), -1, 1)
    zone_minutes = zone_signs * (60 * parse_field("zone_hour") + parse_field("zone_minute"))
    months = (12 * (year - 1970) + np.maximum(month - 1, 0)).astype("datetime64[M]")
    days = months + np.maximum(day - 1, 0).astype("timedelta64[D]")
    is_valid = (year != 0) & (month <= 12) & (days.astype(months.dtype) == months) & (hour <= 24) & (minute < 60)
    is_valid &= (month > 0) | ~match_pattern(get_field("month"), "^[A-Za-z]{3}")
    times = days + (60 * (60 * hour + minute - zone_minutes) + second).astype("timedelta64[s]")
    return np.where(is_valid, times, np.datetime64("NaT", "s"))


def parse_dates(values: pa.Array) -> Times:
    """Parses dates, with or without a time of day, and years. A missing month or day is the first.

    The result is NaT for any other value, and for `01/02/2024` if no other value shows whether the day comes first.
    """
    times = _select_best_parse(
        [_parse_date_format(values, _DAY_FIRST_PATTERN), _parse_date_format(values, _MONTH_FIRST_PATTERN)]
    )
    for pattern in _UNAMBIGUOUS_DATE_PATTERNS:
        is_missing = np.isnat(times)
        times[is_missing] = _parse_date_format(values.filter(is_missing), pattern)
    return times


def parse_timestamps(values: pa.Array) -> Times:
    """`parse_dates`, which also accepts Unix times in seconds or milliseconds."""
    times = parse_dates(values)
    for pattern, units_per_second in ((r"^\d{9,10}$", 1), (r"^\d{12,13}$", 1000)):
        is_match = match_pattern(values, pattern)
        times[is_match] = (values.filter(is_match).cast(pa.int64()).to_numpy() // units_per_second).astype(times.dtype)
    return times
