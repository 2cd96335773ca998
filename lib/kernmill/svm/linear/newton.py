"""Newton's method for narrow rows, where descent is slow under a large C or uneven scales.

It is the augmented Lagrangian method on the primal. With the shortfall u = 1 − y·f and the multipliers as shares a of
their bounds, each round minimises ½‖w‖² + Σ bound·h(a + σu) / σ, where h′ clips to [0, 1]. The clipped values are the
next shares. A row whose share lies between 0 and 1 is then within 1 / σ of the margin.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix, to_dense
from kernmill.svm.solver import Dual, Effort

_GROWTH = 4  # of σ, in each round
_MOST_STEPS = 100  # in a round
_HESSIAN_ROWS = 4096  # made dense at a time


class Newton:
    def __init__(self, X: Matrix, y: Array) -> None:
        self._X, self._y = X, y
        self._plane = np.zeros(X.shape[1] + 1)  # w, and then b
        self._shortfalls = np.ones(len(y))

    def solve(self, dual: Dual, tol: float, effort: Effort) -> None:
        """Sets β, from any start within its bounds."""
        bounds, sigma = dual.high - dual.low, 1.0
        shares = np.abs(dual.beta) / bounds
        while not effort.spent:
            self._minimise(shares, bounds, sigma, tol, effort)
            earlier, shares = shares, (shares + sigma * self._shortfalls).clip(0, 1)
            if np.abs(shares - earlier).max() / sigma < tol / 4:
                break
            sigma *= _GROWTH
        dual.beta[:] = self._y * bounds * shares

    def _minimise(self, shares: Array, bounds: Array, sigma: float, tol: float, effort: Effort) -> None:
        X, y = self._X, self._y
        for _ in range(_MOST_STEPS):
            arguments = shares + sigma * self._shortfalls
            beta = y * bounds * arguments.clip(0, 1)
            gradient = np.append(self._plane[:-1] - X.T @ beta, -beta.sum())
            curved = np.flatnonzero((arguments > 0) & (arguments < 1))
            direction = -self._inverse_hessian_times(gradient, curved, sigma * bounds[curved])
            change = -y * (X @ direction[:-1] + direction[-1])  # of the shortfalls
            step = self._best_step(direction, arguments, sigma * change, bounds * change)
            self._plane += step * direction
            self._shortfalls += step * change
            effort.taken += 1
            # The function is quadratic while no row enters or leaves its curved part, so the step was exact then.
            is_exact = np.array_equal(_parts(arguments), _parts(shares + sigma * self._shortfalls)) and len(curved)
            if is_exact or sigma * step * np.abs(change).max() < tol * 1e-6 or effort.spent:
                return

    def _inverse_hessian_times(self, gradient: Array, curved: Array, weights: Array) -> Array:
        hessian = np.eye(len(gradient))
        hessian[-1, -1] = 0 if len(curved) else 1
        for first in range(0, len(curved), _HESSIAN_ROWS):
            own = slice(first, first + _HESSIAN_ROWS)
            rows = np.pad(to_dense(self._X[curved[own]]), ((0, 0), (0, 1)), constant_values=1)
            rows *= np.sqrt(weights[own])[:, None]
            hessian += rows.T @ rows
        hessian[np.diag_indices_from(hessian)] *= 1 + 1e-14  # rounding must not make it indefinite
        return np.asarray(linalg.lu_solve(linalg.lu_factor(hessian), gradient))

    def _best_step(self, direction: Array, arguments: Array, speeds: Array, pulls: Array) -> float:
        """The root of the slope along the direction, which rises with the step."""
        from scipy.optimize import brentq

        start, growth = self._plane[:-1] @ direction[:-1], direction[:-1] @ direction[:-1]

        def slope(step: float) -> float:
            return float(start + step * growth + pulls @ (arguments + step * speeds).clip(0, 1))

        if not slope(0) < 0:
            return 0.0
        longest = 1.0
        while slope(longest) < 0 and longest < 1e12:
            longest *= 4
        return longest if slope(longest) <= 0 else float(brentq(slope, 0, longest, xtol=1e-300, rtol=1e-9, disp=False))


def _parts(arguments: Array) -> Array:
    return (arguments > 0).astype(np.int8) + (arguments >= 1)
