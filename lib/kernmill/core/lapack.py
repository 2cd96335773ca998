"""LAPACK's routines on a lower triangle, in place.

A large matrix is cut into tiles of a fixed size, which are tasks of our pool. BLAS's own threads would fight with ours.
"""

from itertools import combinations

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.fortran import call
from kernmill.core.jit import jit
from kernmill.core.threads import parallel_each, parallel_map, spans

_TILE = 256
_WHOLE_UP_TO = 15 << 19  # bytes of a matrix, for which one call does


def _tiles(matrix: Array) -> list[slice]:
    return spans(len(matrix), _TILE) if matrix.nbytes > _WHOLE_UP_TO else [slice(0, len(matrix))]


def _add_product(target: Array, factor: float, flags: bytes, left: Array, right: Array) -> None:
    """target += factor · left · right, where a flag T transposes that side."""
    call("gemm", flags, *target.shape, left.shape[flags.startswith(b"N")], factor, left, right, 1.0, target)


def _factorise(matrix: Array) -> bool:
    """The lower triangle becomes L with A = L·Lᵀ. Returns whether A was positive definite."""
    tiles = _tiles(matrix)
    for number, done in enumerate(tiles, 1):
        corner, panel = matrix[done, done], matrix[:, done]
        if not call("potrf", b"L", len(corner), corner):
            return False
        if number == len(tiles):
            break

        def solve(rows: slice, corner: Array = corner, panel: Array = panel) -> None:
            call("trsm", b"RLTN", *panel[rows].shape, 1.0, corner, panel[rows])

        def update(tile: slice, panel: Array = panel) -> None:
            call("syrk", b"LN", *panel[tile].shape, -1.0, panel[tile], 1.0, matrix[tile, tile])
            _add_product(matrix[tile.stop :, tile], -1.0, b"NT", panel[tile.stop :], panel[tile])

        parallel_each(solve, tiles[number:])
        parallel_each(update, tiles[number:])
    return True


@jit
def _clear_upper(transposed: Array) -> None:
    for column in range(len(transposed)):
        transposed[column, :column] = 0


def cholesky(matrix: Array) -> bool:
    """A becomes L with A = L·Lᵀ, with zeros above it. Returns whether A was positive definite."""
    is_definite = _factorise(matrix)
    _clear_upper(matrix.T)
    return is_definite


def invert_triangle(matrix: Array) -> None:
    """From the last tile to the first: with the inverse M of the later part, a panel P becomes −M·P·(its corner)⁻¹."""
    tiles = _tiles(matrix)
    for number, tile in reversed(list(enumerate(tiles, 1))):
        corner, before = matrix[tile, tile], matrix[tile.stop :, tile].copy(order="F")

        def update(rows: slice, tile: slice = tile, corner: Array = corner, before: Array = before) -> None:
            part = matrix[rows, tile]
            call("trmm", b"LLNN", *part.shape, 1.0, matrix[rows, rows], part)
            _add_product(part, 1.0, b"NN", matrix[rows, tile.stop : rows.start], before[: rows.start - tile.stop])
            call("trsm", b"RLNN", *part.shape, -1.0, corner, part)

        if len(before):
            parallel_each(update, tiles[number:][::-1])
        call("trtri", b"LN", len(corner), corner)


def square_triangle(matrix: Array) -> None:
    """L becomes the lower half of Lᵀ·L."""
    tiles = _tiles(matrix)
    for number, tile in enumerate(tiles):
        corner, below = matrix[tile, tile], matrix[tile.stop :, tile]

        def update(columns: slice, tile: slice = tile, corner: Array = corner, below: Array = below) -> None:
            part = matrix[tile, columns]
            call("trmm", b"LLTN", *part.shape, 1.0, corner, part)
            _add_product(part, 1.0, b"TN", below, matrix[tile.stop :, columns])

        parallel_each(update, tiles[:number])
        call("lauum", b"L", len(corner), corner)
        if len(below):
            call("syrk", b"LT", *below.shape[::-1], 1.0, below, 1.0, corner)


def multiply_by_triangle(lower: Array, rows: Array) -> None:
    """Each row x, in C order, becomes L·x."""
    call("trmm", b"LLNN", *rows.shape[::-1], 1.0, lower, rows.T)


def add_gram(matrix: Array, rows: Array) -> None:
    """matrix += rowsᵀ·rows."""
    tiles = spans(len(matrix), _TILE)

    def add(pair: tuple[slice, slice]) -> None:
        first, second = pair
        matrix[first, second] += rows[:, first].T @ rows[:, second]
        matrix[second, first] = matrix[first, second].T

    parallel_each(add, [*combinations(tiles, 2), *zip(tiles, tiles, strict=True)])


class Factor:
    """L with L·Lᵀ = A, in A's own memory. A is in C order, and positive definite but for rounding."""

    def __init__(self, matrix: Array) -> None:
        diagonal, self.lower, jitter = matrix.diagonal().copy(), matrix.T, 0.0
        while not _factorise(self.lower):
            jitter = 10 * jitter or 16 * float(np.finfo(matrix.dtype).eps)
            if jitter > 1:
                raise FloatingPointError("a kernel matrix is not finite")
            _mirror(self.lower)  # LAPACK has left the upper triangle as it was
            np.fill_diagonal(matrix, diagonal * (1 + jitter))

    @classmethod
    def of_lower(cls, lower: Array) -> "Factor":
        """From the result of `cholesky`."""
        factor = cls.__new__(cls)
        factor.lower = lower
        return factor

    def solve(self, right: Array) -> Array:
        """A⁻¹·right."""
        result = np.array(right, self.lower.dtype, order="F")

        def solve(columns: Array) -> None:
            for flags in (b"LNN", b"LTN"):  # for one column, several times faster than potrs
                call("trtrs", flags, *columns.shape, self.lower, columns)

        if result.shape[1] <= _TILE:
            solve(result)
        else:
            parallel_each(solve, [result[:, span] for span in spans(result.shape[1], _TILE)])
        return result

    def squared_lengths(self, rows: Array) -> Array:
        """xᵀ·A⁻¹·x for each row x."""

        def of_rows(span: slice) -> Array:
            solved = np.array(rows[span].T, self.lower.dtype, order="F")
            call("trtrs", b"LNN", *solved.shape, self.lower, solved)
            return np.einsum("ij,ij->j", solved, solved)

        return np.concatenate([np.empty(0), *parallel_map(of_rows, spans(len(rows), 2 * _TILE))])

    def inverse(self) -> Array:
        """L⁻¹."""
        result = self.lower.copy(order="F")
        invert_triangle(result)
        _clear_upper(result.T)
        return result

    def inverse_diagonal(self, indices: Array) -> Array:
        """Those entries of the diagonal of A⁻¹."""
        # The later columns of L⁻¹ depend on the later part of L alone.
        first = int(indices.min(initial=len(self.lower)))
        later = Factor.of_lower(self.lower[first:, first:])
        if 3 * len(indices) <= len(later.lower):
            return later.squared_lengths(indices[:, None] == np.arange(first, len(self.lower)))
        inverse = later.inverse()
        return np.einsum("ij,ij->j", inverse, inverse)[indices - first].astype(np.float64)


def invert(matrix: Array) -> None:
    """A becomes A⁻¹, for a matrix as `Factor` takes it."""
    lower = Factor(matrix).lower
    invert_triangle(lower)
    square_triangle(lower)
    _mirror(matrix)


def signed_gram(rows: Array, positives: int, left: Array, right: Array) -> Array:
    """Σ ± xxᵀ over the rows, of which the first ones count as positive, plus left·rightᵀ and its transpose."""
    result = np.empty((rows.shape[1],) * 2, rows.dtype)
    call("syr2k", b"LT", *left.shape, 1.0, left.T, right.T, 0.0, result.T)
    for sign, part in ((1.0, rows[:positives]), (-1.0, rows[positives:])):
        call("syrk", b"LN", *part.T.shape, sign, part.T, 1.0, result.T)
    _mirror(result)
    return result


@jit
def _mirror(matrix: Array) -> None:
    """The entries below the diagonal become those above it. Tiles keep both sides in the cache."""
    for first in range(0, len(matrix), 16):
        for row in range(first + 1, len(matrix)):
            for column in range(first, min(first + 16, row)):
                matrix[row, column] = matrix[column, row]
