"""A column of any Arrow type in one of three forms, with nulls for its gaps: numbers, moments in time, or text."""

from __future__ import annotations

import shlex
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.errors import InputError
from kernmill.io.readers.tables.features import is_plain_number, is_text

# As databases, R, pandas and spreadsheets write a missing value.
GAPS = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N")
_LONGEST_CATEGORY = 256  # characters that tell categories apart


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def simplified(name: str, column: pa.Array) -> pa.Array:
    """As numbers, moments or text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary.cast(_plain_type(column.type.value_type)).take(column.indices)
    kind = column.type
    if is_plain_number(kind) or is_moment(kind):
        return column
    if pa.types.is_duration(kind):
        return pc.divide(column.cast(pa.int64()), {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit])
    if pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    if is_text(_plain_type(kind)) or pa.types.is_null(kind) or pa.types.is_time(kind):
        return column.cast(pa.string())
    raise InputError(
        f"the column {name!r} holds {kind}, which is no number, category, date or text. Leave it out with "
        f"--ignore-col {shlex.quote(name)}, or if it holds the feature vectors, name it alone with --features-col."
    )


def _plain_type(kind: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_string_view(kind) else kind


def without_gaps(column: pa.Array, stated_gaps: tuple[str, ...]) -> pa.Array:
    """A simplified column with a null for each gap, and its text trimmed."""
    if is_text(column.type):
        column = pc.utf8_trim_whitespace(column)
        is_gap = pc.is_in(column, pa.array([*GAPS, *stated_gaps], column.type))
    elif is_moment(column.type):
        if not stated_gaps:
            return column
        is_gap = pc.is_in(column.cast(pa.date32()).cast(pa.string()), pa.array(stated_gaps))
    else:
        values = column.cast(pa.float64(), safe=False)
        is_gap = pc.or_(pc.is_nan(values), pc.is_in(values, pa.array(gap_numbers(stated_gaps), pa.float64())))
    return pc.if_else(is_gap, None, column)


def gap_numbers(stated_gaps: tuple[str, ...]) -> list[float]:
    """So that a stated -999 also stands for -999.0."""
    numbers = []
    for spelling in stated_gaps:
        with suppress(ValueError):
            numbers.append(float(spelling))
    return numbers


def as_categories(column: pa.Array) -> pa.Array:
    """One spelling for each value, whichever type a reader gave it: 7, 7.0 and "007" are the same category."""
    if pa.types.is_floating(column.type):
        is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
        wholes = pc.if_else(is_whole, column, None).cast(pa.int64(), safe=False)
        column = pc.coalesce(wholes.cast(pa.string()), column.cast(pa.string()))
    coded = column.cast(pa.string()).dictionary_encode()
    values = pc.utf8_normalize(
        pc.utf8_slice_codeunits(coded.dictionary, 0, _LONGEST_CATEGORY), "NFD"
    )  # Arrow does not compose
    values = pc.replace_substring_regex(values, r"^(?:\+|(-))?0*(\d+)(?:\.0+)?$", r"\1\2")
    is_truth = pc.is_in(values, pa.array(["True", "TRUE", "False", "FALSE"]))
    return pc.if_else(is_truth, pc.ascii_lower(values), values).take(coded.indices)
