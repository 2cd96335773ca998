"""One two-class problem over rows that this process holds, solved to LIBSVM's criterion. `smo` has the notation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix, csr, is_sparse, to_csr, used_columns
from kernmill.svm.linear.descent import Descent
from kernmill.svm.linear.newton import Newton
from kernmill.svm.linear.plane import Plane
from kernmill.svm.solver import Dual, Effort

_NEWTON_UP_TO = 1000  # columns; a step costs their square
_MOST_EPOCHS = 3000  # over all the rows; those over a few count for less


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
    signed = y * bounds
    dual = Dual(np.zeros(len(y)) if start is None else signed * start, y, signed.clip(max=0), signed.clip(min=0))
    effort, descent = Effort(_MOST_EPOCHS * max(len(y), 10_000), deadline), None
    if len(columns) <= _NEWTON_UP_TO:
        Newton(X, y).solve(dual, tol, effort)
    while True:
        _balance(dual)
        weights = X.T @ dual.beta
        dual.gradient = y - X @ weights
        violation, bias = dual.violation(), _bias(dual)
        if violation < tol or effort.spent:
            break
        descent = descent or Descent(to_csr(X), y)
        is_last = violation < 100 * tol  # it goes well past tol, since few rows are still active by then
        descent.improve(dual, weights, bias, (tol if is_last else violation) / 30, effort)
    plane = Plane(columns, weights, bias - float(centre @ weights))
    primal = plane.half_norm + float(bounds @ (y * (dual.gradient - bias)).clip(min=0))
    return Optimum(plane, np.abs(dual.beta), primal, violation < tol, effort.taken)


def _without_offsets_or_gaps(X: Matrix) -> tuple[Array, Matrix, Array]:
    """The columns in use, their values in float64, and what was subtracted. The bias makes up for any shift."""
    if is_sparse(X):
        columns, places = used_columns(X)
        return (
            columns,
            csr(X.data.astype(np.float64, copy=False), places, X.indptr, len(columns)),
            np.zeros(len(columns)),
        )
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
    rising, falling = dual.scores()
    ends = np.array([rising.max(), -falling.max()])
    return float(ends[np.isfinite(ends)].mean())
