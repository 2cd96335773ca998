"""Dates, with or without a time of day, as days since 1970."""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.columns.values import floats_of, is_text, mask_of

ISO = "%Y-%m-%d"
# Each format, with a pattern that finds the values worth giving to it.
FORMATS = {
    ISO: r"\d{4}-\d\d?-\d\d?",
    "%Y/%m/%d": r"\d{4}/\d\d?/\d\d?",
    "%Y.%m.%d": r"\d{4}\.\d\d\.\d\d",
    **dict.fromkeys(["%d/%m/%Y", "%m/%d/%Y"], r"\d\d?/\d\d?/\d{4}"),
    **dict.fromkeys(["%d-%m-%Y", "%m-%d-%Y"], r"\d\d?-\d\d?-\d{4}"),
    **dict.fromkeys(["%d.%m.%Y", "%m.%d.%Y"], r"\d\d?\.\d\d?\.\d{4}"),
    **dict.fromkeys(["%d/%m/%y", "%m/%d/%y"], r"\d\d?/\d\d?/\d\d"),
    **dict.fromkeys(["%d-%m-%y", "%m-%d-%y", "%y-%m-%d"], r"\d\d-\d\d-\d\d"),
    **dict.fromkeys(["%d.%m.%y", "%m.%d.%y"], r"\d\d\.\d\d\.\d\d"),
    **dict.fromkeys(["%d-%b-%Y", "%d-%b-%y"], r"\d\d?-[A-Za-z]{3}-\d{2,4}"),
    **dict.fromkeys(["%d %b %Y", "%d %B %Y"], r"\d\d? [A-Za-z]{3,9} \d{4}"),
    **dict.fromkeys(["%b %d, %Y", "%B %d, %Y"], r"[A-Za-z]{3,9} \d\d?, \d{4}"),
}
_TIME = (
    r"(?:(?:,? |T)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[AaPp][Mm])? ?(?:Z|UTC|(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
_DAY_AND_TIME = rf"^(?P<day>.{{6,20}}?){_TIME}$"
ANY_DATE = rf"^(?:{'|'.join(dict.fromkeys(FORMATS.values()))}){_TIME}$"
TIME_OF_DAY = r"^(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)? ?(?:[AaPp][Mm])?$"
NO_ZONE, UTC = "", "UTC"
# What Arrow's own parser reads, to the same second as `_read` does.
_STRICT_ISO = r"^(?:19|20)\d\d-\d\d-\d\d(?:[ T]\d\d:\d\d(?::[0-5]\d)?(?:Z|[+-]\d\d:\d\d)?)?$"
_SECONDS_A_DAY = 86_400


def days_of_moments(column: pa.Array) -> Array:
    """Of Arrow's dates or timestamps. A timestamp with a zone counts in UTC."""
    microseconds = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return _as_days(floats_of(microseconds) / 1e6)


def zone_of(column: pa.Array) -> str | None:
    """Of the first value: its zone or offset, or NO_ZONE. None if it has no time of day."""
    if pa.types.is_timestamp(column.type):
        zone = column.type.tz or NO_ZONE
    elif is_text(column.type) and len(present := column.drop_null()):
        found = re.search(r"\d:\d\d[\d:.]* ?(?:[AaPp][Mm])? ?(Z|UTC|[+-][\d:]+)?$", present[0].as_py().strip())
        if found is None:
            return None
        zone = found[1] or NO_ZONE
    else:
        return None
    return UTC if re.fullmatch(r"Z|(Etc/)?(UTC|GMT)|[+-][0:]+", zone) else zone


def read_times_of_day(text: pa.Array) -> Array:
    """Whole seconds since midnight, and NaN for whatever is no time."""
    parts = pc.extract_regex(pc.binary_join_element_wise(" ", text, ""), f"^{_TIME}$")
    return np.where(mask_of(pc.match_substring_regex(text, TIME_OF_DAY)), np.floor(_seconds_into_day(parts)), np.nan)


def _as_days(seconds: Array) -> Array:
    """Whole seconds, so that a moment is the same number however it was written."""
    return np.floor(seconds) / _SECONDS_A_DAY


def read_dates(text: pa.Array, *date_formats: str | None) -> Array:
    """By the first format that reads each value. ISO's always comes first. NaN stands for whatever none reads."""
    if (days := _read_strict_iso(text)) is not None:
        return days
    days = _read(text, ISO)
    for date_format in date_formats:
        if date_format and date_format != ISO:
            days = np.where(np.isnan(days), _read(text, date_format), days)
    return days


def _read_strict_iso(text: pa.Array) -> Array | None:
    """The usual case, and a quick one. None unless every value has a zone, or none has."""
    if pc.match_substring_regex(text, _STRICT_ISO).false_count:
        return None
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            moment = pa.timestamp("s", zone)
            text[:8].cast(moment)  # Arrow is slow to fail on many values
            return _as_days(floats_of(text.cast(moment).view(pa.int64())))
    return None


def count_dates(text: pa.Array, more_formats: tuple[str, ...]) -> dict[str, int]:
    """How many values each format can read, for the formats that read any."""
    counts = {}
    if len(likely := text.filter(pc.match_substring_regex(text, ANY_DATE))):
        days = pc.value_counts(pc.struct_field(pc.extract_regex(likely, _DAY_AND_TIME), "day"))
        for date_format, shape in FORMATS.items():
            shaped = days.filter(pc.match_substring_regex(days.field("values"), f"^{shape}$"))
            if len(shaped):
                is_date = ~np.isnan(_seconds(shaped.field("values"), date_format))
                counts[date_format] = int(np.asarray(shaped.field("counts"))[is_date].sum())
    for date_format in set(more_formats) - FORMATS.keys():
        counts[date_format] = int(np.count_nonzero(~np.isnan(_read(text, date_format))))
    return {date_format: count for date_format, count in counts.items() if count}


def _read(text: pa.Array, date_format: str) -> Array:
    if any(code in date_format for code in ("%H", "%I")):  # the format has its own time of day
        return _as_days(_seconds(text, date_format))
    parts = pc.extract_regex(text, _DAY_AND_TIME)
    return _as_days(_seconds(pc.struct_field(parts, "day"), date_format) + _seconds_into_day(parts))


def _seconds(text: pa.Array, date_format: str) -> Array:
    """Since 1970. Each distinct value is parsed once."""
    import pandas as pd  # it is slow to import, and most tables do not need it

    coded = text.dictionary_encode()
    try:
        moments = pd.to_datetime(coded.dictionary.to_pandas(), format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise InputError(f"--date-format {date_format} is no format ({error}). Write it like %d/%m/%Y.") from None
    seconds = pa.array(moments).cast(pa.timestamp("s"), safe=False).cast(pa.int64()).take(coded.indices)
    return floats_of(seconds)


def _seconds_into_day(parts: pa.StructArray) -> Array:
    def number(name: str) -> Array:
        digits = pc.struct_field(parts, name)
        return np.asarray(pc.if_else(pc.equal(digits, ""), None, digits).cast(pa.float64()).fill_null(0))

    half, hours = pc.ascii_lower(pc.struct_field(parts, "half")), number("hour")
    hours = np.where(mask_of(pc.equal(half, "")), hours, hours % 12 + 12 * mask_of(pc.equal(half, "pm")))
    zone_sign = np.where(mask_of(pc.equal(pc.struct_field(parts, "sign"), "-")), -1, 1)
    zone_minutes = zone_sign * (60 * number("zone_hours") + number("zone_minutes"))
    return 60 * (60 * hours + number("minute") - zone_minutes) + number("second")
