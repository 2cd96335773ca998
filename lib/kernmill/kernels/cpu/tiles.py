"""Tiles of kernel values between rows that a `Layout` has embedded."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kernmill.core.arrays import Array, ragged_take
from kernmill.core.jit import jit
from kernmill.core.threads import parallel_each, spans, stop_if_abandoned
from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu import fused, sparse_products, tile_loops
from kernmill.kernels.cpu.simd import LANES, PANEL

QUERIES_PER_TILE = 512
WORTH_A_TASK = 3e7  # kernel values × columns
# The head's last two columns. A centre holds [x, a(x), 1], and a query is turned into [z, 1, a(z)].
TERM_COLUMN, ONES_COLUMN = -2, -1

_CACHE_LINE = 64
_TRANSPOSED_ROWS = 4096
_FUSED_BYTES = 400 << 10
_FUSED_VALUES_UP_TO = 400 if LANES == 16 else 48  # columns; with more, BLAS and a second loop are faster


def aligned(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """An empty array that starts on a cache line, so that no SIMD load straddles two."""
    size = math.prod(shape) if isinstance(shape, tuple) else shape
    byte_count = size * np.dtype(dtype).itemsize
    raw = np.empty(byte_count + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -_address(raw) % _CACHE_LINE)


@jit
def _address(array: Array) -> int:
    """Python's own `ctypes` takes many times as long."""
    return array.ctypes.data


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    array = aligned(shape, dtype)
    array[:] = 0
    return array


def in_panels(rows: Array, dtype: DTypeLike) -> Array:
    """Panels × columns × PANEL, so that the queries of one vector block lie together. Zeros fill up the last."""
    (full, left_over), width = divmod(len(rows), PANEL), rows.shape[1]
    panels = aligned((math.ceil(len(rows) / PANEL), width, PANEL), dtype)
    panels[:full] = rows[: full * PANEL].reshape(full, PANEL, width).transpose(0, 2, 1)
    if left_over:
        panels[full] = 0
        panels[full, :, :left_over] = rows[full * PANEL :].T
    return panels


class TailIndex(NamedTuple):
    """The queries' sparse columns, arranged by column.

    `panels` is panels × common columns × PANEL. The rare column f is used by `queries[pointers[f]:pointers[f + 1]]`,
    with the values at the same positions in `postings`.
    """

    panels: Array
    pointers: Array
    queries: Array
    postings: Array


@dataclass(frozen=True)
class Queries:
    """One tile's width of queries: their rows of the head, and their tail if there are sparse columns."""

    rows: Array
    tail: TailIndex | None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def head(self) -> Array:
        """For BLAS: transposed, with the two constant columns swapped."""
        head = self.rows.T.copy()
        head[ONES_COLUMN] = self.rows[:, TERM_COLUMN]
        head[TERM_COLUMN] = 1
        return head

    @cached_property
    def panels(self) -> Array:
        """For `fused`: the same, in panels."""
        panels = in_panels(self.rows, self.rows.dtype)
        panels[:, ONES_COLUMN] = panels[:, TERM_COLUMN]
        panels[:, TERM_COLUMN] = 1
        return panels


@dataclass(frozen=True)
class Embedded:
    """Scaled rows: a dense `head`, and a tail in CSR form, whose first `common_width` columns are the common ones.

    `squares` has each row's squared length, with the columns that the layout leaves out.
    """

    head: Array
    indptr: Array
    indices: Array
    values: Array
    tail_width: int
    common_width: int
    squares: Array

    def __len__(self) -> int:
        return len(self.head)

    @property
    def cost(self) -> float:
        """Work per kernel value, in dense columns."""
        return self.head.shape[1] + 2 * len(self.values) / max(len(self), 1)

    @property
    def has_wide_tail(self) -> bool:
        """Its posting lists are then short, so more queries should share each look-up."""
        return self.tail_width > 4096

    def take(self, rows: Array) -> Embedded:
        indptr, indices, values = self.indptr, self.indices, self.values
        if self.tail_width:
            indptr, entries = ragged_take(indptr, rows)
            indices, values = indices[entries], values[entries]
        head, squares = self.head.take(rows, axis=0), self.squares[rows]
        return Embedded(head, indptr, indices, values, self.tail_width, self.common_width, squares)

    def coordinates(self, rows: slice | None = None) -> Array:
        """Columns × rows, dense, without the two constants."""
        start, stop = (rows.start, rows.stop) if rows else (0, len(self))
        columns = np.empty((self.head.shape[1] - 2 + self.tail_width, stop - start), self.head.dtype)

        def fill(some: slice) -> None:
            tail = self.indptr[some.start :], self.indices, self.values
            tile_loops.transpose_rows(self.head[some], *tail, columns, some.start - start)

        parallel_each(fill, spans(stop, _TRANSPOSED_ROWS, start))
        return columns

    def queries(self, start: int = 0, stop: int | None = None) -> Queries:
        stop = len(self) if stop is None else min(stop, len(self))
        return Queries(self.head[start:stop], self._tail_index(start, stop) if self.tail_width else None)

    def _tail_index(self, start: int, stop: int) -> TailIndex:
        indptr = self.indptr[start : stop + 1]
        entry_count, panel_count = indptr[-1] - indptr[0], math.ceil((stop - start) / PANEL)
        index = TailIndex(
            panels=aligned_zeros((panel_count, self.common_width, PANEL), self.head.dtype),
            pointers=np.zeros(self.tail_width + 2, np.uint32),
            queries=np.empty(entry_count, np.uint16),
            postings=np.empty(entry_count, self.head.dtype),
        )
        sparse_products.invert(indptr, self.indices, self.values, *index)
        return index

    def _add_tail(self, queries: Queries, start: int, tile: Array) -> None:
        """Add the products over the sparse columns, for the centres from `start` on."""
        index = queries.tail
        if index is None:
            return
        centres = self.indptr[start : start + len(tile) + 1], self.indices, self.values
        first_rare = np.empty(len(tile), np.int64)
        sparse_products.add_rare_products(
            tile, *centres, self.common_width, index.pointers, index.queries, index.postings, first_rare
        )
        if self.common_width:
            sparse_products.add_common_products(tile, *centres, first_rare, index.panels)

    def products(self, queries: Queries, start: int, stop: int, buffer: Array) -> Array:
        """The kernel's arguments for centres start:stop, written into the flat buffer."""
        head = self.head[start:stop]
        tile = buffer[: len(head) * len(queries)].reshape(len(head), len(queries))
        np.matmul(head, queries.head, out=tile)
        self._add_tail(queries, start, tile)
        return tile

    def has_fused_values(self, kernel: Kernel, queries: Queries) -> bool:
        is_narrow = not self.tail_width and self.head.shape[1] <= _FUSED_VALUES_UP_TO
        return kernel.has_fused_loop and is_narrow and len(queries) >= PANEL and fused.is_available(self.head.dtype)

    def fused_values(self, queries: Queries, start: int, stop: int, buffer: Array) -> Array:
        """`products` and a radial kernel's `finish` in one step. The buffer needs `fused.CENTRES` spare rows."""
        head = self.head[start:stop]
        fused.fill_values(head, queries.panels, buffer, len(queries))
        return buffer[: len(head) * len(queries)].reshape(len(head), len(queries))

    def sums(self, kernel: Kernel, queries: Queries, weights: Array) -> Array:
        """Σ weight · k for each query. For a kernel with a fused loop, the weights are `fused.padded_weights`."""
        is_mostly_padding = self.head.dtype == np.float64 and 8 * len(queries) <= PANEL
        if kernel.has_fused_loop and not is_mostly_padding and fused.is_available(self.head.dtype):
            return self._fused_sums(queries, weights)
        height, totals = self.tile_height(), np.zeros(len(queries))
        buffer = aligned(height * len(queries), self.head.dtype)
        for first in range(0, len(self), height):
            stop_if_abandoned()
            tile = kernel.finish(self.products(queries, first, first + height, buffer))
            tile_loops.add_rows(tile, np.arange(len(tile)), weights[first:], totals)
        return totals

    def _fused_sums(self, queries: Queries, weights: Array) -> Array:
        padded_width = len(queries.panels) * PANEL
        # A step's centres, and with a tail their tile too, should stay in L2 while the panels go by.
        centre_bytes = self.head.itemsize * (self.head.shape[1] + (padded_width if self.tail_width else 0))
        step = fused.CENTRES * max(4, min(_FUSED_BYTES // centre_bytes, 4096) // fused.CENTRES)
        tail = aligned_zeros((min(step, len(weights)) if self.tail_width else 0, padded_width), self.head.dtype)
        totals = np.zeros(padded_width)
        for first in range(0, len(self), step):
            stop_if_abandoned()
            head = self.head[first : first + step]
            self._add_tail(queries, first, tail[: len(head)])
            fused.add_sums(head, queries.panels, weights[first:], tail, totals)
        return totals[: len(queries)]

    def tile_height(self) -> int:
        """Narrow rows: the tile should stay in L2. Wide rows: BLAS should repack the queries seldom."""
        width = self.head.shape[1]
        if width < 64:
            return 256
        return 512 if width < 200 else 1024


def gram(kernel: Kernel, rows: Embedded) -> Array:
    """All the kernel values among at most 65,536 rows."""
    size, band_height = len(rows), min(rows.tile_height() // 2, 256)
    queries = rows.queries()
    if rows.head.nbytes <= _FUSED_BYTES and rows.has_fused_values(kernel, queries):
        return rows.fused_values(queries, 0, size, aligned((size + fused.CENTRES) * size, rows.head.dtype))
    matrix = aligned(size * size, rows.head.dtype)

    def fill(some: slice) -> None:
        for first in range(some.start, some.stop, band_height):  # each band is finished while it is in the cache
            kernel.finish(rows.products(queries, first, first + band_height, matrix[first * size :]))

    bands = math.ceil(WORTH_A_TASK / (band_height * max(size, 1) * (rows.cost + 20)))
    parallel_each(fill, spans(size, bands * band_height))
    return matrix.reshape(size, size)
