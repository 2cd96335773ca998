"""Fitting a column's `Scores`: the label as a few outputs, a penalty that a sample chooses, and the ridge itself.

Ridge regression on all the rows, and on all but each fold's, solved together by passes over the rows.

Each model minimises Σ weight · (y − x·W − b)² + λ‖W‖² over its rows. With D for their weights, and μ and ȳ for their
means, that is (XᵀDX − ΣD μμᵀ + λ) W = XᵀDY − ΣD μȳᵀ, and b = ȳ − μ·W. Conjugate gradients solve it, with the diagonal
as the preconditioner. One pass gives one step of every model and output. Arrays are features × models × outputs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.hashing import generator, uniform
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.columns.scores import MODELS, Scores
from kernmill.data.matrix import Matrix, csr, is_sparse, stack, used_columns, with_values

MOST_PASSES = 30
_PRIOR_ROWS = 2  # with an ordinary label, that every word is taken to have besides its own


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
        values[other.used] = values.take(other.used, axis=0) + other.values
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
        used, positions = used_columns(X)
        return RidgeRows(numbers, width, used, csr(X.data, positions, X.indptr, len(used)), Y, weights, folds)

    @staticmethod
    def joined(parts: Sequence[RidgeRows]) -> RidgeRows:
        """As a problem of their own, which has only the features that they use."""
        X = stack([part._with_all_features() for part in parts])
        numbers, Y, weights, folds = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("numbers", "Y", "weights", "folds")
        )
        rows = RidgeRows.of(numbers, X.astype(np.float64), Y, weights, folds)
        return replace(rows, width=len(rows.used), used=np.arange(len(rows.used)))

    def __len__(self) -> int:
        return len(self.numbers)

    def _with_all_features(self) -> Matrix:
        X = self.X
        return csr(X.data, self.used[X.indices], X.indptr, self.width) if is_sparse(X) else X

    def take(self, rows: Array) -> RidgeRows:
        X = self._with_all_features()[rows]
        return RidgeRows.of(self.numbers[rows], X, self.Y[rows], self.weights[rows], self.folds[rows])

    @property
    def weights_by_model(self) -> Array:
        """rows × models: D."""
        return self.weights[:, None] * (1 + self.folds[:, None] != np.arange(MODELS))

    def times(self, W: Array) -> Array:
        """XW, as rows × models × outputs."""
        flat = W.reshape(self.width, MODELS * W.shape[2])
        used = flat if len(self.used) == self.width else flat.take(self.used, axis=0)
        return np.asarray(self.X @ used).reshape(len(self), MODELS, -1)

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
    weight: Array  # ΣD
    means: Array  # μ
    mean_outputs: Array  # ȳ
    diagonal: Array  # of XᵀDX − ΣD μμᵀ
    right_side: Array
    penalty_factors: Array | float = 1.0  # each weight's factor on λ

    @staticmethod
    def of(blocks: Partitions[RidgeRows]) -> Ridge | None:
        """It takes a pass. None if there are no rows."""
        sums = blocks.map(_Moments.of).fold(_Moments.merge)
        if sums is None:
            return None
        means, mean_outputs = _ratio(sums.x.whole(), sums.weight), _ratio(sums.y, sums.weight)
        diagonal = np.maximum(sums.xx.whole() - sums.weight * means**2, 0)
        right_side = sums.xy.whole() - means * sums.y
        return Ridge(blocks, sums.rows, sums.entries, sums.weight, means, mean_outputs, diagonal, right_side)

    def favouring_predictive_words(self) -> Ridge:
        """For counts of words: a weight's penalty falls with r, by how much the rows with its word differ from ȳ.

        It is λ · 2 / (1 + r / mean r), after Wang and Manning (2012). Each model takes r from its own rows.
        """
        totals = self.means * self.weight
        prior = _PRIOR_ROWS * totals[:, 0].sum() / max(self.entries, 1)
        r = _ratio(np.abs(self.right_side), totals + prior)
        mean_r = _ratio(_dot(r, self.diagonal), self.diagonal.sum(axis=0))
        return replace(self, penalty_factors=2 / (1 + _ratio(r, mean_r)))

    def intercepts(self, W: Array) -> Array:
        """Every model gets the ȳ of all the rows. The other folds' ȳ is low where a fold's is high, and would tell."""
        return np.asarray(self.mean_outputs[0] - _dot(self.means, W))

    def solutions(self, penalties: Iterable[float], tolerance: float) -> Iterator[Array]:
        """W for each penalty, once every residual is down to `tolerance` of the right side, or after MOST_PASSES.

        Each starts from the one before, whose residual it only has to shift by the change in λW.
        """
        W, residual, earlier_penalty = np.zeros_like(self.right_side), self.right_side.copy(), 0.0
        for penalty in penalties:
            residual += (earlier_penalty - penalty) * self.penalty_factors * W
            self._improve(W, residual, penalty * self.penalty_factors, tolerance)
            earlier_penalty = penalty
            yield W.copy()

    def _improve(self, W: Array, residual: Array, penalty: Array | float, tolerance: float) -> None:
        inverse_diagonal = 1 / (self.diagonal + penalty)
        goal = tolerance**2 * _dot(self.right_side, inverse_diagonal * self.right_side)
        direction = inverse_diagonal * residual
        size = _dot(residual, direction)
        for _ in range(MOST_PASSES):
            if (size <= goal).all():
                break
            product = self._product(direction, penalty)
            step = _ratio(size, _dot(direction, product))
            W += step * direction
            residual -= step * product
            preconditioned = inverse_diagonal * residual
            earlier_size, size = size, _dot(residual, preconditioned)
            direction = preconditioned + _ratio(size, earlier_size) * direction

    def out_of_fold_error(self, W: Array) -> float:
        """Σ weight · (y − score)², with each row scored by the model that left it out."""
        intercepts = self.intercepts(W)

        def error(rows: RidgeRows) -> float:
            scores = (rows.times(W) + intercepts)[np.arange(len(rows)), 1 + rows.folds]
            return float(rows.weights @ np.square(rows.Y - scores).sum(axis=1))

        return self.blocks.map(error).total(float.__add__)

    def _product(self, P: Array, penalty: Array | float) -> Array:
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


MOST_SCORES = 32
_TRIAL_SLACK = 3
_TIE = 1.002  # the ratio of two errors that count as equal
_SAMPLE_ROWS, _SAMPLE_ENTRIES = 10_000, 4_000_000  # what the driver gathers
_SAMPLE_PRODUCTS = 8_000_000  # entries × outputs, by which a trial's pass takes its time


@dataclass(frozen=True)
class RidgeSettings:
    # In units of a row's mean weighted ‖x − μ‖², so that neither the features' scale nor the weights' matters.
    penalties: tuple[float, ...] = (64.0, 16.0, 4.0, 1.0, 1 / 4, 1 / 16, 1 / 64)
    # Of the residual. A vector's signal may lie in a direction of little variance, which shows late in the residual.
    sparse_tolerance: float = 1e-2
    dense_tolerance: float = 1e-4
    most_weights: int = 4_000_000  # features × scores × MODELS; the driver holds about ten such arrays


RIDGE_SETTINGS = RidgeSettings()


def output_mixing(outputs: int, seed: int) -> Array:
    """outputs × scores, with orthonormal columns.

    Random directions keep the distances between labels about as they are, so that none is lost for being rare.
    """
    if outputs <= MOST_SCORES:
        return np.eye(outputs)
    return np.asarray(np.linalg.qr(generator(seed, "outputs").normal(size=(outputs, MOST_SCORES)))[0])


def fit_scores(
    blocks: Partitions[RidgeRows],
    features: int,
    outputs: int,
    seed: int,
    are_words: bool = False,
    settings: RidgeSettings = RIDGE_SETTINGS,
) -> Scores:
    ridge = Ridge.of(blocks)
    if ridge is None:  # the column has only gaps
        return Scores(np.zeros(MODELS * features * outputs, np.float32), np.zeros(MODELS * outputs), seed)
    is_dense = ridge.entries == ridge.rows * features
    tolerance = settings.dense_tolerance if is_dense else settings.sparse_tolerance
    sample = _sample(ridge, outputs, seed) or ridge
    if are_words:
        ridge, sample = ridge.favouring_predictive_words(), sample.favouring_predictive_words()
    penalty = _best_penalty(ridge, sample, settings.penalties, _TRIAL_SLACK * tolerance)
    W = next(ridge.solutions([penalty], tolerance)).astype(np.float32)
    return Scores(W.transpose(1, 0, 2).ravel(), ridge.intercepts(W).ravel(), seed)


def _best_penalty(ridge: Ridge, sample: Ridge, penalties: tuple[float, ...], tolerance: float) -> float:
    """The largest whose out-of-fold error on a sample is about the least. They are tried until the error rises."""
    unit = float(ridge.diagonal[:, 0].sum()) / ridge.rows or 1.0
    errors: list[float] = []
    for W in sample.solutions([penalty * unit for penalty in penalties], tolerance):
        errors.append(sample.out_of_fold_error(W))
        if errors[-1] > _TIE * min(errors):
            break
    best = next(penalty for penalty, error in zip(penalties, errors, strict=False) if error <= _TIE * min(errors))
    return best * unit * math.sqrt(ridge.rows / sample.rows)  # the usual rate for a model that is not exact


def _sample(ridge: Ridge, outputs: int, seed: int) -> Ridge | None:
    most_entries = min(_SAMPLE_ENTRIES, _SAMPLE_PRODUCTS / outputs)
    share = min(_SAMPLE_ROWS / ridge.rows, most_entries / max(ridge.entries, 1))

    def draw(rows: RidgeRows) -> RidgeRows:
        return rows.take(np.flatnonzero(uniform(rows.numbers, seed, "penalty") < share))

    parts = ridge.blocks.map(draw).filter(len).collect()
    return Ridge.of(LocalPartitions([RidgeRows.joined(parts)])) if parts else None
