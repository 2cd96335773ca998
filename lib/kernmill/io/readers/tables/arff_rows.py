"""A piece of ARFF text, dense or sparse, as batches of typed columns and of sparse vectors.

A compiled scanner cuts the rows into values, since the libraries that do it work row by row in Python.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from kernmill.core.arrays import Array, offsets, owners
from kernmill.core.errors import quoted
from kernmill.core.jit import inlined, jit
from kernmill.data.arrow import list_array
from kernmill.io.readers.tables.table import BATCH_CELLS, LONG_FIELD, MAX_FIELD_BYTES, Rows, explained
from kernmill.io.readers.text import Piece

GOOD, UNCLOSED_QUOTE, BAD_INDEX, UNCLOSED_BRACE, WEIGHTED, WRONG_COUNT = range(6)

_NEWLINE, _RETURN, _SPACE, _TAB, _COMMA, _COMMENT, _GAP = b"\n\r \t,%?"
_SINGLE, _DOUBLE, _BACKSLASH, _OPEN, _CLOSE, _ZERO, _NINE, _N, _R, _T = b"'\"\\{}09nrt"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}")
_CAUSES = {
    UNCLOSED_QUOTE: "has a quote that is not closed. Close it, and write a quote inside a value as \\'.",
    BAD_INDEX: "is not a sparse row such as {{0 1.5, 3 a}}. State each index from 0 to {last} at most once.",
    UNCLOSED_BRACE: "has no closing brace. Complete the row.",
    WEIGHTED: "has a weight or other text after its values. Make the weight an attribute, for --weight-col.",
    WRONG_COUNT: "does not have {count} values. Write ? for a gap, and quote text with commas or spaces.",
}


class Attribute(NamedTuple):
    name: str
    is_numeric: bool = False
    values: tuple[str, ...] = ()  # of a nominal attribute

    @property
    def is_text(self) -> bool:
        return not (self.is_numeric or self.values)

    @property
    def is_category(self) -> bool:
        return bool(self.values) and set(self.values) != {"0", "1"}


@dataclass(frozen=True)
class _Values:
    """Stated values, with the row and the attribute of each."""

    rows: Array
    attributes: Array
    texts: pa.StringArray
    numbers: Array  # a number itself, or a nominal value's index in its list; NaN for a gap, for text, and if wrong


@dataclass(frozen=True)
class ArffParser:
    attributes: tuple[Attribute, ...]
    packed: tuple[int, ...]  # the attributes that make up the vector
    columns: list[int | None]  # the attribute of each wanted column; None stands for the vector
    names: list[str]

    def parse(self, piece: Piece) -> Iterator[Rows]:
        cells = _scanned(piece.text, len(self.attributes))
        values = _Values(owners(cells.indptr), cells.attributes, cells.values, self._numbers(cells))
        whole = Rows(
            piece.file,
            piece.order,
            pa.record_batch([]),
            lines=piece.header_lines + cells.lines.astype(np.int64),
            line_count=piece.header_lines + len(cells.line_starts) - 1,
            malformed=self._wrong_values(values) | self._wrong_rows(piece.text, cells),
        )
        for start, stop, part in whole.parts(max(1, BATCH_CELLS // len(self.columns))):
            span = np.s_[cells.indptr[start] : cells.indptr[stop]]
            some = _Values(values.rows[span] - start, values.attributes[span], values.texts[span], values.numbers[span])
            yield replace(part, batch=self._batch(some, stop - start))

    @cached_property
    def _is_numeric(self) -> Array:
        return np.array([attribute.is_numeric for attribute in self.attributes])

    @cached_property
    def _value_counts(self) -> Array:
        return np.array([len(attribute.values) for attribute in self.attributes])

    @cached_property
    def _nominal_keys(self) -> pa.StringArray:
        """Every nominal value after its attribute's index, so that one look-up serves all the attributes."""
        keys = [f"{index} {value}" for index, attribute in enumerate(self.attributes) for value in attribute.values]
        return pa.array(keys, pa.string())

    @cached_property
    def _widths(self) -> Array:
        """Each attribute's features in the vector. A nominal one's first value, which sparse rows omit, has none."""
        is_packed = np.isin(np.arange(len(self.attributes)), self.packed) & (None in self.columns)
        return np.where(self._is_numeric, 1, np.maximum(self._value_counts - 1, 1)) * is_packed

    def _numbers(self, cells: _Scanned) -> Array:
        numbers = np.full(len(cells.values), np.nan)
        is_numeric = self._is_numeric[cells.attributes]
        numbers[is_numeric] = _floats(cells.values.filter(is_numeric))
        is_nominal = self._value_counts[cells.attributes] > 0
        attributes = cells.attributes[is_nominal]
        keys = pc.binary_join_element_wise(pa.array(attributes).cast(pa.string()), cells.values.filter(is_nominal), " ")
        found = pc.index_in(keys, self._nominal_keys).cast(pa.float64()).to_numpy(zero_copy_only=False)
        numbers[is_nominal] = found - offsets(self._value_counts)[attributes]
        return numbers

    def _wrong_rows(self, text: bytes, cells: _Scanned) -> dict[int, str]:
        count = len(self.attributes)

        def describe(row: int) -> str:
            start = cells.line_starts[cells.lines[row]]
            shown = quoted(text[start : start + 200].partition(b"\n")[0])
            return f"{shown} {_CAUSES[cells.verdicts[row]].format(count=count, last=count - 1)}"

        return explained(np.flatnonzero(cells.verdicts != GOOD), describe)

    def _wrong_values(self, values: _Values) -> dict[int, str]:
        """Only the wanted attributes count."""
        is_packed = self._widths > 0
        is_wanted = is_packed | np.isin(np.arange(len(is_packed)), [one for one in self.columns if one is not None])
        is_text = ~self._is_numeric & (self._value_counts == 0)
        is_stated = values.texts.is_valid().to_numpy(zero_copy_only=False)
        needs_number = np.where(is_stated, ~is_text[values.attributes], is_packed[values.attributes])
        is_long = np.asarray(pc.binary_length(values.texts).fill_null(0)) > MAX_FIELD_BYTES
        is_wrong = ((needs_number & np.isnan(values.numbers)) | is_long) & is_wanted[values.attributes]
        wrong = np.flatnonzero(is_wrong)

        def describe(row: int) -> str:
            cell = int(wrong[np.searchsorted(values.rows[wrong], row)])
            return _why_wrong(self.attributes[values.attributes[cell]], values.texts[cell].as_py())

        return explained(np.unique(values.rows[wrong]), describe)

    def _batch(self, values: _Values, row_count: int) -> pa.RecordBatch:
        cells_of = sparse.csc_array(
            (np.arange(len(values.rows)), (values.rows, values.attributes)), shape=(row_count, len(self.attributes))
        )
        columns = []
        for index in self.columns:
            if index is None:
                columns.append(self._vectors(values, row_count))
            else:
                cells = cells_of.data[cells_of.indptr[index] : cells_of.indptr[index + 1]]
                columns.append(_column(self.attributes[index], values, cells, row_count))
        return pa.record_batch(columns, self.names)

    def _vectors(self, values: _Values, row_count: int) -> pa.StructArray:
        """As Spark ML's sparse vectors are stored."""
        kept = (self._widths[values.attributes] > 0) & (np.nan_to_num(values.numbers) != 0)
        attributes, numbers = values.attributes[kept], values.numbers[kept]
        is_numeric, firsts = self._is_numeric[attributes], offsets(self._widths)
        indices = firsts[attributes] + np.where(is_numeric, 0, numbers - 1).astype(np.int64)
        entries = np.where(is_numeric, numbers, 1.0)
        X = sparse.csr_array((entries, (values.rows[kept], indices)), shape=(row_count, firsts[-1]))
        X.sort_indices()
        sizes = pa.array(np.full(row_count, firsts[-1], np.int32))
        parts = [sizes, list_array(X.indices.astype(np.int32), X.indptr), list_array(X.data, X.indptr)]
        return pa.StructArray.from_arrays(parts, ["size", "indices", "values"])


def _floats(texts: pa.StringArray) -> Array:
    """NaN stands for whatever is no number."""
    try:
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None).cast(pa.float64())
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def _column(attribute: Attribute, values: _Values, cells: Array, row_count: int) -> pa.Array:
    """What a sparse row omits is 0, a nominal attribute's first value, or no text."""
    if attribute.is_text:
        cell_of_row = np.full(row_count, -1)
        cell_of_row[values.rows[cells]] = cells
        return values.texts.take(pa.array(cell_of_row, mask=cell_of_row < 0))
    numbers = np.zeros(row_count)
    numbers[values.rows[cells]] = values.numbers[cells]
    is_gap = np.isnan(numbers)
    if attribute.is_numeric:
        return pa.array(numbers, mask=is_gap)
    declared = pa.array(attribute.values, pa.string())
    if all(map(_WHOLE_NUMBER.fullmatch, attribute.values)):
        declared = declared.cast(pa.int64() if attribute.is_category else pa.int8())
    return declared.take(pa.array(np.nan_to_num(numbers).astype(np.int32), mask=is_gap))


def _why_wrong(attribute: Attribute, text: str | None) -> str:
    name = attribute.name
    if text is None:
        return f"the attribute {name!r} is ?, and a wide sparse file can have no gaps. Write a value, or omit it for 0."
    if attribute.is_text:
        return f"in the attribute {name!r}, {LONG_FIELD}"
    if attribute.is_numeric:
        return f"{quoted(text)} in the attribute {name!r} is not a number. Write it like 0.5 or 1e-3, or ? for a gap."
    return f"{quoted(text)} is not among the values of the attribute {name!r}. Correct it, or add it to the header."


@dataclass(frozen=True)
class _Scanned:
    """The values that a text's rows state, in order. A row that is not GOOD has none."""

    values: pa.StringArray  # null for a gap
    attributes: Array  # of each value
    indptr: Array  # each row's values
    lines: Array  # of each row
    verdicts: Array
    line_starts: Array


def _scanned(text: bytes, attribute_count: int) -> _Scanned:
    """The text is empty or ends with LF."""
    characters = np.frombuffer(text, np.uint8)
    line_starts = np.append(0, np.flatnonzero(characters == _NEWLINE) + 1)
    indptr, lines, verdicts = np.zeros((3, len(line_starts)), np.int32)
    # A value takes at least one byte of the text. The pages that are never written cost nothing.
    letters, is_gap = np.empty(len(text), np.uint8), np.empty(len(text), bool)
    bounds, attributes = np.zeros(len(text) + 1, np.int32), np.empty(len(text), np.int32)
    stated_on = np.full(attribute_count, -1, np.int32)
    outputs = letters, bounds, attributes, is_gap, indptr, lines, verdicts
    rows = _scan(characters, line_starts, stated_on, *outputs)
    count = int(indptr[rows])
    validity = np.packbits(~is_gap[:count], bitorder="little")
    values = pa.Array.from_buffers(pa.string(), count, list(map(pa.py_buffer, (validity, bounds, letters))))
    return _Scanned(values, attributes[:count], indptr[: rows + 1], lines[:rows], verdicts[:rows], line_starts)


@inlined
def _after_blanks(text: Array, position: int) -> int:
    while text[position] == _SPACE or text[position] == _TAB:
        position += 1
    return position


@inlined
def _ends_line(character: int) -> bool:
    return character in (_NEWLINE, _COMMENT)


@inlined
def _copy_quoted(text: Array, position: int, letters: Array, written: int) -> tuple[int, int]:
    """The position after the closing quote, or −1 if the line has none; and the new number of letters."""
    quote = text[position]
    position += 1
    while text[position] != quote:
        character = text[position]
        if character == _NEWLINE:
            return -1, written
        if character == _BACKSLASH and text[position + 1] != _NEWLINE:
            position += 1
            character = text[position]
            if character == _N:
                character = _NEWLINE
            elif character == _R:
                character = _RETURN
            elif character == _T:
                character = _TAB
        letters[written] = character
        position, written = position + 1, written + 1
    return position + 1, written


@inlined
def _copy_bare(text: Array, position: int, letters: Array, written: int, is_sparse: bool) -> tuple[int, int]:
    while True:
        character = text[position]
        if character in (_COMMA, _SPACE, _TAB, _NEWLINE) or (is_sparse and character == _CLOSE):
            return position, written
        letters[written] = character
        position, written = position + 1, written + 1


@inlined
def _index(text: Array, position: int, limit: int) -> tuple[int, int]:
    """A sparse value's attribute, or −1; and where the value starts."""
    start, index = position, 0
    while _ZERO <= text[position] <= _NINE and index < limit:
        index = 10 * index + (text[position] - _ZERO)
        position += 1
    value = _after_blanks(text, position)
    has_value = value > position and text[value] != _COMMA and text[value] != _CLOSE
    return index if position > start and has_value and index < limit else -1, value


@jit
def _scan_row(
    text: Array,
    position: int,
    line: int,
    first: int,
    stated_on: Array,
    letters: Array,
    bounds: Array,
    attributes: Array,
    is_gap: Array,
) -> tuple[int, int]:
    """Adds the row's values after the `first` that are there. Returns its verdict, and the new number of values."""
    count, is_sparse = first, text[position] == _OPEN
    if is_sparse:
        position = _after_blanks(text, position + 1)
    while not _ends_line(text[position]) and not (is_sparse and text[position] == _CLOSE):
        attribute = count - first
        if is_sparse:
            attribute, position = _index(text, position, len(stated_on))
            if attribute < 0 or stated_on[attribute] == line:
                return BAD_INDEX, count
            stated_on[attribute] = line
        elif attribute == len(stated_on):
            return WEIGHTED if text[position] == _OPEN else WRONG_COUNT, count
        start = np.int64(bounds[count])
        if text[position] == _SINGLE or text[position] == _DOUBLE:
            position, end = _copy_quoted(text, position, letters, start)
            if position < 0:
                return UNCLOSED_QUOTE, count
            is_gap[count] = False
        else:
            position, end = _copy_bare(text, position, letters, start, is_sparse)
            is_gap[count] = end == start or (end == start + 1 and letters[start] == _GAP)
        attributes[count], bounds[count + 1] = attribute, end
        count += 1
        position = _after_blanks(text, position)
        if text[position] == _COMMA:
            position = _after_blanks(text, position + 1)
    if not is_sparse:
        return GOOD if count - first == len(stated_on) else WRONG_COUNT, count
    if text[position] != _CLOSE:
        return UNCLOSED_BRACE, count
    position = _after_blanks(text, position + 1)
    return GOOD if _ends_line(text[position]) else WEIGHTED, count


@jit
def _scan(
    text: Array,
    line_starts: Array,
    stated_on: Array,
    letters: Array,
    bounds: Array,
    attributes: Array,
    is_gap: Array,
    indptr: Array,
    lines: Array,
    verdicts: Array,
) -> int:
    """Returns the number of rows. `stated_on` keeps the last line that stated each attribute, to find repeats."""
    rows = 0
    for line in range(len(line_starts) - 1):
        position = _after_blanks(text, line_starts[line])
        if _ends_line(text[position]):
            continue
        first = np.int64(indptr[rows])
        verdict, count = _scan_row(text, position, line, first, stated_on, letters, bounds, attributes, is_gap)
        lines[rows], verdicts[rows] = line, verdict
        indptr[rows + 1] = count if verdict == GOOD else first
        rows += 1
    return rows
