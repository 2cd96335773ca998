"""The kernel values among the rows of one problem: computed on demand, or given by the user."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kernmill.core.arrays import Array
from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu import boxes
from kernmill.kernels.cpu.kernel_rows import CACHE_BYTES, KernelRows, NearRows
from kernmill.kernels.cpu.tiles import Embedded, gram


class Columns(Protocol):
    @property
    def are_mostly_kept(self) -> bool:
        """Whether they are dear to compute and the cache holds most, so that a smaller problem would save nothing."""

    def times(self, changed: Array, steps: Array) -> Array:
        """K[:, changed] @ steps."""

    def forget(self) -> None:
        """Free what was cached."""


class Gram(Protocol):
    def __len__(self) -> int: ...

    def take(self, rows: Array) -> Gram: ...

    def matrix(self) -> Array:
        """All the values, in C order."""

    def columns(self) -> Columns: ...


@dataclass(frozen=True)
class ComputedGram:
    kernel: Kernel
    rows: Embedded

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def precision(self) -> np.dtype:
        return self.rows.head.dtype

    def refuse_overflow(self) -> None:
        """Of rows so long that float64 cannot hold their values."""
        self.kernel.fits_float32(float(self.rows.squares.max()), 1.0)

    def take(self, rows: Array) -> Gram:
        return ComputedGram(self.kernel, self.rows.take(rows))

    def matrix(self) -> Array:
        return gram(self.kernel, self.rows)

    def columns(self, cache_bytes: int = CACHE_BYTES) -> Columns:
        """With no cache, threads may share them."""
        if boxes.are_worthwhile(self.kernel, self.rows):
            return NearRows(self.rows)
        return KernelRows(self.kernel, self.rows, cache_bytes)


@dataclass(frozen=True)
class GivenGram:
    """Some rows of a symmetric matrix, which is never copied whole."""

    values: Array
    rows: Array
    are_mostly_kept = False

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Array) -> Gram:
        return GivenGram(self.values, self.rows[rows])

    def matrix(self) -> Array:
        return self.values[np.ix_(self.rows, self.rows)]

    def columns(self) -> Columns:
        return self

    def times(self, changed: Array, steps: Array) -> Array:
        totals = np.zeros(len(self.values))
        for row, step in zip(self.rows[changed], steps, strict=True):
            totals += step * self.values[row]
        return totals[self.rows]

    def forget(self) -> None:
        """Nothing is cached."""
