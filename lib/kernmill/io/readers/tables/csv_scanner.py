"""Where the records of CSV text begin and end. Arrow reads the fields, but neither checks quotes nor counts lines."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.core.jit import inlined, jit
from kernmill.io.readers.tables.table import LONG_FIELD, MAX_FIELD_BYTES
from kernmill.io.readers.text import LONG_LINE, MAX_LINE_BYTES

# What a record is.
FILLED, BLANK, MISQUOTED = range(3)
# How a text ends: after a record; within quotes, which a later text may close; or at a fault.
COMPLETE, OPEN, UNCLOSED, FIELD_TOO_LONG, RECORD_TOO_LONG = range(5)

_NEWLINE, _QUOTE, _SPACE, _TAB = b'\n" \t'
_NO_COLUMNS = np.zeros(0, bool)


@dataclass(frozen=True)
class Records:
    """The whole records of a text. `starts` and `lines` have one more entry, for what follows the last of them."""

    text: bytearray
    starts: Array
    lines: Array
    field_counts: Array
    kinds: Array
    ending: int
    last_field: int  # where the field begins at which an incomplete text ends

    def __len__(self) -> int:
        return len(self.kinds)

    def record(self, number: int) -> bytes:
        return bytes(self.text[self.starts[number] : self.starts[number + 1] - 1])

    def fault(self) -> tuple[int, str]:
        """The line, from 0, and the cause, if nothing follows a text that is not complete."""
        if self.ending == RECORD_TOO_LONG:
            return int(self.lines[-1]), LONG_LINE
        line = self.text.count(b"\n", 0, self.last_field)
        if self.ending == FIELD_TOO_LONG:
            return line, LONG_FIELD
        shown = bytes(self.text[self.last_field : self.last_field + 200]).partition(b"\n")[0]
        return line, (
            f"the quote that opens {quoted(shown)} is not closed at the end of a field, within the limit of "
            f'{MAX_FIELD_BYTES >> 20} MiB. Close it, and write a quote inside a quoted field twice ("").'
        )


def scan(text: bytes, separator: str, checked: Array = _NO_COLUMNS) -> Records:
    """The text ends with LF. In the columns that `checked` marks, text after a closing quote is MISQUOTED."""
    copy = bytearray(text)
    characters = np.frombuffer(copy, np.uint8)
    room = np.count_nonzero(characters == _NEWLINE) + 1
    starts, lines, field_counts, kinds = np.zeros((4, room), np.int32)
    count, ending, last_field = _scan(characters, ord(separator), checked, starts, lines, field_counts, kinds)
    return Records(
        copy, starts[: count + 1], lines[: count + 1], field_counts[:count], kinds[:count], ending, last_field
    )


@inlined
def _after_spaces(text: Array, position: int, separator: int) -> int:
    while text[position] == _SPACE and separator != _SPACE:
        position += 1
    return position


@inlined
def _closing_quote(text: Array, position: int) -> tuple[int, int, bool]:
    """Its position, or the text's length; the line breaks before it; and whether more than blanks came before it."""
    breaks, is_filled = 0, False
    while position < len(text):
        character = text[position]
        if character == _QUOTE:
            if text[position + 1] != _QUOTE:
                break
            position += 1
        breaks += character == _NEWLINE
        is_filled |= character != _SPACE and character != _TAB
        position += 1
    return position, breaks, is_filled


@inlined
def _field_end(text: Array, position: int, separator: int) -> tuple[int, bool]:
    """Where the next separator or line break is, and whether more than blanks came before it."""
    is_filled = False
    while text[position] != separator and text[position] != _NEWLINE:
        is_filled |= text[position] != _SPACE and text[position] != _TAB
        position += 1
    return position, is_filled


@jit
def _scan(
    text: Array, separator: int, checked: Array, starts: Array, lines: Array, field_counts: Array, kinds: Array
) -> tuple[int, int, int]:
    """Returns the number of whole records, the ending, and where the last field began."""
    position = record = line = column = 0
    is_filled = is_misquoted = False
    while position < len(text):
        field, breaks = position, 0
        position = _after_spaces(text, field, separator)
        is_quoted = text[position] == _QUOTE
        if is_quoted:
            # Arrow sees a quote only at the very start of a field, so it changes places with the first space.
            text[position] = text[field]
            text[field] = _QUOTE
            position, breaks, has_quoted_text = _closing_quote(text, position + 1)
            if position == len(text):
                return record, OPEN if position - field <= MAX_FIELD_BYTES else UNCLOSED, field
            is_filled |= has_quoted_text
            position += 1
        position, has_bare_text = _field_end(text, position, separator)
        is_filled |= has_bare_text
        is_too_long = position - field > MAX_FIELD_BYTES
        if breaks and (has_bare_text or is_too_long):  # the quote that seems to close it opens a later row's field
            return record, UNCLOSED, field
        if is_too_long:
            return record, FIELD_TOO_LONG, field
        if position - starts[record] > MAX_LINE_BYTES:
            return record, RECORD_TOO_LONG, field
        if is_quoted and has_bare_text and column < len(checked) and checked[column]:
            is_misquoted = True
        line += breaks
        column += 1
        if text[position] == _NEWLINE:
            field_counts[record] = column
            kinds[record] = MISQUOTED if is_misquoted else FILLED if is_filled else BLANK
            record, line, column = record + 1, line + 1, 0
            starts[record], lines[record] = position + 1, line
            is_filled = is_misquoted = False
        position += 1
    return record, COMPLETE, position
