"""The limited bases that a fit of all the rows can have: Nyström's features, or the columns themselves."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg.lapack import dpstrf

from kernmill.core import lapack
from kernmill.core.arrays import Array
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, csr, select_columns
from kernmill.kernels import operator
from kernmill.kernels.base import Kernel
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.terms import CentreSum, KernelSum, Term
from kernmill.stages.stage import Rows

# A centre that the others explain up to this share is left out: it would add huge weights and no information.
_DEPENDENT_BELOW = 1e-8
_PIECE_VALUES = 1 << 19  # features of a task of the sample
_FEWEST_SPARSE_ROWS = 8192  # of such a task


class Basis(ABC):
    size: int
    piece_rows: int  # of a sample, for one task
    precision: np.dtype  # of the raw values
    tiles: operator.Tiles  # the raw values, which are all that tasks need

    @abstractmethod
    def features(self, X: Matrix) -> Matrix:
        """φ of every row."""

    def to_raw(self, weights: Array) -> Array:
        """α from β."""
        return weights

    def from_raw(self, gradient: Array) -> Array:
        """The gradient in β, from that in α."""
        return gradient

    @abstractmethod
    def term(self, weights: Array) -> Term:
        """φ·weights."""


class Nystroem(Basis):
    def __init__(self, kernel: Kernel | LearnedKernel, centres: Rows) -> None:
        gram = operator.values(kernel, centres.block.X, centres.block.X)
        self.precision, gram = gram.dtype, gram.astype(np.float64, copy=False)
        if self.precision == np.float32:  # whitening would magnify its rounding; with this, no centre is dependent
            gram[np.diag_indices(len(gram))] *= 1 + 1e-4
            factor, pivots, rank = lapack.Factor(gram).lower, np.arange(1, len(gram) + 1), len(gram)
        else:
            factor, pivots, rank, _ = dpstrf(gram, _DEPENDENT_BELOW * max(gram.diagonal().max(), 1e-300), lower=True)
        if rank == 0:  # every kernel value is 0, so only the effects can be fitted
            factor, pivots, rank = np.ones((1, 1)), np.ones(1, np.int64), 1
        self.size, self._kernel, self._centres = int(rank), kernel, centres.take(pivots[:rank] - 1)
        self.piece_rows = max(_PIECE_VALUES // self.size, 256)
        self.tiles = operator.tiles(kernel, self._centres.block.X)
        self._whitening = lapack.Factor.of_lower(factor[:rank, :rank]).inverse()  # L⁻¹
        self._whitening_of_values = np.asarray(self._whitening, self.precision)

    def features(self, X: Matrix) -> Matrix:
        values = np.ascontiguousarray(operator.values(self._kernel, X, self._centres.block.X))
        lapack.multiply_by_triangle(self._whitening_of_values, values)
        return values.astype(np.float32, copy=False)

    def to_raw(self, weights: Array) -> Array:
        return self._whitening.T @ weights

    def from_raw(self, gradient: Array) -> Array:
        return self._whitening @ gradient

    def term(self, weights: Array) -> Term:
        coefficients, block = self.to_raw(weights), self._centres.block
        if isinstance(self._kernel, LearnedKernel):
            return CentreSum(self._kernel, self._centres.as_shard(coefficients))
        return KernelSum(self._kernel, block.X, coefficients, block.labels, block.origins)


class Columns(Basis):
    """For the linear kernel, φ is the columns in use, which stay sparse."""

    def __init__(self, kernel: Kernel, columns: Array) -> None:
        self._kernel, self._columns = kernel, columns if len(columns) else np.zeros(1, np.int64)
        self.size, self.precision = len(self._columns), np.dtype(np.float64)
        self.piece_rows = max(self.size, _FEWEST_SPARSE_ROWS)  # each piece has a gradient of that size
        self.tiles = lambda X: iter([(slice(None), self.features(X).T)])

    def features(self, X: Matrix) -> Matrix:
        return select_columns(X, self._columns).astype(np.float64)

    def term(self, weights: Array) -> Term:
        """Each output's weight vector is a centre of its own."""
        outputs = weights.shape[1]
        indptr = np.arange(outputs + 1) * self.size
        vectors = csr(weights.T.flatten(), np.tile(self._columns, outputs), indptr, int(self._columns[-1]) + 1)
        vectors.eliminate_zeros()
        return KernelSum(self._kernel, vectors, np.eye(outputs), Labels.absent(outputs), None)
