"""Rewriting rows so that one matrix product gives a tile of kernel arguments.

Columns that many centres use go into a dense head for BLAS; the rest form a sparse tail, for
`sparse_products`. Two more head columns carry the constants: [x, a, 1] · [z, 1, b] = ⟨x, z⟩ + a + b.
The kernel gives a and b, and the factor by which rows are scaled. For a radial one they are centred too.

A column's slot is its index in that order: the dense columns, then the common ones, then the rare ones.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from kernmill.core.arrays import Array, positions_in
from kernmill.core.threads import parallel_map, spans
from kernmill.data.matrix import Matrix, is_sparse, row_norms, used_columns
from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu import tile_loops
from kernmill.kernels.cpu.tile_loops import NO_SLOT
from kernmill.kernels.cpu.tiles import ONES_COLUMN, TERM_COLUMN, Embedded

# For each kernel value, a column used by a share p of the rows costs one SIMD lane in the head, about 2p lanes as a
# common sparse column, and about p² scattered additions as a rare one.
_RARE_BELOW = 0.08
_COMMON_FROM, _COMMON_BELOW = 0.03, 0.4
_EXTRA_COMMON_COLUMNS = 512  # of those that could be rare: each takes a dense column in the queries
_WORTH_PANELS = 12  # lanes saved
_ALL_DENSE_UP_TO = 48
_LOOKUP_TABLE_UP_TO = 1 << 21
_LOOKUP_PER_VALUE = 8  # entries of a larger table, for each of the centres' values
_EMBED_ROWS = 2048  # or more, if they are narrow
_EMBED_VALUES = 1 << 17
_MOST_SPARSE_ROUNDINGS = 14_000  # they then move a kernel value by about 1e-4


def _column_use(centres: Matrix, with_sums: bool) -> tuple[Array, Array, Array]:
    """The columns that any centre uses, in order, the number of non-zeros in each, and their sums or else zeros."""
    if is_sparse(centres):
        columns, renumbered = used_columns(centres)
        sums = np.bincount(renumbered, centres.data, len(columns)) if with_sums else np.zeros(len(columns))
        return columns, np.bincount(renumbered, minlength=len(columns)), sums
    counts = np.count_nonzero(centres, axis=0)
    columns = np.flatnonzero(counts)
    sums = centres.sum(axis=0, dtype=np.float64)[columns] if with_sums else np.zeros(len(columns))
    return columns, counts[columns], sums


def _dense_and_common(shares: Array) -> tuple[Array, Array]:
    """Masks of the head's columns and of the tail's common ones, from the share of rows that uses each."""
    none = np.zeros(len(shares), bool)
    if len(shares) <= _ALL_DENSE_UP_TO:
        return ~none, none
    frequent = shares >= _RARE_BELOW
    common = frequent & (shares < _COMMON_BELOW)
    lanes_saved = (1 - 2 * shares[common]).sum()
    if lanes_saved < _WORTH_PANELS:
        return frequent, none
    borderline = np.flatnonzero(~frequent & (shares >= _COMMON_FROM))
    most_used_first = borderline[np.argsort(-shares[borderline], kind="stable")]
    common[most_used_first[:_EXTRA_COMMON_COLUMNS]] = True
    return frequent & ~common, common


class Layout:
    """How rows are embedded beside one set of centres."""

    def __init__(self, kernel: Kernel, centres: Matrix) -> None:
        self.kernel, self._scale, row_count = kernel, kernel.row_scale, max(centres.shape[0], 1)
        self._columns, counts, sums = _column_use(centres, with_sums=kernel.needs_centring)
        dense, common = _dense_and_common(counts / row_count)
        self._dense_width, self._common_width = int(dense.sum()), int(common.sum())
        self._tail_width = len(counts) - self._dense_width
        # Rounded, so that the order of the additions does not show in the results.
        self._mean = (sums[dense] / row_count).astype(np.float32).astype(np.float64)

        # By position among the centres' columns. The position of any other column is −1, which finds NO_SLOT.
        self._slots = np.full(len(counts) + 1, NO_SLOT, np.int32)
        in_slot_order = np.concatenate([np.flatnonzero(kind) for kind in (dense, common, ~(dense | common))])
        self._slots[in_slot_order] = np.arange(len(counts))

        # Sparse rows may be too wide for a table. Their columns are then found by binary search.
        self._slot_of_column: Array | None = None
        last_column = self._columns.max(initial=-1)
        if last_column < max(_LOOKUP_TABLE_UP_TO, _LOOKUP_PER_VALUE * counts.sum()) or not is_sparse(centres):
            self._slot_of_column = np.full(last_column + 1, NO_SLOT, np.int32)
            self._slot_of_column[self._columns] = self._slots[:-1]

    def embed(self, X: Matrix, dtype: DTypeLike, start: int = 0, stop: int | None = None) -> Embedded:
        stop = X.shape[0] if stop is None else min(stop, X.shape[0])
        row_count = stop - start
        head = np.empty((row_count, self._dense_width + 2), dtype)
        squares = np.empty(row_count)
        indptr = np.zeros(row_count + 1, np.int64)
        is_all_head = not is_sparse(X) and X.shape[1] == self._dense_width == self._columns.max(initial=-1) + 1
        no_tail = np.empty(0, np.uint32), np.empty(0, dtype)

        def fill(some: slice) -> tuple[Array, Array]:
            """Returns the indices and the values of the tail, and leaves the rows' lengths in indptr."""
            first, last = start + some.start, start + some.stop
            if is_all_head:
                dense = np.require(X[first:last], np.float64, ["C", "W", "A", "E"])
                tile_loops.centre_rows(dense, self._mean, self._scale, head[some], squares[some])
                return no_tail
            tail_indptr, indices, values = self._split(self._flat_rows(X, first, last), head[some], squares[some])
            indptr[1:][some] = tail_indptr[1:] - tail_indptr[:-1]
            return indices, values

        step = max(_EMBED_ROWS, _EMBED_VALUES // (self._dense_width + 2 if is_sparse(X) else X.shape[1] + 2))
        indices, values = zip(no_tail, *parallel_map(fill, spans(row_count, step)), strict=True)
        if self._tail_width:
            np.cumsum(indptr, out=indptr)

        if self.kernel.unit_rows and self.kernel.needs_centring:
            is_all_zero = row_norms(X[start:stop], "l2") == 0
            squares += self._scale**2 * is_all_zero  # such a row counts as of length 1
        elif self.kernel.unit_rows:
            squares[:] = self._scale**2
        with np.errstate(over="ignore"):
            head[:, TERM_COLUMN] = self.kernel.row_terms(squares)
        head[:, ONES_COLUMN] = 1
        tail = indptr, np.concatenate(indices), np.concatenate(values)
        return Embedded(head, *tail, self._tail_width, self._common_width, squares)

    def embed_centres(self, X: Matrix, gain: float, slack: float = 1.0) -> Embedded:
        """In float32, unless its rounding would show in a sum whose weights multiply errors by `gain`.

        `slack` is how many times the usual error can be put up with.
        """
        single = self.embed(X, np.float32)
        fits = self.kernel.fits_float32(float(single.squares.max(initial=0)), gain, slack)
        # Each of a sparse row's terms is rounded into an argument of about its squared length, often the same way.
        roundings = (single.squares * np.diff(single.indptr)).max(initial=0)
        fits &= not self.kernel.is_radial or roundings <= _MOST_SPARSE_ROUNDINGS * slack
        return single if fits else self.embed(X, np.float64)

    def _split(self, rows: tuple[Array, ...], head: Array, squares: Array) -> tuple[Array, Array, Array]:
        """Fill the head and the squares of `_flat_rows`, and return their tail as CSR's indptr, indices and values."""
        room = len(rows[0]) if self._tail_width else 0
        indptr = np.zeros(len(head) + 1, np.int64)
        indices, values = np.empty(room, np.uint32), np.empty(room, head.dtype)
        tile_loops.split_rows(
            *rows, self._common_width, self._mean, self._scale, head, indptr, indices, values, squares
        )
        return indptr, indices[: indptr[-1]].copy(), values[: indptr[-1]].copy()

    def _flat_rows(self, X: Matrix, start: int, stop: int) -> tuple[Array, ...]:
        """Values, indices, indptr and each index's slot, always of the same types, since each type compiles anew."""
        table = self._slot_of_column
        if not is_sparse(X):
            width = X.shape[1]
            if table is None:
                table = self._slots[positions_in(self._columns, np.arange(width))]
            values = X[start:stop].astype(np.float64, order="C").ravel()
            return values, np.empty(0, np.int32), np.arange(stop - start + 1) * width, table
        entries = slice(X.indptr[start], X.indptr[stop])
        indices = X.indices[entries]
        if table is None:
            indices, table = positions_in(self._columns, indices), self._slots
        indptr = X.indptr[start : stop + 1].astype(np.int64) - entries.start
        return X.data[entries].astype(np.float64), indices.astype(np.int32), indptr, table
