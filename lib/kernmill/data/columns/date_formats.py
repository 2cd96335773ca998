"""Dates as days since 1970: their formats, centuries and time zones."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.columns.values import distinct_with_rows, floats_of, is_text, mask_of

USUAL_FIRST_YEAR = 1969  # as in POSIX and pandas
_YEARS_AHEAD = 10  # that training's dates may be


def years_of(seconds: Array) -> list[int]:
    """The distinct ones, of seconds since 1970."""
    moments = seconds[~np.isnan(seconds)].astype(np.int64).astype("datetime64[s]")
    return list((1970 + np.unique(moments.astype("datetime64[Y]").astype(np.int64))).tolist())


def closest_together(short_years: Collection[int]) -> list[int]:
    """In four digits: from 1900 on, and not far in the future. Of equal spans, the one that ends nearest to today."""
    now = date.today().year
    choices = [[last - (last - year) % 100 for year in short_years] for last in range(1999, now + _YEARS_AHEAD + 1)]
    return min(choices, key=lambda years: (max(years) - min(years), abs(max(years) - now)))


def first_year_around(years: Collection[int]) -> int:
    """Of the hundred years that have these in their middle, unless that reaches far into the future."""
    now = date.today().year
    real = [year for year in years if 1900 <= year < now + 100]  # not 9999, which stands for never
    if not real:
        return USUAL_FIRST_YEAR
    spare = max(0, 99 - (max(real) - min(real))) // 2
    return max(max(real), min(max(real) + spare, now + 2 * _YEARS_AHEAD)) - 99


def in_century(seconds: Array, first_year: int) -> Array:
    """The same days of the year, moved by whole centuries into the hundred years from `first_year`."""
    months = np.nan_to_num(seconds).astype(np.int64).astype("datetime64[s]").astype("datetime64[M]")
    centuries = (1970 + months.astype(np.int64) // 12 - first_year) // 100
    moved = months - (1200 * centuries).astype("timedelta64[M]")
    return np.asarray(seconds + (moved.astype("datetime64[s]") - months.astype("datetime64[s]")).astype(np.int64))


NO_ZONE, UTC, SEVERAL = "", "UTC", "several"
_AFTER_TIME = r"(?:\d:\d\d[\d:.]*|\dT\d{4}[\d.]*) ?(?:[AaPp][Mm])? ?(?P<zone>Z|UTC|[+-]\d\d:?(?:\d\d)?)?$"
_OFFSET = re.compile(r"(?:UTC?|GMT)?([+-])(\d\d?):?(\d\d)?")


def zones_of(column: pa.Array) -> frozenset[str]:
    """Those of its times of day, with NO_ZONE for a time that has none."""
    if pa.types.is_timestamp(column.type):
        return frozenset([_canonical(column.type.tz or NO_ZONE)] if len(column) else [])
    if not is_text(column.type):
        return frozenset()
    return frozenset(map(_canonical, _written_zones(column).unique().drop_null().to_pylist()))


def settled_zone(zones: frozenset[str]) -> str | None:
    """What a model stores. None if there was no time of day."""
    stated = zones - {NO_ZONE}
    return SEVERAL if len(stated) > 1 else next(iter(stated or zones), None)


def written_offsets(text: pa.Array) -> Array:
    """In seconds; 0 where a value ends in none."""
    coded = _written_zones(text).fill_null(NO_ZONE).dictionary_encode()
    return np.array([_fixed_offset(zone) or 0 for zone in coded.dictionary.to_pylist()])[np.asarray(coded.indices)]


def clock_to_utc(seconds: Array, zone: str | None) -> Array:
    """Of times that were written with no zone. NaN if `zone` is SEVERAL, since they could be in any of those."""
    if zone == SEVERAL:
        return np.full(len(seconds), np.nan)
    if (offset := _fixed_offset(zone or UTC)) is not None:
        return seconds - offset
    moments = pc.assume_timezone(_timestamps(seconds, None), zone, ambiguous="earliest", nonexistent="latest")
    return floats_of(moments.cast(pa.int64()))


def utc_to_clock(seconds: Array, zone: str) -> Array:
    if (offset := _fixed_offset(zone)) is not None:
        return seconds + offset
    return floats_of(pc.local_timestamp(_timestamps(seconds, zone)).cast(pa.int64()))


def _timestamps(seconds: Array, zone: str | None) -> pa.Array:
    return pa.array(np.floor(seconds), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s", zone))


def _written_zones(text: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(text, _AFTER_TIME), "zone")


def _fixed_offset(zone: str) -> int | None:
    """In seconds. None for a zone that is named after a place."""
    if re.fullmatch(r"Z|(Etc/)?(UTC|GMT)", zone):
        return 0
    found = _OFFSET.fullmatch(zone)
    return int(f"{found[1]}1") * (3600 * int(found[2]) + 60 * int(found[3] or 0)) if found else None


def _canonical(zone: str) -> str:
    offset = _fixed_offset(zone)
    if offset is None:
        return zone
    return f"{'-' if offset < 0 else '+'}{abs(offset) // 3600:02}:{abs(offset) // 60 % 60:02}" if offset else UTC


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
    r" ?(?P<half>[AaPp][Mm])? ?(?P<zone>Z|UTC|(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
_DAY_AND_TIME = rf"^(?P<day>.{{6,20}}?){_TIME}$"
_COMPACT = r"^(\d{4})-?(\d\d)-?(\d\d)T(\d\d)(\d\d)"  # ISO's basic form, as in 20250301T080647Z
ANY_DATE = rf"^(?:{'|'.join(dict.fromkeys(FORMATS.values()))}){_TIME}$|{_COMPACT}"
TIME_OF_DAY = r"^(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)? ?(?:[AaPp][Mm])?$"
# What Arrow's own parser reads, to the same second as `_read` does.
_STRICT_ISO = r"^(?:19|20)\d\d-\d\d-\d\d(?:[ T]\d\d:\d\d(?::[0-5]\d)?(?:Z|[+-]\d\d:\d\d)?)?$"
_SECONDS_A_DAY = 86_400


def days_of_moments(column: pa.Array, zone: str | None = None) -> Array:
    """Of Arrow's dates or timestamps. `zone` is as for `read_dates`."""
    seconds = np.floor(floats_of(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6)
    if not (stated_zone := pa.types.is_timestamp(column.type) and column.type.tz):
        return _as_days(clock_to_utc(seconds, zone))
    return _as_days(utc_to_clock(seconds, stated_zone) if zone == NO_ZONE else seconds)


def read_times_of_day(text: pa.Array) -> Array:
    """Whole seconds since midnight, and NaN for whatever is no time."""
    parts = pc.extract_regex(pc.binary_join_element_wise(" ", text, ""), f"^{_TIME}$")
    return np.where(mask_of(pc.match_substring_regex(text, TIME_OF_DAY)), np.floor(_seconds_into_day(parts)), np.nan)


def _as_days(seconds: Array) -> Array:
    """Whole seconds, so that a moment is the same number however it was written."""
    return np.floor(seconds) / _SECONDS_A_DAY


def read_dates(
    text: pa.Array, *date_formats: str | None, zone: str | None = None, first_year: int = USUAL_FIRST_YEAR
) -> Array:
    """By the first format that reads each value. ISO's always comes first. NaN stands for whatever none reads.

    Times count in UTC, and one with no zone is in `zone`. But under NO_ZONE, every time is taken as its clock shows it.
    """
    if (seconds := _read_strict_iso(text, zone)) is not None:
        return _as_days(seconds)
    seconds = _read(_with_separators(text), ISO, zone, first_year)
    for date_format in date_formats:
        if date_format and date_format != ISO:
            seconds = np.where(np.isnan(seconds), _read(text, date_format, zone, first_year), seconds)
    return _as_days(seconds)


def _read_strict_iso(text: pa.Array, zone: str | None) -> Array | None:
    """The usual case, and a quick one. None unless every value has a zone, or none has."""
    if pc.match_substring_regex(text, _STRICT_ISO).false_count:
        return None
    for stated_zone in [None] if zone == NO_ZONE else [None, "UTC"]:
        with suppress(pa.ArrowInvalid):
            moment = pa.timestamp("s", stated_zone)
            text[:8].cast(moment)  # Arrow is slow to fail on many values
            seconds = floats_of(text.cast(moment).view(pa.int64()))
            return seconds if stated_zone else clock_to_utc(seconds, zone)
    return None


def _with_separators(text: pa.Array) -> pa.Array:
    if not pc.match_substring_regex(text, _COMPACT).true_count:
        return text
    text = pc.replace_substring_regex(text, rf"{_COMPACT}(\d\d)", r"\1-\2-\3T\4:\5:\6")
    return pc.replace_substring_regex(text, _COMPACT, r"\1-\2-\3T\4:\5")


def count_dates(
    text: pa.Array, more_formats: tuple[str, ...], rows: Array | None = None
) -> tuple[Counter[str], frozenset[tuple[str, int]]]:
    """How many rows each format can read, if any; and each format's years. `rows` says how many have each value."""
    rows = np.ones(len(text), np.int64) if rows is None else rows
    counts, years = Counter[str](), set[tuple[str, int]]()
    for date_format, seconds, sizes in _by_each_format(text, rows, more_formats):
        counts[date_format] = int(sizes[~np.isnan(seconds)].sum())
        years.update((date_format, year) for year in years_of(seconds))
    return +counts, frozenset(years)


def _by_each_format(text: pa.Array, rows: Array, more_formats: tuple[str, ...]) -> Iterator[tuple[str, Array, Array]]:
    """A format, what it reads, and how many rows have each of those values."""
    if (is_likely := mask_of(pc.match_substring_regex(text, ANY_DATE))).any():
        days = pc.struct_field(pc.extract_regex(_with_separators(text.filter(is_likely)), _DAY_AND_TIME), "day")
        days, sizes = distinct_with_rows(days, rows[is_likely])
        for date_format, shape in FORMATS.items():
            if (is_shaped := mask_of(pc.match_substring_regex(days, f"^{shape}$"))).any():
                yield date_format, _seconds(days.filter(is_shaped), date_format), sizes[is_shaped]
    for date_format in set(more_formats) - FORMATS.keys():
        yield date_format, _read(text, date_format, None, USUAL_FIRST_YEAR), rows


def _read(text: pa.Array, date_format: str, zone: str | None, first_year: int) -> Array:
    """Seconds since 1970."""
    if any(code in date_format for code in ("%H", "%I")):  # the format has its own time of day
        offsets = written_offsets(text) if "%z" in date_format.lower() else np.full(len(text), np.nan)
        clock = _seconds(text, date_format) + np.nan_to_num(offsets)
    else:
        parts = pc.extract_regex(text, _DAY_AND_TIME)
        clock, offsets = (
            _seconds(pc.struct_field(parts, "day"), date_format) + _seconds_into_day(parts),
            _offsets(parts),
        )
    if "%y" in date_format:
        clock = in_century(clock, first_year)
    return clock if zone == NO_ZONE else np.where(np.isnan(offsets), clock_to_utc(clock, zone), clock - offsets)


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


def _number(parts: pa.StructArray, name: str) -> Array:
    digits = pc.struct_field(parts, name)
    return np.asarray(pc.if_else(pc.equal(digits, ""), None, digits).cast(pa.float64()).fill_null(0))


def _seconds_into_day(parts: pa.StructArray) -> Array:
    half, hours = pc.ascii_lower(pc.struct_field(parts, "half")), _number(parts, "hour")
    hours = np.where(mask_of(pc.equal(half, "")), hours, hours % 12 + 12 * mask_of(pc.equal(half, "pm")))
    return 60 * (60 * hours + _number(parts, "minute")) + _number(parts, "second")


def _offsets(parts: pa.StructArray) -> Array:
    """The seconds by which each time is ahead of UTC, and NaN if it has no zone."""
    signs = np.where(mask_of(pc.equal(pc.struct_field(parts, "sign"), "-")), -1, 1)
    seconds = 60 * signs * (60 * _number(parts, "zone_hours") + _number(parts, "zone_minutes"))
    return np.where(mask_of(pc.equal(pc.struct_field(parts, "zone"), "")), np.nan, seconds)
