"""A column of any Arrow type in one of three forms, with nulls for its gaps: numbers, moments in time, or text."""

from __future__ import annotations

import re
import shlex
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError

# As databases, R, pandas and spreadsheets write a missing value.
GAPS = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_LARGEST = float(np.finfo(np.float32).max)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_plain_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def mask_of(truths: pa.BooleanArray) -> Array:
    if truths.null_count:
        truths = truths.fill_null(False)
    return np.asarray(truths.to_numpy(zero_copy_only=False))


def lengths_of(lists: pa.Array) -> Array:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


def floats_of(column: pa.Array) -> Array:
    """NaN stands for a null."""
    kind = column.type
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):  # NumPy converts those more quickly
        column = column.cast(pa.float64(), safe=False)
    return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)


def holds_vectors(kind: pa.DataType) -> bool:
    return is_list(kind) or pa.types.is_struct(kind)


def unusable(values: Array) -> Array:
    """NaN fails every comparison, so it is masked along with what is too large."""
    return ~(np.abs(values) <= _LARGEST)


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def simplified(name: str, column: pa.Array) -> pa.Array:
    """As numbers, moments or text."""
    if pa.types.is_string(column.type) or is_plain_number(column.type):
        return column
    if pa.types.is_dictionary(column.type):
        column = column.dictionary.cast(_plain_type(column.type.value_type)).take(column.indices)
    kind = column.type
    if is_plain_number(kind) or is_moment(kind):
        return column
    if pa.types.is_duration(kind):
        return pc.divide(
            column.cast(pa.int64()).cast(pa.float64(), safe=False),
            {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit],
        )
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())  # Arrow's direct cast can miss the nearest float
    if is_text(_plain_type(kind)) or pa.types.is_null(kind) or pa.types.is_time(kind):
        return column.cast(pa.string())
    raise InputError(
        f"the column {name!r} holds {kind}, which is no number, category, date or text. Convert it, or leave it out "
        f"with --ignore-col {shlex.quote(name)}. A vector must be a list of numbers, from training on."
    )


def _plain_type(kind: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_string_view(kind) else kind


def without_gaps(column: pa.Array, stated_gaps: tuple[str, ...], kept: tuple[str, ...] = ()) -> pa.Array:
    """A simplified column with a null for each gap, and its text trimmed."""
    if is_text(column.type):
        column = pc.utf8_trim_whitespace(column)
        gaps = tuple(gap for gap in GAPS if gap not in kept) if kept else GAPS
        is_gap = pc.is_in(column, options=value_set((*gaps, *stated_gaps)))
        if days := "|".join(filter(_ISO_DAY.fullmatch, stated_gaps)):  # at any time of that day, in any zone
            is_gap = pc.or_(is_gap, pc.match_substring_regex(column, rf"^({days})[ T]\d\d:"))
    elif is_moment(column.type):
        if not stated_gaps:
            return column
        is_gap = pc.is_in(column.cast(pa.date32()).cast(pa.string()), options=value_set(stated_gaps))
    else:
        values = column.cast(pa.float64(), safe=False)
        is_gap = pc.or_(pc.is_nan(values), pc.is_in(values, pa.array(gap_numbers(stated_gaps), pa.float64())))
    return pc.if_else(is_gap, None, column) if is_gap.true_count else column


@lru_cache(maxsize=64)
def value_set(values: tuple[str, ...]) -> pc.SetLookupOptions:
    """For `is_in`. Building it takes longer than looking up a few rows."""
    return pc.SetLookupOptions(pa.array(values, pa.string()))


def gap_numbers(stated_gaps: tuple[str, ...]) -> list[float]:
    """So that a stated -999 also stands for -999.0."""
    numbers = []
    for spelling in stated_gaps:
        with suppress(ValueError):
            numbers.append(float(spelling))
    return numbers


def distinct_with_rows(text: pa.Array, rows: Array) -> tuple[pa.Array, Array]:
    """The distinct values but null, in the order of their first rows, each with the sum of its `rows`."""
    coded = text.dictionary_encode()
    size = len(coded.dictionary)
    return coded.dictionary, np.bincount(np.asarray(coded.indices.fill_null(size)), rows, size)[:size].astype(np.int64)
