"""Dual coordinate descent (Hsieh et al. 2008) for wide, sparse rows, with the SVM's free bias.

One multiplier moves at a time, so Σβ = 0 cannot hold at every step. An augmented Lagrangian enforces it: with s = Σβ, a
row's decision value is ⟨w, x⟩ + b + ρs, and after each epoch b grows by ρs. The rows count as centred on their mean μ,
which changes no solution and takes out the direction that all of them share. Then w = v − sμ, where v = Σβx.
"""

from __future__ import annotations

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.jit import inlined, jit
from kernmill.data.matrix import Csr, row_norms
from kernmill.svm.solver import Dual, Effort

_STIFFNESS = 0.1  # ρ, over the centred rows' mean squared length
_VALUES_BETWEEN_CHECKS = 2e7
_SUM, _ALONG_MEAN, _BIAS, _HIGHEST, _LOWEST = range(5)  # the state: s, ⟨v, μ⟩, b, and the last epoch's gradients


class Descent:
    def __init__(self, X: Csr, y: Array) -> None:
        self._X, self._y = X, y
        self._mean = X.T @ np.full(len(y), 1 / len(y))
        self._mean_square = float(self._mean @ self._mean)
        self._along_mean = X @ self._mean
        squares = (row_norms(X, "l2") ** 2 - 2 * self._along_mean + self._mean_square).clip(min=0)
        self._stiffness = _STIFFNESS * float(squares.mean()) or 1.0
        self._curvatures = squares + self._stiffness
        self._random = np.array([0x9E3779B97F4A7C15], np.uint64)

    def improve(self, dual: Dual, weights: Array, bias: float, target: float, effort: Effort) -> None:
        """Move β until the rows that look undecided are within the target. It starts from Σβ = 0, and ends near it."""
        X, shared = self._X, float(weights @ self._mean)
        state = np.array([0, shared, bias + shared, np.inf, -np.inf])
        rows = X.indptr.view(f"u{X.indptr.itemsize}"), X.indices.view(f"u{X.indices.itemsize}"), X.data
        fixed = self._y, dual.low, dual.high, self._along_mean, self._curvatures, self._mean_square, self._stiffness
        active, visits = np.arange(len(self._y)), int(_VALUES_BETWEEN_CHECKS / (1 + X.nnz / len(self._y)))
        while len(active) and not effort.spent:
            left, visited = _epochs(*rows, *fixed, dual.beta, weights, state, active, self._random, target, visits)
            active = active[:left]
            effort.steps -= visited
            effort.taken += visited


@jit
def _epochs(
    indptr: Array,
    indices: Array,
    values: Array,
    y: Array,
    low: Array,
    high: Array,
    along_mean: Array,
    curvatures: Array,
    mean_square: float,
    stiffness: float,
    beta: Array,
    v: Array,
    state: Array,
    active: Array,
    random: Array,
    target: float,
    visits: int,
) -> tuple[int, int]:
    """Whole epochs, up to about that many visits. Returns the rows still active (0 at the target), and the visits."""
    count, visited = len(active), 0
    total, shared = state[_SUM], state[_ALONG_MEAN]
    while count and visited <= visits:
        _shuffle(active, count, random)
        highest = lowest = 0.0
        kept = 0
        for place in range(count):
            row = active[place]
            first, last = indptr[row], indptr[row + 1]
            product = _dot(indices, values, first, last, v) - shared - total * (along_mean[row] - mean_square)
            gradient = y[row] - product - state[_BIAS] - stiffness * total
            can_rise, can_fall = beta[row] < high[row], beta[row] > low[row]
            # Shrinking: a row at a bound whose gradient lies beyond the violating range is unlikely to move.
            if (not can_fall and gradient < state[_LOWEST]) or (not can_rise and gradient > state[_HIGHEST]):
                continue
            active[kept] = row
            kept += 1
            if can_rise if gradient > 0 else can_fall:
                highest, lowest = max(highest, gradient), min(lowest, gradient)
                moved = min(max(beta[row] + gradient / curvatures[row], low[row]), high[row])
                step, beta[row] = moved - beta[row], moved
                total += step
                shared += step * along_mean[row]
                for entry in range(first, last):
                    v[indices[entry]] += step * values[entry]
        visited += count
        state[_BIAS] += stiffness * total
        state[_HIGHEST], state[_LOWEST] = highest, lowest
        count = 0 if highest - lowest + abs(stiffness * total) < target else kept
    state[_SUM], state[_ALONG_MEAN] = total, shared
    return count, visited


@inlined
def _dot(indices: Array, values: Array, first: int, last: int, v: Array) -> float:
    product = 0.0
    for entry in range(first, last):
        product += values[entry] * v[indices[entry]]
    return product


@inlined
def _shuffle(active: Array, count: int, random: Array) -> None:
    """Fisher and Yates, on Knuth's linear congruential generator."""
    for place in range(count - 1, 0, -1):
        random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = np.int64(((random[0] >> np.uint64(32)) * np.uint64(place + 1)) >> np.uint64(32))
        active[place], active[other] = active[other], active[place]
