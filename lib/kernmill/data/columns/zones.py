"""Time zones: which ones a column shows, and how far a zone's clocks are ahead of UTC."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.data.columns.values import floats_of, is_text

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
