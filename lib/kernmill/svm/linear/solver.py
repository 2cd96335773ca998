"""The linear SVM for two classes, over rows that one process holds. `svm.solver` has the notation.

Narrow rows are solved by Newton's method, and wide ones by coordinate descent. Both end at LIBSVM's criterion.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from kernmill.core.arrays import Array
from kernmill.core.jit import inlined, jit
from kernmill.data.matrix import Csr, Matrix, csr, is_sparse, row_norms, select_columns, to_csr, to_dense, used_columns
from kernmill.svm.solver import Dual, Effort

_NEWTON_UP_TO = 1000  # columns; a step costs their square
_NEWTON_STEPS = 100  # in a round
_HESSIAN_ROWS = 4096  # made dense at a time
_MOST_EPOCHS = 3000  # over all the rows; those over a few count for less
_STIFFNESS = 0.1  # ρ, over the centred rows' mean squared length
_VALUES_BETWEEN_CHECKS = 2e7
_SUM, _ALONG_MEAN, _BIAS, _HIGHEST, _LOWEST = range(5)  # the state: s, ⟨v, μ⟩, b, and the last epoch's gradients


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


@dataclass(frozen=True)
class Optimum:
    plane: Plane
    multipliers: Array
    primal: float
    is_solved: bool
    steps: int

    @property
    def dual(self) -> float:
        return float(self.multipliers.sum()) - self.plane.half_norm


def solve_rows(X: Matrix, y: Array, bounds: Array, tol: float, deadline: float, start: Array | None = None) -> Optimum:
    """`start` is a mask of the rows that begin at their bounds."""
    columns, X, centre = _without_offsets_or_gaps(X)
    zeros = np.zeros(len(y))
    dual = Dual.of(y, bounds, zeros if start is None else bounds * start, zeros)
    effort, descent = Effort(_MOST_EPOCHS * max(len(y), 10_000), deadline), None
    if len(columns) <= _NEWTON_UP_TO:
        _newton(X, y, dual, tol, effort)
    while True:
        _balance(dual)
        weights = X.T @ dual.beta
        dual.gradient = y - X @ weights
        violation, bias = dual.violation(), _bias(dual)
        if violation < tol or effort.spent:
            break
        descent = descent or _Descent(to_csr(X), y)
        is_last = violation < 100 * tol  # it goes well past tol, since few rows are still active by then
        descent.improve(dual, weights, bias, (tol if is_last else violation) / 30, effort)
    plane = Plane(columns, weights, bias - float(centre @ weights))
    primal = plane.half_norm + float(bounds @ (y * (dual.gradient - bias)).clip(min=0))
    return Optimum(plane, np.abs(dual.beta), primal, violation < tol, effort.taken)


def narrowed(X: Csr) -> tuple[Csr, Array]:
    """X without its empty columns, and the columns that remain."""
    columns, renumbered = used_columns(X)
    return csr(X.data, renumbered, X.indptr, len(columns)), columns


def _without_offsets_or_gaps(X: Matrix) -> tuple[Array, Matrix, Array]:
    """The columns in use, their values in float64, and what was subtracted. The bias makes up for any shift."""
    if is_sparse(X):
        narrow, columns = narrowed(X)
        return columns, narrow if X.dtype == np.float64 else narrow.astype(np.float64), np.zeros(len(columns))
    centre = X.mean(axis=0, dtype=np.float64)
    return np.arange(X.shape[1]), X - centre, centre


def _balance(dual: Dual) -> None:
    """Restore Σβ = 0: by the rows between their bounds if they have the room, and else by the heavier class."""
    beta, excess = dual.beta, float(dual.beta.sum())
    room = np.minimum(beta - dual.low, dual.high - beta)
    if not room.sum() > abs(excess):
        room = (beta * np.sign(excess)).clip(min=0)
    if room.sum() > 0 and abs(excess) > 1e-15 * np.abs(beta).sum():
        beta -= excess / room.sum() * room


def _bias(dual: Dual) -> float:
    """As in LIBSVM: the mean gradient of the rows between their bounds, or else the middle of its range."""
    if (is_free := (dual.beta > dual.low) & (dual.beta < dual.high)).any():
        return float(dual.gradient[is_free].mean())
    ends = np.array(dual.violating_range())
    return float(ends[np.isfinite(ends)].mean())


def _newton(X: Matrix, y: Array, dual: Dual, tol: float, effort: Effort) -> None:
    """Sets β, from any start within its bounds. For narrow rows, descent is slow under a large C or uneven scales.

    It is the augmented Lagrangian method on the primal. With the shortfall u = 1 − y·f and the multipliers as shares a
    of their bounds, each round minimises ½‖w‖² + Σ bound·h(a + σu) / σ, where h′ clips to [0, 1]. The clipped values
    are the next shares. A row whose share lies between 0 and 1 is then within 1 / σ of the margin.
    """
    bounds, sigma = dual.high - dual.low, 1.0
    shares, shortfalls, w = np.abs(dual.beta) / bounds, np.ones(len(y)), np.zeros(X.shape[1])
    while not effort.spent:
        for _ in range(_NEWTON_STEPS):
            arguments = shares + sigma * shortfalls
            beta = y * bounds * arguments.clip(0, 1)
            gradient = np.append(w - X.T @ beta, -beta.sum())  # by w, and then by b
            curved = np.flatnonzero((arguments > 0) & (arguments < 1))
            direction = -linalg.lu_solve(linalg.lu_factor(_hessian(X, curved, sigma * bounds[curved])), gradient)
            change = -y * (X @ direction[:-1] + direction[-1])  # of the shortfalls
            step = _best_step(w, direction[:-1], arguments, sigma * change, bounds * change)
            w += step * direction[:-1]
            shortfalls += step * change
            effort.taken += 1
            # The function is quadratic while no row enters or leaves its curved part, so the step was exact then.
            is_exact = np.array_equal(_parts(arguments), _parts(shares + sigma * shortfalls)) and len(curved)
            if is_exact or sigma * step * np.abs(change).max() < tol * 1e-6 or effort.spent:
                break
        earlier, shares = shares, (shares + sigma * shortfalls).clip(0, 1)
        if np.abs(shares - earlier).max() / sigma < tol / 4:
            break
        sigma *= 4
    dual.beta[:] = y * bounds * shares


def _hessian(X: Matrix, curved: Array, weights: Array) -> Array:
    hessian = np.eye(X.shape[1] + 1)
    hessian[-1, -1] = 0 if len(curved) else 1
    for first in range(0, len(curved), _HESSIAN_ROWS):
        span = slice(first, first + _HESSIAN_ROWS)
        rows = np.pad(to_dense(X[curved[span]]), ((0, 0), (0, 1)), constant_values=1)
        rows *= np.sqrt(weights[span])[:, None]
        hessian += rows.T @ rows
    hessian[np.diag_indices_from(hessian)] *= 1 + 1e-14  # rounding must not make it indefinite
    return hessian


def _best_step(w: Array, direction: Array, arguments: Array, speeds: Array, pulls: Array) -> float:
    """The root of the slope along the direction, which rises with the step."""
    from scipy.optimize import brentq

    start, growth = w @ direction, direction @ direction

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


class _Descent:
    """Dual coordinate descent (Hsieh et al. 2008) for wide, sparse rows, with the SVM's free bias.

    One multiplier moves at a time, so Σβ = 0 cannot hold at every step. An augmented Lagrangian enforces it: with
    s = Σβ, a row's decision value is ⟨w, x⟩ + b + ρs, and after each epoch b grows by ρs. The rows count as centred on
    their mean μ, which changes no solution and takes out the direction that all share. Then w = v − sμ, where v = Σβx.
    """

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
        for index in range(count):
            row = active[index]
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
    for index in range(count - 1, 0, -1):
        random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = np.int64(((random[0] >> np.uint64(32)) * np.uint64(index + 1)) >> np.uint64(32))
        active[index], active[other] = active[other], active[index]
