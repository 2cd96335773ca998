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


def integer_of(ilaver: Callable[..., None]) -> type[ctypes.c_int32 | ctypes.c_int64]:
    """A LAPACK's integer, by how many bytes it fills with a number of its version. SciPy may be built with either."""
    numbers = [ctypes.create_string_buffer(b"\xff" * 8, 8) for _ in range(3)]
    ilaver(*numbers)
    return ctypes.c_int32 if numbers[0].raw.endswith(b"\xff" * 4) else ctypes.c_int64


@cache
def _integer() -> type[ctypes.c_int32 | ctypes.c_int64]:
    return integer_of(_routine("ilaver", 3))


def _call(name: str, *arguments: bytes | int | Array) -> int:
    """A routine by its name without the letter of its precision, which the arrays decide. Returns its status."""
    (precision,) = {argument.dtype.char for argument in arguments if isinstance(argument, np.ndarray)}
    integer = _integer()
    status, pointers = integer(), list[object]()
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            assert argument.flags.f_contiguous
            pointers.append(argument.ctypes.data)
        else:
            pointers.append(argument if isinstance(argument, bytes) else ctypes.byref(integer(argument)))
    _routine({"f": "s", "d": "d"}[precision] + name, len(pointers) + 1)(*pointers, ctypes.byref(status))
    return status.value


def _on_triangle(name: str, flags: list[bytes], matrix: Array) -> bool:
    return _call(name, *flags, len(matrix), matrix, len(matrix)) == 0


def cholesky(matrix: Array) -> bool:
    """A becomes L with A = L·Lᵀ, with zeros above it. Returns whether A was positive definite."""
    is_definite = _on_triangle("potrf", [b"L"], matrix)
    np.copyto(matrix.T, 0, where=_below_diagonal(len(matrix)))
    return is_definite


def invert_triangle(matrix: Array) -> None:
    _on_triangle("trtri", [b"L", b"N"], matrix)


def square_triangle(matrix: Array) -> None:
    """L becomes the lower half of Lᵀ·L."""
    _on_triangle("lauum", [b"L"], matrix)


class Factor:
    """L with L·Lᵀ = A, in A's own memory. A is in C order, and positive definite but for rounding."""

    def __init__(self, matrix: Array) -> None:
        diagonal, self._lower = matrix.diagonal().copy(), matrix.T
        jitter = 16 * np.finfo(matrix.dtype).eps
        while not _on_triangle("potrf", [b"L"], self._lower):
            if jitter > 1:
                raise FloatingPointError("a kernel matrix is not finite")
            upper = np.triu(self._lower, 1)  # which LAPACK has left as it was
            self._lower[:] = upper + upper.T + np.diag(diagonal * (1 + jitter))
            jitter *= 10

    @classmethod
    def of_lower(cls, lower: Array) -> "Factor":
        """From the result of `cholesky`."""
        factor = cls.__new__(cls)
        factor._lower = lower
        return factor

    def solve(self, right: Array) -> Array:
        """A⁻¹·right."""
        size, result = len(self._lower), np.array(right, self._lower.dtype, order="F")
        for transposed in (b"N", b"T"):  # for one column, several times faster than potrs
            _call("trtrs", b"L", transposed, b"N", size, result.shape[1], self._lower, size, result, size)
        return result

    def squared_lengths(self, rows: Array) -> Array:
        """xᵀ·A⁻¹·x for each row x."""
        size, solved = len(self._lower), np.array(rows.T, self._lower.dtype, order="F")
        _call("trtrs", b"L", b"N", b"N", size, len(rows), self._lower, size, solved, size)
        return np.einsum("ij,ij->j", solved, solved).astype(np.float64)

    def inverse(self) -> Array:
        """L⁻¹."""
        result = self._lower.copy(order="F")
        invert_triangle(result)
        np.copyto(result.T, 0, where=_below_diagonal(len(result)))
        return result

    def inverse_diagonal(self, indices: Array) -> Array:
        """Those entries of the diagonal of A⁻¹."""
        if 3 * len(indices) < len(self._lower):
            return self.squared_lengths(indices[:, None] == np.arange(len(self._lower)))
        inverse = self.inverse()
        return np.einsum("ij,ij->j", inverse, inverse)[indices].astype(np.float64)


def _below_diagonal(size: int) -> Array:
    return np.tri(size, k=-1, dtype=bool)


def inverse(matrix: Array) -> Array:
    """A⁻¹, for a matrix as `Factor` takes it."""
    triangle = Factor(matrix).inverse()
    return triangle.T @ triangle
