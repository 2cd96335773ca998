"""LAPACK's routines on a lower triangle, in place. scipy's wrappers hold Python's lock, so threads would take turns."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address

from kernmill.core.arrays import Array


@cache
def _routine(name: str, arguments: int) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def _call(name: str, flags: list[bytes], matrix: Array) -> bool:
    assert matrix.flags.f_contiguous and matrix.dtype == np.float64
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    _routine(name, len(flags) + 4)(*flags, size, matrix.ctypes.data, size, ctypes.byref(status))
    return status.value == 0


def cholesky(matrix: Array) -> bool:
    """A becomes L with A = L·Lᵀ, with zeros above it. Returns whether A was positive definite."""
    is_definite = _call("dpotrf", [b"L"], matrix)
    np.copyto(matrix.T, 0, where=np.tri(len(matrix), k=-1, dtype=bool))
    return is_definite


def invert_triangle(matrix: Array) -> None:
    _call("dtrtri", [b"L", b"N"], matrix)


def square_triangle(matrix: Array) -> None:
    """L becomes the lower half of Lᵀ·L."""
    _call("dlauum", [b"L"], matrix)
