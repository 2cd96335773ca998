"""Arrow's strings as NumPy's numbers."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from kernmill.core.arrays import Array
from kernmill.core.hashing import mix
from kernmill.core.jit import inlined, jit

_BLANK, _FIRST_LETTER, _LAST_PRINTABLE = b" A~"
_mix_one = inlined(mix)


def utf8_bytes(column: pa.Array) -> tuple[Array, Array]:
    """The bytes of all the values, and where each value starts. A null has none."""
    codes, bounds = _buffers(column)
    return codes[bounds[0] : bounds[-1]], bounds - bounds[0]


def _buffers(column: pa.Array) -> tuple[Array, Array]:
    """As `utf8_bytes`, but the first value need not start at 0."""
    is_small = pa.types.is_string(column.type)
    text = column if is_small else column.cast(pa.large_string())
    if text.null_count:
        text = text.fill_null("")
    if not len(text):
        return np.frombuffer(b"", np.uint8), np.zeros(1, np.int64)
    _validity, bounds_buffer, bytes_buffer = text.buffers()
    bounds = np.frombuffer(bounds_buffer, np.int32 if is_small else np.int64, text.offset + len(text) + 1)
    codes = np.frombuffer(bytes_buffer or b"", np.uint8)
    codes.flags.writeable = False  # as some of Arrow's buffers are, so that one compiled form of a loop serves all
    return codes, bounds[text.offset :].astype(np.int64)


def text_hashes(column: pa.Array) -> Array:
    """64 bits of each value's text, so that 7 and "7" are the same id. Stored models depend on these values."""
    hashes = np.empty(len(column), np.uint64)
    _hash_values(*_buffers(column), hashes)
    return hashes


@jit
def _hash_values(codes: Array, bounds: Array, hashes: Array) -> None:
    """hash = Σ mix(256 · offset + byte), over the value's bytes."""
    for row in range(len(hashes)):
        total = np.uint64(0)
        for offset in range(bounds[row + 1] - bounds[row]):
            total += _mix_one(np.uint64(256 * offset + codes[bounds[row] + offset]))
        hashes[row] = total


def are_plain_names(column: pa.Array, longest: int) -> bool:
    """Whether every value is printable ASCII, of at most `longest` bytes, that starts from "A" on and is trimmed."""
    return bool(_are_plain_names(*_buffers(column), longest))


@jit
def _are_plain_names(codes: Array, bounds: Array, longest: int) -> bool:
    for row in range(len(bounds) - 1):
        start, stop = bounds[row], bounds[row + 1]
        if not 0 < stop - start <= longest or codes[start] < _FIRST_LETTER or codes[stop - 1] == _BLANK:
            return False
        for offset in range(start, stop):
            if not _BLANK <= codes[offset] <= _LAST_PRINTABLE:
                return False
    return True
