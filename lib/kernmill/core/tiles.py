"""Rows rewritten so that one matrix product gives a tile of kernel arguments.

Columns that many centres use go into a dense head for BLAS; the rest form a sparse tail that is multiplied
through an inverted index. Two more head columns carry the constants: [x, a, 1] · [z, 1, b] = ⟨x, z⟩ + a + b.
For RBF the rows are centred and scaled by √(2γ·log₂e), and a = −½‖x‖², so that the product is log₂ k(x, z).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernmill.core import fused, tile_loops
from kernmill.core.errors import InputError
from kernmill.core.kernels import Kernel
from kernmill.core.matrix import Array, Matrix, is_sparse, positions_in, ragged_take, used_columns
from kernmill.core.threads import stop_if_abandoned

LOG2_E = math.log2(math.e)
QUERIES_PER_TILE = 512
# A column used by a share p of the rows costs about p² scattered additions per kernel value, or one SIMD lane.
_DENSE_FROM = 0.08
_ALL_DENSE_UP_TO = 48
_LOOKUP_TABLE_UP_TO = 1 << 21
_EMBED_ROWS = 2048
_FUSED_BYTES = 400 << 10
_NO_INDICES = np.empty(0, np.int32)


@dataclass(frozen=True)
class Queries:
    """One tile's width of queries: their rows of the head, and the tail's inverted index."""

    rows: Array
    index: tuple[Array, Array, Array] | None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def head(self) -> Array:
        """For BLAS: transposed, with the two constant columns swapped."""
        head = self.rows.T.copy()
        head[-1], head[-2] = self.rows[:, -2], 1
        return head

    @cached_property
    def panels(self) -> Array:
        """For `fused`: the same, cut into panels that each lie together."""
        whole, width = len(self) // fused.PANEL, self.rows.shape[1]
        count = -(-len(self) // fused.PANEL)
        panels = aligned(count * width * fused.PANEL, np.float32).reshape(count, width, fused.PANEL)
        panels[:whole] = self.rows[: whole * fused.PANEL].reshape(whole, fused.PANEL, width).transpose(0, 2, 1)
        if count > whole:
            panels[whole] = 0
            panels[whole, :, : len(self) % fused.PANEL] = self.rows[whole * fused.PANEL :].T
        panels[:, -1], panels[:, -2] = panels[:, -2], 1
        return panels


@dataclass(frozen=True)
class Embedded:
    head: Array
    indptr: Array
    indices: Array
    values: Array
    tail_width: int
    squares: Array

    def __len__(self) -> int:
        return len(self.head)

    @property
    def cost(self) -> float:
        """Work per kernel value, in dense columns."""
        return self.head.shape[1] + 2 * len(self.values) / max(len(self), 1)

    def take(self, rows: Array) -> Embedded:
        indptr, entries = ragged_take(self.indptr, rows) if self.tail_width else (self.indptr, slice(0))
        return Embedded(
            self.head[rows], indptr, self.indices[entries], self.values[entries], self.tail_width, self.squares[rows]
        )

    def queries(self, start: int = 0, stop: int | None = None) -> Queries:
        stop = len(self) if stop is None else min(stop, len(self))
        head = self.head[start:stop]
        if not self.tail_width:
            return Queries(head, None)
        indptr = self.indptr[start : stop + 1]
        stored = indptr[-1] - indptr[0]
        index = np.zeros(self.tail_width + 2, np.uint32), np.empty(stored, np.uint16), np.empty(stored, head.dtype)
        tile_loops.invert(indptr, self.indices, self.values, *index)
        return Queries(head, index)

    def products(self, queries: Queries, start: int, stop: int, buffer: Array) -> Array:
        """The kernel's arguments for centres start:stop, written into the flat buffer."""
        head = self.head[start:stop]
        tile = buffer[: len(head) * len(queries)].reshape(len(head), len(queries))
        np.matmul(head, queries.head, out=tile)
        if queries.index is not None:
            indptr = self.indptr[start : start + len(head) + 1]
            tile_loops.add_sparse_products(tile, indptr, self.indices, self.values, *queries.index)
        return tile

    def rbf_sums(self, queries: Queries, weights: Array) -> Array:
        """Σ weight · 2^argument for each query, for a float32 head. The weights are `fused.padded_weights`."""
        panels = queries.panels
        totals = np.zeros(len(panels) * fused.PANEL)
        # The centres of one step, and with a tail their tile too, should stay in L2 while the panels go by.
        step = fused.CENTRES * max(
            4,
            min(_FUSED_BYTES // (4 * (self.head.shape[1] + len(totals) * bool(self.tail_width))), 4096)
            // fused.CENTRES,
        )
        tail = aligned(min(step, len(weights)) * len(totals) * bool(self.tail_width), np.float32).reshape(
            -1, len(totals)
        )
        tail[:] = 0
        for first in range(0, len(self), step):
            stop_if_abandoned()
            head = self.head[first : first + step]
            if queries.index is not None:
                indptr = self.indptr[first : first + len(head) + 1]
                tile_loops.add_sparse_products(tail[: len(head)], indptr, self.indices, self.values, *queries.index)
            fused.add_sums(head, panels, weights[first:], tail, totals)
        return totals[: len(queries)]

    def tile_height(self) -> int:
        """Narrow rows: the tile should stay in L2. Wide rows: BLAS should repack the queries seldom."""
        return 256 if self.head.shape[1] < 64 else 512 if self.head.shape[1] < 200 else 1024


class Layout:
    """How rows are embedded beside one set of centres."""

    def __init__(self, kernel: Kernel, centres: Matrix) -> None:
        self.kernel = kernel
        rows = max(centres.shape[0], 1)
        if is_sparse(centres):
            self._columns, places = used_columns(centres)
            counts = np.bincount(places, minlength=len(self._columns))
        else:
            counts = np.count_nonzero(centres, axis=0)
            self._columns = np.flatnonzero(counts)
            counts = counts[self._columns]
        dense = (counts >= _DENSE_FROM * rows) | (len(counts) <= _ALL_DENSE_UP_TO)
        dense_width = int(dense.sum())
        self._tail_width = len(counts) - dense_width
        self._slots = np.where(dense, np.cumsum(dense) - 1, dense_width + np.cumsum(~dense) - 1).astype(np.int32)
        self._mean = np.zeros(dense_width)
        if kernel.is_rbf and not kernel.unit_rows:
            if is_sparse(centres):
                sums = np.bincount(places, centres.data, len(counts))
            else:
                sums = centres.sum(axis=0, dtype=np.float64)[self._columns]
            # Rounded, so that the order of the additions does not show in the results.
            self._mean = (sums[dense] / rows).astype(np.float32).astype(np.float64)
        self._scale = math.sqrt(2 * kernel.gamma * LOG2_E if kernel.is_rbf else kernel.polynomial[0])
        self._table = None
        if not len(counts) or self._columns[-1] < _LOOKUP_TABLE_UP_TO or not is_sparse(centres):
            self._table = np.full(self._columns.max(initial=-1) + 1, -1, np.int32)
            self._table[self._columns] = self._slots

    def embed(self, X: Matrix, dtype: Any, start: int = 0, stop: int | None = None) -> Embedded:
        stop = X.shape[0] if stop is None else min(stop, X.shape[0])
        head = np.empty((stop - start, len(self._mean) + 2), dtype)
        squares = np.empty(len(head))
        indptr = np.zeros(len(head) + 1, np.int64)
        indices, values = [np.empty(0, np.uint32)], [np.empty(0, dtype)]
        for first in range(0, len(head), _EMBED_ROWS):
            last = min(first + _EMBED_ROWS, len(head))
            source = self._flat_rows(X, start + first, start + last)
            room = len(source[0]) if self._tail_width else 0
            tail = np.zeros(last - first + 1, np.int64), np.empty(room, np.uint32), np.empty(room, dtype)
            tile_loops.split_rows(*source, self._mean, self._scale, head[first:last], *tail, squares[first:last])
            indptr[first + 1 : last + 1] = indptr[first] + tail[0][1:]
            indices.append(tail[1][: tail[0][-1]].copy())
            values.append(tail[2][: tail[0][-1]].copy())
        if self.kernel.unit_rows:
            squares[:] = self._scale**2
        with np.errstate(over="ignore"):
            head[:, -2] = -squares / 2 if self.kernel.is_rbf else self.kernel.polynomial[1] / 2
        head[:, -1] = 1
        return Embedded(head, indptr, np.concatenate(indices), np.concatenate(values), self._tail_width, squares)

    def _flat_rows(self, X: Matrix, start: int, stop: int) -> tuple[Array, Array, Array, Array]:
        """Values, indices, indptr and the slot of each index, always of the same types: each type compiles anew."""
        table = self._table
        if not is_sparse(X):
            if table is None:
                table = np.append(self._slots, np.int32(-1))[positions_in(self._columns, np.arange(X.shape[1]))]
            values = X[start:stop].astype(np.float64, order="C").ravel()
            return values, _NO_INDICES, np.arange(stop - start + 1) * X.shape[1], table
        entries = slice(X.indptr[start], X.indptr[stop])
        indices = X.indices[entries]
        if table is None:
            indices, table = positions_in(self._columns, indices), np.append(self._slots, np.int32(-1))
        indptr = X.indptr[start : stop + 1].astype(np.int64) - entries.start
        return X.data[entries].astype(np.float64), indices.astype(np.int32), indptr, table

    def embed_centres(self, X: Matrix, gain: float) -> Embedded:
        """In float32, unless its rounding would show in a sum whose weights multiply errors by `gain`."""
        single = self.embed(X, np.float32)
        radius = float(single.squares.max(initial=0))
        if self.kernel.is_rbf:
            exponent = 0 if self.kernel.unit_rows else radius / (2 * LOG2_E)  # γ‖x − μ‖²
            fits = exponent <= 25 and gain * (1 + exponent) <= 2e4
        else:
            _, coef0, degree = self.kernel.polynomial
            digits = degree * math.log10(max(radius + abs(coef0), 1e-300))
            if not digits < 150:
                raise InputError(
                    "the polynomial kernel overflows on this data. Use --scale standard, or a lower gamma."
                )
            fits = abs(digits) < 15 and gain * degree * 10**digits <= 2e4
        return single if fits else self.embed(X, np.float64)


def finish(kernel: Kernel, tile: Array) -> Array:
    """Turn a tile of arguments into kernel values, in place."""
    if kernel.is_rbf:
        tile_loops.exponentiate(tile)
    elif kernel.polynomial[2] > 1:
        tile_loops.raise_to(tile, kernel.polynomial[2], np.empty(tile.shape[1], tile.dtype))
    return tile


def aligned(size: int, dtype: Any) -> Array:
    """A flat buffer that starts on a cache line, so that no SIMD load straddles two."""
    raw = np.empty(size * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + len(raw) - 64].view(dtype)


def gram(kernel: Kernel, rows: Embedded) -> Array:
    """All the kernel values among at most 65,536 rows."""
    return finish(kernel, rows.products(rows.queries(), 0, len(rows), aligned(len(rows) ** 2, rows.head.dtype)))
