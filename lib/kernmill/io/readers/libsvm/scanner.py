"""The compiled libsvm scanner: bytes in, flat arrays out. `parser` gives the results their meaning.

Every text ends with a line break, so the loops need no test for its end.
"""

import numpy as np
from numba import types

from kernmill.core.arrays import Array
from kernmill.core.jit import inlined, jit
from kernmill.io.readers.text import MAX_LINE_BYTES

MAX_INDEX = 2**31 - 1
MAX_VALUE = float(np.finfo(np.float32).max)

# A row's verdict.
GOOD, NOT_A_PAIR, BAD_INDEX, INDEX_TOO_LARGE, BAD_VALUE, REPEATED_INDEX, BAD_LABEL, BAD_WEIGHT, LONG_LINE = range(9)
# The fields recorded for each row. FAULT is where the offending token starts.
LINE, START, VERDICT, FAULT, VALUES_END, LABELS_END, FLAGS = range(7)
HAS_COMMA, UNSORTED = 1, 2

_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _DOT, _ZERO, _NINE, _COLON, _E = b"\t\n\r #+,-.09:e"
_Q, _I, _D = b"qid"
_POWERS = np.array([float(10**power) for power in range(309)])
_ENDS_TOKEN = np.isin(np.arange(256), [_TAB, _LF, _CR, _SPACE, _HASH])
_ENDS_LABEL = np.isin(np.arange(256), [*range(_SPACE + 1), _HASH, _COMMA, _COLON])
_memchr = types.ExternalFunction("memchr", types.uintp(types.uintp, types.intc, types.uintp))
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


@inlined
def _at(text: Array, position: int) -> int:
    return np.int64(text[np.uint64(position)])  # type: ignore[return-value]  # unsigned: no test for a negative index


@inlined
def _past_blanks(text: Array, position: int) -> int:
    while _at(text, position) == _SPACE or _at(text, position) == _TAB:
        position += 1
    return position


@inlined
def _number(text: Array, position: int) -> tuple[float, int]:
    """A decimal number that ends its token, and the position after it; −1 if there is none."""
    negative = _at(text, position) == _MINUS
    position += negative or _at(text, position) == _PLUS
    # value = mantissa × 10^exponent. Digits past the 18th would overflow the mantissa, and are dropped.
    first, mantissa, exponent = position, 0, 0
    while _ZERO <= _at(text, position) <= _NINE:
        if mantissa < 10**17:
            mantissa = mantissa * 10 + (_at(text, position) - _ZERO)
        else:
            exponent += 1
        position += 1
    if _at(text, position) == _DOT:
        position += 1
        first += 1
        while _ZERO <= _at(text, position) <= _NINE:
            if mantissa < 10**17:
                mantissa = mantissa * 10 + (_at(text, position) - _ZERO)
                exponent -= 1
            position += 1
    if position == first:
        return 0.0, -1
    if _at(text, position) | 32 == _E:  # e or E
        sign = _at(text, position + 1)
        position += 1 + (sign == _MINUS or sign == _PLUS)  # noqa: SIM109  (a tuple would be a loop)
        first, power = position, 0
        while _ZERO <= _at(text, position) <= _NINE:
            power = min(power * 10 + (_at(text, position) - _ZERO), 10**9)
            position += 1
        if position == first:
            return 0.0, -1
        exponent += -power if sign == _MINUS else power
    if exponent >= 0:
        value = mantissa * _POWERS[min(exponent, 308)]
    else:
        value = mantissa / _POWERS[-exponent] if exponent >= -308 else 0.0
    if value > MAX_VALUE or not _ENDS_TOKEN[text[np.uint64(position)]]:
        return 0.0, -1
    return -value if negative else value, position


@inlined
def _intern(text: Array, start: int, end: int, table: Array, names: Array, count: int) -> int:
    """The code of the label text[start:end], which is `count` if it is new.

    `table` is a hash table with linear probing. A slot holds a code plus 1, or 0 while it is free.
    """
    slot = 0
    for position in range(start, end):
        slot = (slot ^ _at(text, position)) * 0x100000001B3
    slot ^= slot >> 29
    while True:
        slot &= len(table) - 1
        code = table[slot] - 1
        if code < 0:
            table[slot], names[count, 0], names[count, 1] = count + 1, start, end
            return count
        same = names[code, 1] - names[code, 0] == end - start
        for offset in range(end - start if same else 0):
            same &= _at(text, start + offset) == _at(text, names[code, 0] + offset)
        if same:
            return code  # type: ignore[no-any-return, unused-ignore]
        slot += 1


@jit
def scan(
    text: Array,
    label_weights: bool,
    labels_only: bool,
    has_returns: bool,
    rows: Array,
    weights: Array,
    codes: Array,
    table: Array,
    names: Array,
    indices: Array,
    values: Array,
) -> tuple[int, int, int]:
    """Returns the numbers of lines, rows and distinct labels. The rows are −1 if they or the labels lack room.

    A bad row is recorded with no labels and no values.
    """
    position = line = row = stored = labelled = distinct = 0
    while position < len(text):
        start = position
        if _at(text, start) == 0xEF and _at(text, start + 1) == 0xBB and _at(text, start + 2) == 0xBF:
            position += 3  # a byte order mark, on any line because files get concatenated
        position = token = _past_blanks(text, position)
        is_row = not _ENDS_TOKEN[_at(text, position)]
        verdict, flags, weight, first_value, first_label = GOOD, 0, 1.0, stored, labelled

        # The labels, joined by commas. With label_weights, :weight may follow the last.
        after_blank = True
        while not _ENDS_TOKEN[_at(text, position)]:
            token = position
            while not _ENDS_LABEL[_at(text, position)]:
                position += 1
            follower = _at(text, position)
            weighted = follower == _COLON and label_weights and (labelled == first_label or not after_blank)
            if follower == _COLON and not weighted and after_blank:
                position = token  # it was the first feature
                break
            if position == token or not (weighted or follower == _COMMA or _ENDS_TOKEN[follower]):
                verdict = BAD_LABEL
                break
            if labelled == len(codes):
                return 0, -1, 0
            code = _intern(text, token, position, table, names, distinct)
            distinct += code == distinct
            codes[labelled] = code
            labelled += 1
            if weighted:
                weight, end = _number(text, position + 1)
                if end < 0 or weight < 0:
                    verdict = BAD_WEIGHT
                else:
                    position = end
                break
            position = _past_blanks(text, position)
            if _at(text, position) != _COMMA:
                break
            flags |= HAS_COMMA
            position = _past_blanks(text, position + 1)
            after_blank = _at(text, position - 1) != _COMMA

        # The features, as index:value. A qid:... token is passed over.
        previous = -1
        while verdict == GOOD and not labels_only:
            position = token = _past_blanks(text, position)
            index = 0
            while _ZERO <= _at(text, position) <= _NINE:
                index = min(index * 10 + (_at(text, position) - _ZERO), MAX_INDEX + 1)
                position += 1
            if position > token and _at(text, position) == _COLON:
                value, end = _number(text, position + 1)
                if end < 0 or index > MAX_INDEX:
                    verdict = INDEX_TOO_LARGE if index > MAX_INDEX else BAD_VALUE
                    break
                flags |= UNSORTED * (index <= previous)
                indices[np.uint64(stored)], values[np.uint64(stored)] = index, value
                position, previous, stored = end, index, stored + 1
            elif _ENDS_TOKEN[_at(text, token)]:
                break
            else:
                colons = 0
                while not _ENDS_TOKEN[_at(text, position)]:
                    colons += _at(text, position) == _COLON
                    position += 1
                is_query_id = colons == 1 and _at(text, token) == _Q and _at(text, token + 1) == _I
                if not (is_query_id and _at(text, token + 2) == _D and _at(text, token + 3) == _COLON):
                    verdict = BAD_INDEX if colons else NOT_A_PAIR

        # On to the end of the line, past any comment or fault; then record the row.
        if not has_returns and _at(text, position) != _LF:
            address = text.ctypes.data
            position = np.int64(_memchr(address + np.uint64(position), _LF, len(text) - position) - address)  # type: ignore[assignment]
        while _at(text, position) != _LF and _at(text, position) != _CR:
            position += 1
        if position - start > MAX_LINE_BYTES:
            is_row, verdict, token = True, LONG_LINE, start
        if is_row:
            if row == rows.shape[1]:
                return 0, -1, 0
            if verdict != GOOD:
                stored, labelled, flags = first_value, first_label, 0
            rows[LINE, row], rows[START, row], rows[VERDICT, row], rows[FAULT, row] = line, start, verdict, token
            rows[VALUES_END, row], rows[LABELS_END, row], rows[FLAGS, row] = stored, labelled, flags
            if label_weights:
                weights[row] = weight
            row += 1
        position += 1 + (_at(text, position) == _CR and _at(text, position + 1) == _LF)
        line += 1
    return line, row, distinct


@jit
def read_spans(descriptor: int, starts: Array, bounds: Array, text: Array) -> int:
    """Fill text[bounds[n]:bounds[n + 1]] from the file at starts[n]. Returns how many bytes were lacking."""
    lacking = 0
    for span in range(len(starts)):
        size = bounds[span + 1] - bounds[span]
        lacking += size - _pread(descriptor, text.ctypes.data + np.uint64(bounds[span]), size, starts[span])
    return lacking
