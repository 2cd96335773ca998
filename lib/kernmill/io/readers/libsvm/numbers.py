"""The labels of libsvm lines as quantities."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.labels import Labels, as_number

_LARGEST = float(np.finfo(np.float32).max)
_NUMERALS = b"0123456789+-.eE"


def numbers_of(labels: Labels) -> Array:
    """Each row's label; NaN unless it has one, and that is a number that float32 holds."""
    numbers, is_one = np.full(labels.rows, np.nan), np.diff(labels.pointers) == 1
    values = _parsed(labels.names)  # type: ignore[arg-type]  # the scanner's names are bytes
    numbers[is_one] = np.where(np.abs(values) <= _LARGEST, values, np.nan)[labels.codes[labels.pointers[:-1][is_one]]]
    return numbers


def _parsed(names: tuple[bytes, ...]) -> Array:
    if not b"".join(names).translate(None, _NUMERALS):  # the usual case, and a quick one
        with suppress(ValueError):
            return np.array(names, "S").astype(np.float64)
    numbers = map(as_number, names)
    return np.array([np.nan if own is None or abs(own) > _LARGEST else own for own in numbers], np.float64)
