"""The rows of an ARFF file, dense or sparse, cut into values. The libraries that do it work row by row in Python."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.jit import inlined, jit

GOOD, UNCLOSED_QUOTE, BAD_INDEX, UNCLOSED_BRACE, WEIGHTED, WRONG_COUNT = range(6)

_NEWLINE, _RETURN, _SPACE, _TAB, _COMMA, _COMMENT, _GAP = b"\n\r \t,%?"
_SINGLE, _DOUBLE, _BACKSLASH, _OPEN, _CLOSE, _ZERO, _NINE, _N, _R, _T = b"'\"\\{}09nrt"


@dataclass(frozen=True)
class Cells:
    """The values that a text's rows state, in order. A row that is not GOOD has none."""

    values: pa.StringArray  # null for a gap
    attributes: Array  # of each value
    indptr: Array  # each row's values
    lines: Array  # of each row
    verdicts: Array
    line_starts: Array


def scan(text: bytes, attribute_count: int) -> Cells:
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
    return Cells(values, attributes[:count], indptr[: rows + 1], lines[:rows], verdicts[:rows], line_starts)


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
