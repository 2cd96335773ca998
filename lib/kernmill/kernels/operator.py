"""The kernel operator. Every learner gets its kernel's values, sums and Gram matrices here, fixed and learned alike.

Only this package knows the processor, and how the work is shared among threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from kernmill.core.arrays import Array
from kernmill.core.threads import stop_if_abandoned
from kernmill.data.matrix import Matrix, to_dense, widened
from kernmill.kernels.base import CustomKernel, Kernel
from kernmill.kernels.cpu.layout import Layout
from kernmill.kernels.cpu.learned_loops import LearnedTiles, gradients
from kernmill.kernels.cpu.tiles import aligned
from kernmill.kernels.expansion import KernelExpansion, Sums
from kernmill.kernels.gram import Columns, ComputedGram, GivenGram, Gram
from kernmill.kernels.learned import LearnedKernel

__all__ = [
    "AnyKernel",
    "Columns",
    "ComputedGram",
    "GivenGram",
    "Gram",
    "KernelExpansion",
    "KernelValues",
    "Sums",
    "Tiles",
    "gradients",
    "gram",
    "gram_for_gain",
    "tiles",
    "values",
    "values_by_part",
]

AnyKernel = Kernel | LearnedKernel | CustomKernel
Tiles = Callable[[Matrix], Iterator[tuple[slice, Matrix]]]
_QUERIES_PER_TILE, _VALUES_PER_TILE = 512, 1 << 17


def values(kernel: AnyKernel, rows: Matrix, columns: Matrix) -> Array:
    """rows × columns: in float32 for a learned kernel, and otherwise in float64."""
    if isinstance(kernel, LearnedKernel):
        return LearnedTiles(kernel, to_dense(rows)).values(to_dense(columns))
    if isinstance(kernel, CustomKernel):
        return kernel.values(widened(rows, columns.shape[1]), widened(columns, rows.shape[1]))
    return KernelValues(kernel, columns).of(rows)


def tiles(kernel: Kernel | LearnedKernel, centres: Matrix) -> Tiles:
    """For any Z: some of its rows at a time, and their centres × rows values. The next tile may overwrite the last."""
    if isinstance(kernel, LearnedKernel):
        learned = LearnedTiles(kernel, to_dense(centres))
        return lambda Z: learned.tiles(to_dense(Z))
    fixed, step = KernelValues(kernel, centres), max(128, _VALUES_PER_TILE // centres.shape[0])
    return lambda Z: fixed.tiles(Z, step)


def values_by_part(kernel: LearnedKernel, rows: Array) -> tuple[Array, Array]:
    """The joint and the additive part of the rows' Gram matrix, with padding after their rows and columns."""
    return LearnedTiles(kernel, rows).parts(rows)


def gram(kernel: Kernel, X: Matrix, precision: DTypeLike = np.float64) -> ComputedGram:
    """The values among the rows of X, which are computed as a solver asks for them."""
    return ComputedGram(kernel, Layout(kernel, X).embed(X, precision))


def gram_for_gain(kernel: Kernel, X: Matrix, gain: float, slack: float) -> ComputedGram:
    """In float32 if sums whose weights have the length `gain` then keep the usual tolerance times `slack`."""
    return ComputedGram(kernel, Layout(kernel, X).embed_centres(X, gain, slack))


class KernelValues:
    """Of a fixed kernel, in float64, for centres that meet many rows."""

    def __init__(self, kernel: Kernel, centres: Matrix) -> None:
        self._kernel, self._layout = kernel, Layout(kernel, centres)
        self._centres = self._layout.embed(centres, np.float64)
        kernel.fits_float32(float(self._centres.squares.max(initial=0)), 1.0)  # refuses what float64 cannot hold

    def tiles(self, Z: Matrix, step: int) -> Iterator[tuple[slice, Array]]:
        """`step` rows of Z at a time, and their centres × rows values. The next tile overwrites the last."""
        return ((rows, self._kernel.finish(tile)) for rows, tile in self.arguments(Z, step))

    def arguments(self, Z: Matrix, step: int) -> Iterator[tuple[slice, Array]]:
        """As `tiles`, before the kernel's `finish`."""
        count, embedded = len(self._centres), self._layout.embed(Z, np.float64)
        buffer = aligned(count * step, np.float64)
        for start in range(0, Z.shape[0], step):
            stop_if_abandoned()
            tile = self._centres.products(embedded.queries(start, start + step), 0, count, buffer)
            yield slice(start, start + step), tile

    def of(self, Z: Matrix) -> Array:
        """len(Z) × centres."""
        result = np.empty((Z.shape[0], len(self._centres)))
        for rows, tile in self.tiles(Z, _QUERIES_PER_TILE):
            result[rows] = tile.T
        return result
