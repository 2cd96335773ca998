"""The kernel sum f(z) = Σ_j w_j · k(z, x_j), which serves every learner's training and prediction."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from scipy import sparse

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.threads import parallel_each, parallel_map, stop_if_abandoned
from kernmill.data.matrix import Csr, Matrix, is_sparse, select_columns, to_csr, to_dense, used_columns, widened
from kernmill.kernels.base import CustomKernel, Kernel
from kernmill.kernels.cpu import boxes, tile_loops
from kernmill.kernels.cpu.fused import CENTRES, padded_weights
from kernmill.kernels.cpu.layout import Layout
from kernmill.kernels.cpu.learned_loops import LearnedTiles
from kernmill.kernels.cpu.tiles import QUERIES_PER_TILE, Embedded, Queries, aligned, aligned_zeros
from kernmill.kernels.learned import LearnedKernel

_COLLAPSE_UP_TO = 1 << 24  # entries of the linear kernel's columns × outputs matrix
_LOWEST = -1e30  # stands for log 0; the compiled loops assume finite numbers
_CUSTOM_TILE_HEIGHT = 2048
_WIDTH_STEP = 64  # tiles are a multiple of this wide
_TOTALS_PER_TILE = 1 << 22  # outputs × queries
_SQUARE_HEADROOM = 1e9  # how far a query's squared length must stay below the largest float
Tiles = Iterator[tuple[int, Array]]  # each with its first centre


@dataclass(frozen=True)
class Sums:
    """Kernel sums as values · 2^shift, with one shift a query, so that tiny sums keep their order."""

    values: Array
    shift: Array

    @staticmethod
    def empty(queries: int, outputs: int) -> Sums:
        """Zeros under which no tiny sum is lost when it is merged in."""
        return Sums(np.zeros((queries, outputs)), np.full(queries, _LOWEST))

    def take(self, queries: Array | slice) -> Sums:
        return Sums(self.values[queries], self.shift[queries])

    def merge(self, other: Sums) -> Sums:
        shift = np.maximum(self.shift, other.shift)
        return Sums(self._values_at(shift) + other._values_at(shift), shift)

    def _values_at(self, shift: Array) -> Array:
        return self.values * np.exp2(self.shift - shift)[:, None]

    def plain(self) -> Array:
        return self.values * np.exp2(self.shift)[:, None]


def _unshifted(values: Array) -> Sums:
    return Sums(values, np.zeros(len(values)))


class _Scorer(Protocol):
    """One way to compute the sums. It is called from several threads, on at most `width` rows of Z at a time."""

    width: int

    def score(self, Z: Matrix, rows: slice, leave_out: Array | None) -> Sums: ...


class KernelExpansion:
    """Centres with a weight matrix (centres × outputs, dense or CSR).

    `ranked` is for sums that are compared however small they are; `exact` asks for float64 throughout.
    Beyond the result, scoring holds one tile a thread.
    """

    def __init__(
        self,
        kernel: Kernel | LearnedKernel | CustomKernel,
        centres: Matrix,
        weights: Matrix,
        *,
        ranked: bool = False,
        exact: bool = False,
    ) -> None:
        self.kernel, self.centres, self.weights = kernel, centres, weights
        self.ranked, self.exact = ranked, exact
        if weights.shape[1] == 1 and not ranked:
            self.weights = to_dense(weights)
        self._lock = threading.Lock()
        self._scorer: _Scorer | None = None

    def __reduce__(self) -> tuple[Callable[..., KernelExpansion], tuple[object, ...]]:
        return partial(KernelExpansion, ranked=self.ranked, exact=self.exact), (self.kernel, self.centres, self.weights)

    def __call__(self, Z: Matrix) -> Array:
        sums = self.sums(Z)
        return sums.plain() if self.ranked else sums.values

    def sums(self, Z: Matrix, leave_out: Array | None = None) -> Sums:
        """For ranked sums, `leave_out` gives each query a centre to ignore, or −1."""
        query_count = Z.shape[0]
        result = _unshifted(np.zeros((query_count, self.weights.shape[1])))
        if not self.centres.shape[0]:
            return result
        scorer = self._shared_scorer()
        if leave_out is not None and isinstance(scorer, _Collapsed):  # it no longer knows single centres
            scorer = self._tiled_scorer()

        def score(start: int) -> None:
            rows = slice(start, min(start + scorer.width, query_count))
            part = scorer.score(Z, rows, None if leave_out is None else leave_out[rows])
            result.values[rows] = part.values
            result.shift[rows] = part.shift

        parallel_each(score, range(0, query_count, scorer.width))
        if not np.isfinite(result.values).all():
            raise InputError("a kernel sum overflowed. Check for huge feature values, or use --scale standard.")
        return result

    def sums_at_gammas(self, Z: Matrix, leave_out: Array, gammas: Sequence[float]) -> list[Sums]:
        """Ranked sums of a radial kernel, whose own gamma is the largest. It holds all the centres × a tile's width."""
        scorer = self._shared_scorer()
        assert isinstance(scorer, _SparseWeights) and isinstance(self.kernel, Kernel)
        powers = [gamma / self.kernel.gamma for gamma in gammas]
        spans = [slice(start, start + scorer.width) for start in range(0, Z.shape[0], scorer.width)]
        by_span = parallel_map(lambda rows: scorer.score_at_powers(Z, rows, leave_out[rows], powers), spans)
        return [
            Sums(np.concatenate([part.values for part in parts]), np.concatenate([part.shift for part in parts]))
            for parts in zip(*by_span, strict=True)
        ]

    def _shared_scorer(self) -> _Scorer:
        with self._lock:
            if self._scorer is None:
                self._scorer = self._fastest_scorer()
            return self._scorer

    def _fastest_scorer(self) -> _Scorer:
        if isinstance(self.kernel, CustomKernel):
            return _Custom(self.kernel, self.centres, self.weights)
        if isinstance(self.kernel, LearnedKernel):
            return _Learned(self.kernel, self.centres, self.weights)
        if self.kernel.is_linear:
            columns, _ = used_columns(to_csr(self.centres))
            if len(columns) * self.weights.shape[1] <= _COLLAPSE_UP_TO:
                return _Collapsed(self.centres, self.weights, columns)
        return self._tiled_scorer()

    def _tiled_scorer(self) -> _Scorer:
        assert isinstance(self.kernel, Kernel)
        kernel, weights = self.kernel, self.weights
        layout = Layout(kernel, self.centres)
        if self.exact:
            centres = layout.embed(self.centres, np.float64)
        else:  # Rounding errors add up like a random walk, to ‖w‖. Ranked sums need only relative accuracy.
            gain = 1.0 if self.ranked else float(np.sqrt((weights * weights).sum(axis=0).max()))
            centres = layout.embed_centres(self.centres, gain)
        if self.ranked or is_sparse(weights):
            return _SparseWeights(layout, centres, sparse.csr_array(weights), self.ranked)
        if weights.shape[1] == 1 and boxes.are_worthwhile(kernel, centres):
            return _BoxedRbf(layout, centres, weights)
        if kernel.has_fused_loop and weights.shape[1] == 1:
            return _FusedRbf(layout, centres, weights)
        return _DenseWeights(layout, centres, weights)


def _blank(tile: Array, first_centre: int, leave_out: Array | None, value: float) -> None:
    """Overwrite each query's entry for the centre that it leaves out, if this tile has that centre."""
    if leave_out is not None:
        tile_loops.blank(tile, first_centre, leave_out, value)


class _Collapsed:
    """The linear kernel: Σ_j w_j ⟨z, x_j⟩ = ⟨z, Σ_j w_j x_j⟩."""

    width = 8192

    def __init__(self, centres: Matrix, weights: Matrix, columns: Array) -> None:
        self._columns = columns
        self._vectors = to_dense(select_columns(centres, columns).astype(np.float64).T @ weights)

    def score(self, Z: Matrix, rows: slice, leave_out: Array | None) -> Sums:
        return _unshifted(select_columns(Z[rows], self._columns) @ self._vectors)


class _Custom:
    """The user's function, called on tiles of equal width."""

    width = QUERIES_PER_TILE

    def __init__(self, kernel: CustomKernel, centres: Matrix, weights: Matrix) -> None:
        self._kernel, self._centres, self._weights = kernel, centres, weights

    def score(self, Z: Matrix, rows: slice, leave_out: Array | None) -> Sums:
        feature_count = max(Z.shape[1], self._centres.shape[1])
        queries = widened(Z[rows], feature_count)
        totals = np.zeros((self._weights.shape[1], queries.shape[0]))
        for first in range(0, self._centres.shape[0], _CUSTOM_TILE_HEIGHT):
            band = slice(first, first + _CUSTOM_TILE_HEIGHT)
            tile = self._kernel.values(queries, widened(self._centres[band], feature_count)).T
            _blank(tile, first, leave_out, 0.0)
            totals += self._weights[band].T @ tile
        return _unshifted(totals.T)


class _Learned:
    width = 2048

    def __init__(self, kernel: LearnedKernel, centres: Matrix, weights: Matrix) -> None:
        self._tiles, self._weights = LearnedTiles(kernel, to_dense(centres)), to_dense(weights).astype(np.float64)

    def score(self, Z: Matrix, rows: slice, leave_out: Array | None) -> Sums:
        return _unshifted(self._tiles.sums(to_dense(Z[rows]), self._weights))


class _Tiled:
    """What the scorers over embedded centres share. A tile is `_height` centres by up to `width` queries."""

    def __init__(self, layout: Layout, centres: Embedded, outputs: int) -> None:
        self._layout, self._kernel, self._centres = layout, layout.kernel, centres
        self._dtype, self._outputs = centres.head.dtype, outputs
        self._height, width = centres.tile_height(), QUERIES_PER_TILE
        if centres.has_wide_tail:
            self._height, width = 256, 17 * _WIDTH_STEP  # rows a power of two apart would share cache sets
        affordable_steps = max(1, _TOTALS_PER_TILE // outputs // _WIDTH_STEP)
        self.width = min(width, affordable_steps * _WIDTH_STEP)

    def _embed(self, Z: Matrix, rows: slice) -> Embedded:
        embedded = self._layout.embed(Z, self._dtype, rows.start, rows.stop)
        if not embedded.squares.max() < np.finfo(self._dtype).max / _SQUARE_HEADROOM:
            raise InputError("a row's values are too large to score. Check the data for a wrong unit or a sentinel.")
        return embedded

    def _tiles(self, queries: Queries, leave_out: Array | None, exponents: bool) -> Tiles:
        """Each tile's first centre, and its kernel values or a radial kernel's `exponents`. They share one buffer."""
        buffer = aligned((self._height + CENTRES) * len(queries), self._dtype)
        is_fused = self._centres.has_fused_values(self._kernel, queries)
        for first in range(0, len(self._centres), self._height):
            stop_if_abandoned()
            span = first, first + self._height
            if exponents:
                tile = self._kernel.exponents(self._centres.products(queries, *span, buffer))
            elif is_fused:
                tile = self._centres.fused_values(queries, *span, buffer)
            else:
                tile = self._kernel.finish(self._centres.products(queries, *span, buffer))
            _blank(tile, first, leave_out, 2 * _LOWEST if exponents else 0.0)  # an exponent far below the lowest shift
            yield first, tile


class _FusedRbf(_Tiled):
    """The RBF kernel with one output: see `cpu.fused`."""

    def __init__(self, layout: Layout, centres: Embedded, weights: Array) -> None:
        super().__init__(layout, centres, outputs=1)
        self._weights = padded_weights(weights[:, 0], self._dtype)
        if not centres.tail_width:  # no tile, so only the cost of each call sets the width
            self.width = 4 * QUERIES_PER_TILE

    def score(self, Z: Matrix, rows: slice, leave_out: Array | None) -> Sums:
        totals = self._centres.sums(self._kernel, self._embed(Z, rows).queries(), self._weights)
        return _unshifted(totals[:, None])


class _BoxedRbf(_Tiled):
    """The RBF kernel with one output, whose centres mostly lie far apart: see `cpu.boxes`."""

    def __init__(self, layout: Layout, centres: Embedded, weights: Array) -> None:
        super().__init__(layout, centres, outputs=1)
        self._boxes, self.width = boxes.Boxes(centres), boxes.ROWS_A_CALL
        self._weights = self._boxes.by_box(weights[:, 0])

    def score(self, Z: Matrix, rows: slice, leave_out: Array | None) -> Sums:
        return _unshifted(self._boxes.sums_at(self._embed(Z, rows), self._weights)[:, None])


class _DenseWeights(_Tiled):
    """totals = Σ over the tiles of Wᵀ · tile, by BLAS."""

    def __init__(self, layout: Layout, centres: Embedded, weights: Array) -> None:
        super().__init__(layout, centres, outputs=weights.shape[1])
        self._weights = np.ascontiguousarray(weights, self._dtype)

    def score(self, Z: Matrix, rows: slice, leave_out: Array | None) -> Sums:
        queries = self._embed(Z, rows).queries()
        totals = np.zeros((self._outputs, len(queries)))
        for first, tile in self._tiles(queries, leave_out, exponents=False):
            totals += self._weights[first : first + len(tile)].T @ tile
        return _unshifted(totals.T)


class _SparseWeights(_Tiled):
    """Each centre adds its row of a tile to the few outputs that it has a weight for."""

    def __init__(self, layout: Layout, centres: Embedded, weights: Csr, ranked: bool) -> None:
        super().__init__(layout, centres, outputs=weights.shape[1])
        self._indptr, self._indices = weights.indptr.astype(np.int64), weights.indices.astype(np.uint32)
        self._weights = np.ascontiguousarray(weights.data, self._dtype)
        self._ranked = ranked
        self._radius = float(np.sqrt(centres.squares.max()))

    def score(self, Z: Matrix, rows: slice, leave_out: Array | None) -> Sums:
        embedded = self._embed(Z, rows)
        queries = embedded.queries()
        if self._ranked and self._kernel.is_radial and self._may_underflow(embedded):
            return self._shifted_sums(self._tiles(queries, leave_out, exponents=True), len(queries))
        exponents = self._kernel.has_fused_loop and not self._centres.has_fused_values(self._kernel, queries)
        return self._plain_sums(self._tiles(queries, leave_out, exponents), len(queries), exponents)

    def score_at_powers(self, Z: Matrix, rows: slice, leave_out: Array, powers: Sequence[float]) -> list[Sums]:
        """For a radial kernel, the ranked sums of k^power. The distances are computed once, and held."""
        embedded = self._embed(Z, rows)
        held = [(first, tile.copy()) for first, tile in self._tiles(embedded.queries(), None, exponents=True)]

        def tiles(power: float) -> Tiles:
            for first, tile in held:
                stop_if_abandoned()
                scaled = tile * float(power)
                _blank(scaled, first, leave_out, 2 * _LOWEST)
                yield first, scaled

        def sums(power: float) -> Sums:
            if self._may_underflow(embedded, power):
                return self._shifted_sums(tiles(power), len(embedded))
            return self._plain_sums(tiles(power), len(embedded), exponents=True)

        return list(map(sums, powers))

    def _may_underflow(self, queries: Embedded, power: float = 1) -> bool:
        """The argument is −½‖x − z‖² for scaled rows, and ‖x − z‖ ≤ ‖x‖ + ‖z‖."""
        largest_distance = self._radius + np.sqrt(queries.squares.max())
        lowest = self._kernel.exponents(np.array([[-(largest_distance**2) / 2]]))
        return bool(power * lowest[0, 0] < tile_loops.SINGLE.floor)

    def _add_tile(self, tile: Array, first: int, shift: Array, row: Array, totals: Array) -> None:
        tile_loops.add_to_outputs(tile, shift, row, self._indptr[first:], self._indices, self._weights, totals)

    def _plain_sums(self, tiles: Tiles, width: int, exponents: bool) -> Sums:
        """Recent sums are in the tiles' precision, and move into float64 before their rounding adds up."""
        shift = np.zeros(width if exponents else 0, self._dtype)  # with none, a tile holds finished values
        row = aligned(width, self._dtype)
        totals = np.zeros((self._outputs, width))
        recent = aligned_zeros(totals.shape, self._dtype)
        centres_per_move = 1024 * (1 + self._outputs // 256)  # a multiple of every tile height
        for first, tile in tiles:
            if first and first % centres_per_move == 0:
                totals += recent
                recent[:] = 0
            self._add_tile(tile, first, shift, row, recent)
        totals += recent
        return _unshifted(totals.T)

    def _shifted_sums(self, tiles: Tiles, width: int) -> Sums:
        """Σ_j w_j · 2^(t_j − shift) in float64, where the shift is each query's largest exponent t."""
        shift = np.full(width, _LOWEST)
        row, peak = aligned(width, np.float64), np.empty(width, self._dtype)
        totals = aligned_zeros((self._outputs, width), np.float64)
        for first, tile in tiles:
            tile_loops.raise_shift(tile, shift, peak, totals)
            self._add_tile(tile, first, shift, row, totals)
        return Sums(totals.T, shift)
