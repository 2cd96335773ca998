"""Numbers as spreadsheets write them, and many columns of plain numbers read end to end as one."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.data.columns.values import (
    floats_of,
    gap_numbers,
    is_plain_number,
    is_text,
    mask_of,
    unusable,
    without_gaps,
)

_CURRENCY = r"^([+(-]?) ?\p{Sc} ?| ?\p{Sc}$"
_MAY_BE_NUMBER = r"(?i)^(true|false|[^a-z]*\d[^a-z]*(e[^a-z]*\d[^a-z]*)?)$"
_BLANKS = "[ '\u2019\u00a0\u202f]"  # that group digits, as the other mark does
_LETTER = r"[^\x00-.0-@\[-`{-\x7f]"  # or a slash, or anything beyond ASCII; \pL is slow to compile
# Letters directly before a number are usually a code's, as in A12, so they need a currency sign or a blank.
_BEFORE = rf"[A-Za-z]{{0,3}}\p{{Sc}} ?|{_LETTER}{{2,3}}\.? "
_WITH_UNIT = rf"^(?P<before>{_BEFORE})?(?P<number>[+-]?\d[\d.,]*)(?P<after> ?{_LETTER}{{1,8}})?$"


def plain_numbers(text: pa.Array) -> Array | None:
    """With NaN for a null; None unless every value is written as a program would write it."""
    try:
        text[:8].cast(pa.float64())  # Arrow is slow to fail on many values
        return floats_of(text)
    except pa.ArrowInvalid:
        return None


def read_numbers(text: pa.Array, mark: str | None) -> Array:
    """NaN stands for whatever is no number under this decimal mark.

    With no mark, a point marks decimals, and 1,234 is no number, since its comma may mark either.
    """
    if mark != "," and (values := plain_numbers(text)) is not None:
        return values
    if mark is None:
        is_open = mask_of(pc.match_substring(text, ",")) & ~np.isnan(read_numbers(text, ","))
        return np.where(is_open, np.nan, read_numbers(text, "."))
    coded = text.dictionary_encode()
    return floats_of(pa.array(_read_each(coded.dictionary, mark)).take(coded.indices))


def _read_each(text: pa.Array, mark: str) -> Array:
    if not pc.match_substring_regex(text, _MAY_BE_NUMBER).true_count:  # the patterns below are slow to compile
        return np.full(len(text), np.nan)
    point, grouping = (r"\.", ",") if mark == "." else (",", r"\.")
    text = pc.replace_substring(pc.ascii_lower(text), "\u2212", "-")
    text = pc.if_else(pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text))
    text = pc.replace_substring_regex(text, _CURRENCY, r"\1")
    text = pc.replace_substring_regex(text, r"^\(([\d.,]+)\)$", r"-\1")  # an accountant's minus
    is_percent = mask_of(pc.ends_with(text, "%"))
    text = pc.replace_substring_regex(text, f"{_BLANKS}?%$", "")

    # 1,234,567 or, as in India, 12,34,567
    digits = rf"\d+|[1-9]\d{{0,2}}((?:{grouping}|{_BLANKS})\d{{3}})+|[1-9]\d?({grouping}\d\d)+{grouping}\d{{3}}"
    is_number = pc.match_substring_regex(text, rf"^[+-]?(({digits})({point}\d*)?|{point}\d+)(e[+-]?\d+)?$")
    bare = pc.replace_substring_regex(pc.if_else(is_number, text, None), f"{grouping}|{_BLANKS}", "")
    values = floats_of(pc.replace_substring(bare, ",", "."))
    return np.where(is_percent, values / 100, values)


@dataclass(frozen=True)
class MarkEvidence:
    """How many values can only be read with a decimal point, only with a comma, or with either as 1,234 and 1.234."""

    point: int = 0
    comma: int = 0
    open_commas: int = 0
    open_points: int = 0

    @staticmethod
    def of(text: pa.Array, with_point: Array, with_comma: Array, rows: Array | int = 1) -> MarkEvidence:
        """`rows` says how many have each value."""
        has_point, has_comma = ~np.isnan(with_point), ~np.isnan(with_comma)
        are_open = (has_point & has_comma & mask_of(pc.match_substring(text, mark)) for mark in ",.")
        masks = has_point & ~has_comma, has_comma & ~has_point, *are_open
        return MarkEvidence(*(int((mask * rows).sum()) for mask in masks))

    def merge(self, other: MarkEvidence) -> MarkEvidence:
        return MarkEvidence(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def mark(self) -> str | None:
        if self.comma > self.point:
            return ","
        return "." if self.point else None


def split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each value's unit and its number. The unit is null unless the value has both."""
    parts = pc.extract_regex(text, _WITH_UNIT)
    before, number, after = (pc.struct_field(parts, name).cast(pa.string()) for name in ("before", "number", "after"))
    units = pc.binary_join_element_wise(pc.utf8_trim_whitespace(before), "#", pc.utf8_trim_whitespace(after), " ")
    units = pc.utf8_trim_whitespace(units)
    return pc.if_else(pc.equal(units, "#"), None, units), number


def without_unit(text: pa.Array, unit: str | None) -> pa.Array:
    """A value with another unit, or with none, stays as it is."""
    if unit is None:
        return text
    before, after = (part.strip() for part in unit.split("#"))
    return pc.replace_substring_regex(text, rf"^\s*\Q{before}\E ?([+-]?\d[\d.,]*) ?\Q{after}\E\s*$", r"\1")


_PLAIN = r"^-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_VALUES_PER_RUN = 1 << 16  # so that each step's result stays in the processor's cache
_FIRST_ROWS = 4


@dataclass(frozen=True)
class Run:
    """Columns of one type. A plain one has only gaps, and finite numbers as a program would write them."""

    places: Array  # the columns' indices
    written: pa.Array  # end to end, and if text, trimmed
    values: Array  # columns × rows, with NaN for a gap; only those of plain columns mean anything
    is_plain: Array


def runs_of(columns: Mapping[int, pa.Array], stated_gaps: tuple[str, ...]) -> Iterator[Run]:
    """The columns have one length. Those that are neither numbers nor text are in no run."""
    for indices, written in _end_to_end(columns):
        if is_text(written.type):
            written, values, is_read = _read_text(written, stated_gaps)
        else:
            values = floats_of(written)
            is_read = np.isnan(values) | ~unusable(values)
        if stated_gaps:
            values = np.where(np.isin(values, gap_numbers(stated_gaps)), np.nan, values)
        is_plain = np.asarray(is_read.reshape(len(indices), -1).all(axis=1))
        yield Run(indices, written, values.reshape(len(indices), -1), is_plain)


def starting_with_numbers(columns: Mapping[int, pa.Array], stated_gaps: tuple[str, ...]) -> dict[int, pa.Array]:
    """Those whose first rows are plain. Finding that a whole column of words is none would be slow."""
    heads = {index: column.slice(0, _FIRST_ROWS) for index, column in columns.items()}
    return {index: columns[index] for run in runs_of(heads, stated_gaps) for index in run.places[run.is_plain].tolist()}


def _end_to_end(columns: Mapping[int, pa.Array]) -> Iterator[tuple[Array, pa.Array]]:
    by_type: dict[int, list[int]] = defaultdict(list)
    for index, column in columns.items():
        by_type[column.type.id].append(index)
    for indices in by_type.values():
        first = columns[indices[0]]
        if len(first) and (is_plain_number(first.type) or is_text(first.type) or pa.types.is_null(first.type)):
            step = max(1, _VALUES_PER_RUN // len(first))
            for start in range(0, len(indices), step):
                batch = indices[start : start + step]
                yield np.array(batch), pa.concat_arrays([columns[index] for index in batch])


def _read_text(text: pa.Array, stated_gaps: tuple[str, ...]) -> tuple[pa.Array, Array, Array]:
    """The text without its gaps, its values, and a mask of those that are gaps or plain numbers."""
    values = plain_numbers(text)
    if values is not None and not unusable(values).any():  # the usual case, and a quick one
        return text, values, np.ones(len(text), bool)
    text = without_gaps(text, stated_gaps)
    values = plain_numbers(text)
    if values is None:
        values = floats_of(pc.if_else(pc.match_substring_regex(text, _PLAIN), text, None))
    return text, values, mask_of(text.is_null()) | ~unusable(values)
