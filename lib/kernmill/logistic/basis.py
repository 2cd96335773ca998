"""The features that the regression is linear in.

With a kernel they are Nyström's: φ(x) = L⁻¹·k(centres, x), where L·Lᵀ is the centres' Gram matrix. The penalty ‖β‖² on
their weights is then the kernel's own norm, and β·φ(x) = α·k(centres, x) with α = L⁻ᵀβ. So a pass over the rows needs
only the raw values k, and the driver converts.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from kernmill.core.arrays import Array
from kernmill.core.threads import stop_if_abandoned
from kernmill.data.matrix import Matrix, csr, select_columns
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import KernelValues

# A centre that the others explain up to this share is left out: it would add huge weights and no information.
_DEPENDENT_BELOW = 1e-8
_VALUES_PER_TILE = 1 << 17


class RawFeatures(ABC):
    """What the tasks need of a basis."""

    @abstractmethod
    def tiles(self, X: Matrix) -> Iterator[tuple[slice, Matrix]]:
        """Some rows at a time, and their rows × features values."""


class Basis(ABC):
    raw: RawFeatures
    size: int

    @abstractmethod
    def features(self, X: Matrix) -> Matrix:
        """φ of every row, for a sample."""

    def to_raw(self, weights: Array) -> Array:
        """The weights of the raw values that give the same logits."""
        return weights

    def from_raw(self, gradient: Array) -> Array:
        """The gradient in the weights of φ, from that in the weights of the raw values."""
        return gradient

    @abstractmethod
    def kernel_sum(self, weights: Array) -> tuple[Matrix, Array]:
        """The centres and the centres × outputs coefficients whose kernel sum equals φ·weights."""


class _KernelFeatures(RawFeatures):
    def __init__(self, kernel: Kernel, centres: Matrix) -> None:
        self.kernel, self.centres = kernel, centres

    @cached_property
    def _values(self) -> KernelValues:
        return KernelValues(self.kernel, self.centres)

    def tiles(self, X: Matrix) -> Iterator[tuple[slice, Matrix]]:
        step = max(128, _VALUES_PER_TILE // self.centres.shape[0])
        for rows, values in self._values.tiles(X, step):
            stop_if_abandoned()
            yield rows, values.T


class Nystroem(Basis):
    def __init__(self, kernel: Kernel, centres: Matrix) -> None:
        gram = KernelValues(kernel, centres).of(centres)
        tolerance = _DEPENDENT_BELOW * max(gram.diagonal().max(), 1e-300)
        factor, pivots, rank, _ = lapack.dpstrf(gram, tolerance, lower=True)
        if rank == 0:  # every kernel value is 0, so only the intercept can be fitted
            factor, pivots, rank = np.ones((1, 1)), np.ones(1, np.int64), 1
        self.size, self.centres = int(rank), centres[pivots[:rank] - 1]
        self.raw = _KernelFeatures(kernel, self.centres)
        self._whitening = lapack.dtrtri(np.tril(factor[:rank, :rank]), lower=True)[0].T  # L⁻ᵀ

    def features(self, X: Matrix) -> Matrix:
        result = np.empty((X.shape[0], self.size), np.float32)
        for rows, values in self.raw.tiles(X):
            result[rows] = values @ self._whitening
        return result

    def to_raw(self, weights: Array) -> Array:
        return self._whitening @ weights

    def from_raw(self, gradient: Array) -> Array:
        return self._whitening.T @ gradient

    def kernel_sum(self, weights: Array) -> tuple[Matrix, Array]:
        return self.centres, self.to_raw(weights)


class Columns(Basis, RawFeatures):
    """For the linear kernel: the columns in use, which stay sparse."""

    def __init__(self, columns: Array) -> None:
        self._columns = columns if len(columns) else np.zeros(1, np.int64)
        self.raw, self.size = self, len(self._columns)

    def features(self, X: Matrix) -> Matrix:
        return select_columns(X, self._columns).astype(np.float64)

    def tiles(self, X: Matrix) -> Iterator[tuple[slice, Matrix]]:
        for start in range(0, X.shape[0], 4096):
            rows = slice(start, start + 4096)
            yield rows, self.features(X[rows])

    def kernel_sum(self, weights: Array) -> tuple[Matrix, Array]:
        """Each output's weight vector is a centre of its own."""
        outputs = weights.shape[1]
        indptr = np.arange(outputs + 1) * self.size
        vectors = csr(weights.T.flatten(), np.tile(self._columns, outputs), indptr, int(self._columns[-1]) + 1)
        vectors.eliminate_zeros()
        return vectors, np.eye(outputs)
