"""Ridge regression on all the rows, and on all but each fold's, solved together by passes over the rows.

Each model minimises Σ weight · (y − x·W − b)² + λ‖W‖² over its rows. With D for their weights, and μ and ȳ for their
means, that is (XᵀDX − ΣD μμᵀ + λ) W = XᵀDY − ΣD μȳᵀ, and b = ȳ − μ·W. Conjugate gradients solve it, with the diagonal
as the preconditioner. One pass gives one step of every model and output. Arrays are features × models × outputs.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.data.columns.scores import MODELS
from kernmill.data.matrix import Matrix, csr, is_sparse, used_columns, with_values

MOST_PASSES = 30


@dataclass(frozen=True)
class _Sums:
    """Some features' rows of an array that has one for each feature."""

    width: int
    used: Array
    values: Array

    def whole(self) -> Array:
        if len(self.used) == self.width:
            return self.values
        values = np.zeros((self.width, *self.values.shape[1:]))
        values[self.used] = self.values
        return values

    def merge(self, other: _Sums) -> _Sums:
        values = self.whole()
        values[other.used] += other.values
        return _Sums(self.width, np.arange(self.width), values)


@dataclass(frozen=True)
class RidgeRows:
    """`X` has only the features that these rows use, so that a block costs by its own size."""

    numbers: Array
    width: int
    used: Array
    X: Matrix
    Y: Array
    weights: Array
    folds: Array

    @staticmethod
    def of(numbers: Array, X: Matrix, Y: Array, weights: Array, folds: Array) -> RidgeRows:
        width = X.shape[1]
        if not is_sparse(X):
            return RidgeRows(numbers, width, np.arange(width), X, Y, weights, folds)
        used, places = used_columns(X)
        return RidgeRows(numbers, width, used, csr(X.data, places, X.indptr, len(used)), Y, weights, folds)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Array) -> RidgeRows:
        X = self.X[rows]
        if is_sparse(X):
            X = csr(X.data, self.used[X.indices], X.indptr, self.width)
        return RidgeRows.of(self.numbers[rows], X, self.Y[rows], self.weights[rows], self.folds[rows])

    @property
    def weights_by_model(self) -> Array:
        """rows × models: D."""
        return self.weights[:, None] * (1 + self.folds[:, None] != np.arange(MODELS))

    def times(self, W: Array) -> Array:
        """XW, as rows × models × outputs."""
        flat = W.reshape(self.width, MODELS * W.shape[2])
        return np.asarray(self.X @ flat[self.used]).reshape(len(self), MODELS, -1)

    def summed(self, by_row: Array, is_squared: bool = False) -> _Sums:
        """Xᵀ · by_row, with X's entries squared if so asked."""
        X = self.X
        if is_squared:
            X = with_values(X, np.square(X.data if is_sparse(X) else X, dtype=np.float64))
        values = np.asarray(X.T @ by_row.reshape(len(self), -1))
        return _Sums(self.width, self.used, values.reshape(len(self.used), *by_row.shape[1:]))


@dataclass(frozen=True)
class _Moments:
    """Sums over each model's rows, by their weights."""

    rows: int
    entries: int  # of X
    weight: Array
    y: Array
    x: _Sums
    xx: _Sums  # the diagonal alone
    xy: _Sums

    @staticmethod
    def of(rows: RidgeRows) -> _Moments:
        D = rows.weights_by_model[:, :, None]
        DY = D * rows.Y[:, None, :]
        entries = rows.X.nnz if is_sparse(rows.X) else rows.X.size
        sums = rows.summed(D), rows.summed(D, is_squared=True), rows.summed(DY)
        return _Moments(len(rows), entries, D.sum(axis=0), DY.sum(axis=0), *sums)

    def merge(self, other: _Moments) -> _Moments:
        return _Moments(
            self.rows + other.rows,
            self.entries + other.entries,
            self.weight + other.weight,
            self.y + other.y,
            self.x.merge(other.x),
            self.xx.merge(other.xx),
            self.xy.merge(other.xy),
        )


@dataclass(frozen=True)
class Ridge:
    blocks: Partitions[RidgeRows]
    rows: int
    entries: int
    means: Array  # μ
    mean_outputs: Array  # ȳ
    diagonal: Array  # of XᵀDX − ΣD μμᵀ
    right_side: Array

    @staticmethod
    def of(blocks: Partitions[RidgeRows]) -> Ridge | None:
        """It takes a pass. None if there are no rows."""
        sums = blocks.map(_Moments.of).fold(_Moments.merge)
        if sums is None:
            return None
        means, mean_outputs = _ratio(sums.x.whole(), sums.weight), _ratio(sums.y, sums.weight)
        diagonal = np.maximum(sums.xx.whole() - sums.weight * means**2, 0)
        right_side = sums.xy.whole() - means * sums.y
        return Ridge(blocks, sums.rows, sums.entries, means, mean_outputs, diagonal, right_side)

    def intercepts(self, W: Array) -> Array:
        """Every model gets the ȳ of all the rows. The other folds' ȳ is low where a fold's is high, and would tell."""
        return np.asarray(self.mean_outputs[0] - _dot(self.means, W))

    def solve(self, penalty: float, tolerance: float) -> Array:
        """W, once every residual has shrunk to `tolerance` of its first size, or after MOST_PASSES."""
        inverse_diagonal = 1 / (self.diagonal + penalty)
        W, residual = np.zeros_like(self.right_side), self.right_side.copy()
        direction = inverse_diagonal * residual
        size = first_size = _dot(residual, direction)
        for _ in range(MOST_PASSES):
            if (size <= tolerance**2 * first_size).all():
                break
            product = self._product(direction, penalty)
            step = _ratio(size, _dot(direction, product))
            W += step * direction
            residual -= step * product
            preconditioned = inverse_diagonal * residual
            earlier_size, size = size, _dot(residual, preconditioned)
            direction = preconditioned + _ratio(size, earlier_size) * direction
        return W

    def out_of_fold_error(self, W: Array) -> float:
        """Σ weight · (y − score)², with each row scored by the model that left it out."""
        intercepts = self.intercepts(W)

        def error(rows: RidgeRows) -> float:
            scores = (rows.times(W) + intercepts)[np.arange(len(rows)), 1 + rows.folds]
            return float(rows.weights @ np.square(rows.Y - scores).sum(axis=1))

        return self.blocks.map(error).total(float.__add__)

    def _product(self, P: Array, penalty: float) -> Array:
        """(XᵀDX − ΣD μμᵀ + λ) P, which is XᵀD (XP − μ·P) + λP."""
        centre = _dot(self.means, P)

        def part(rows: RidgeRows) -> _Sums:
            return rows.summed(rows.weights_by_model[:, :, None] * (rows.times(P) - centre))

        return self.blocks.map(part).total(_Sums.merge).whole() + penalty * P


def _dot(left: Array, right: Array) -> Array:
    """Over the features."""
    return np.asarray(np.einsum("f...,f...->...", left, right))


def _ratio(above: Array, below: Array) -> Array:
    """0 for a model that has no rows, or nothing left to solve."""
    return above / np.where(below > 0, below, np.inf)
