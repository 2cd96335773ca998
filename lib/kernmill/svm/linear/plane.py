"""A linear decision function."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.matrix import Csr, Matrix, csr, select_columns


@dataclass(frozen=True)
class Plane:
    """f(x) = ⟨w, x⟩ + b, where w is zero outside the sorted `columns`."""

    columns: Array
    weights: Array
    bias: float

    @property
    def half_norm(self) -> float:
        return float(self.weights @ self.weights) / 2

    def decisions(self, X: Matrix) -> Array:
        return np.asarray(select_columns(X, self.columns) @ self.weights + self.bias)

    def toward(self, other: Plane, step: float) -> Plane:
        columns = np.union1d(self.columns, other.columns)
        weights = np.zeros(len(columns))
        weights[np.searchsorted(columns, self.columns)] = (1 - step) * self.weights
        weights[np.searchsorted(columns, other.columns)] += step * other.weights
        return Plane(columns, weights, self.bias + step * (other.bias - self.bias))

    def as_row(self, width: int) -> Csr:
        used = self.weights != 0
        return csr(self.weights[used], self.columns[used], np.array([0, used.sum()]), width)
