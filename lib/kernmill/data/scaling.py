"""Feature scaling, fitted once on the training rows and stored with the model."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from kernmill.core.arrays import Array, offsets, positions_in
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, csr, is_sparse, normalised, to_csr, used_columns, widened, with_values

_DENSE_FROM = 0.1


@dataclass(frozen=True)
class ColumnStats:
    """Weighted moments of the columns in use; `squares` is Σ w·(x − mean)²."""

    weight: float
    columns: Array
    present: Array
    mean: Array
    squares: Array
    largest: Array
    has_negatives: bool

    @staticmethod
    def of(block: Block) -> ColumnStats:
        X, weights = to_csr(block.X), block.row_weights
        columns, positions = used_columns(X)
        total, entry_weights = float(weights.sum()), np.repeat(weights, np.diff(X.indptr))
        present = np.bincount(positions, entry_weights, len(columns))
        mean = np.bincount(positions, entry_weights * X.data, len(columns)) / total
        squares = np.bincount(positions, entry_weights * (X.data - mean[positions]) ** 2, len(columns))
        absent = np.where(np.bincount(positions, minlength=len(columns)) == len(block), 0, total - present)
        largest = np.zeros(len(columns))
        np.maximum.at(largest, positions, np.abs(X.data, dtype=np.float64))
        return ColumnStats(total, columns, present, mean, squares + absent * mean**2, largest, bool((X.data < 0).any()))

    def merge(self, other: ColumnStats) -> ColumnStats:
        columns = np.union1d(self.columns, other.columns)
        left, right = np.zeros((2, 4, len(columns)))
        for side, stats in ((left, self), (right, other)):
            side[:, np.searchsorted(columns, stats.columns)] = stats.present, stats.mean, stats.squares, stats.largest
        weight, step = self.weight + other.weight, right[1] - left[1]
        return ColumnStats(
            weight,
            columns,
            left[0] + right[0],
            left[1] + step * other.weight / weight,
            left[2] + right[2] + step**2 * self.weight * other.weight / weight,  # Chan's update
            np.maximum(left[3], right[3]),
            self.has_negatives or other.has_negatives,
        )

    @property
    def density(self) -> float:
        return float(self.present.sum() / self.weight / (self.columns.max(initial=0) + 1.0))

    @property
    def mean_squared_distance(self) -> float:
        """E‖x − z‖² of two random rows; 1 where all the rows are equal."""
        distance = 2 * float(self.squares.sum()) / self.weight
        return distance if distance > 1e-20 * float(self.mean @ self.mean) else 1.0

    @property
    def is_dense(self) -> bool:
        return len(self.columns) > 0 and self.density >= _DENSE_FROM

    @property
    def is_flag(self) -> Array:
        """A mask of the columns whose only values are 0 and one other, as in a one-hot encoding."""
        all_equal = np.isclose(np.abs(self.mean) * self.weight, self.present * self.largest, rtol=1e-9, atol=0)
        return all_equal & (self.present < self.weight * (1 - 1e-12))

    def sensible_scalings(self) -> list[str]:
        names = ["none"]
        if self.is_dense:
            names.append("standard")
        if len(self.columns) and self.largest.max() > 1.5 * self.largest.min():
            names.append("maxabs")
        if len(self.columns) and self.density < _DENSE_FROM and not self.has_negatives:
            names.append("sqrt-idf")
        return names


@dataclass(frozen=True)
class Scaling:
    """x ↦ (x − centre) · factor in each column; for sqrt-idf, √x · factor and then rows of length 1.

    `centre` is empty, or covers every column below its length. Columns that training never saw get `unseen`.
    """

    name: str = "none"
    columns: Array = field(default_factory=lambda: np.empty(0, np.int64))
    factors: Array = field(default_factory=lambda: np.empty(0))
    centre: Array = field(default_factory=lambda: np.empty(0))
    unseen: float = 1.0

    @staticmethod
    def fit(name: str, data: Partitions[Block], centred: bool) -> Scaling:
        if name == "none":
            return Scaling()
        return Scaling.of(name, data.map(ColumnStats.of).total(ColumnStats.merge, "Measuring features"), centred)

    @staticmethod
    def of(name: str, stats: ColumnStats, centred: bool) -> Scaling:
        """`centred` says that the kernel would notice a shift. Sparse data is never shifted: it would turn dense."""
        if name == "none" or not len(stats.columns):
            return Scaling(name)
        centre = np.empty(0)
        if name == "sqrt-idf":
            factors = np.log((1 + stats.weight) / (1 + stats.present)) + 1
            return Scaling(name, stats.columns, factors, centre, float(np.log(1 + stats.weight) + 1))
        if name == "maxabs":
            factors = 1 / np.where(stats.largest > 0, stats.largest, 1)  # a sparse column may store only zeros
        else:
            deviation = np.sqrt(stats.squares / stats.weight)
            factors = 1 / np.where(deviation > 1e-12 * stats.largest, deviation, 1)
            if centred and stats.density >= _DENSE_FROM:
                centre = np.zeros(stats.columns[-1] + 1)
                centre[stats.columns] = stats.mean
        # Rounded, so that the order in which blocks were merged does not show in the model.
        factors = factors.astype(np.float32).astype(np.float64)
        return Scaling(name, stats.columns, factors, centre, float(np.median(factors)))

    def over(self, columns: Array) -> Scaling:
        """The same linear scaling, as a start for learning: with a factor for each of these columns."""
        return Scaling("learned", columns, self.factors_of(columns), self.centre, self.unseen)

    def reweighted(self, weights: Array) -> Scaling:
        """The learned scaling whose factors are these times one weight for each column."""
        factors = (self.factors * weights).astype(np.float32).astype(np.float64)
        return Scaling("learned", self.columns, factors, self.centre, float(np.median(factors)))

    def factors_of(self, columns: Array) -> Array:
        return np.append(self.factors, self.unseen)[positions_in(self.columns, columns)]

    def apply(self, X: Matrix) -> Matrix:
        if self.name == "none":
            return X
        if len(self.centre):
            X = self._shifted(X)
        if self.name == "sqrt-idf":
            values = (X.data if is_sparse(X) else X).astype(np.float64)
            X = with_values(X, np.sign(values) * np.sqrt(np.abs(values)))
        if is_sparse(X):
            columns, positions = used_columns(X)
            X = with_values(X, X.data * self.factors_of(columns)[positions])
        else:
            X = X * self.factors_of(np.arange(X.shape[1]))
        return normalised(X, "l2") if self.name == "sqrt-idf" else X

    def _shifted(self, X: Matrix) -> Matrix:
        width = len(self.centre)
        X = widened(X, width)
        if not is_sparse(X):
            return X - np.pad(self.centre, (0, X.shape[1] - width))
        inside = X.indices < width
        head = csr(X.data[inside], X.indices[inside], offsets(inside)[X.indptr], width).toarray() - self.centre
        if inside.all():
            return head
        beyond = csr(X.data[~inside], X.indices[~inside] - width, offsets(~inside)[X.indptr], X.shape[1] - width)
        return sparse.hstack([to_csr(head), beyond], format="csr")
