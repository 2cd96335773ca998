"""L-BFGS, started from an estimate of the curvature, for objectives that cost a pass over the rows."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import stop_if_abandoned

_MEMORY = 10

Solve = Callable[[Array], Array]  # H⁻¹·gradient, for an estimate H of the Hessian


@dataclass
class LossSums:
    """Σ w·loss over some rows, and its gradient."""

    loss: float
    gradient: Array

    def merge(self, other: LossSums) -> LossSums:
        self.loss += other.loss
        self.gradient += other.gradient
        return self


@dataclass(frozen=True)
class Solution:
    parameters: Array
    objective: float
    converged: bool
    evaluations: int


def minimise(
    objective: Callable[[Array], LossSums],
    start: Array,
    solve: Solve,
    tol: float,
    most_steps: int,
    deadline: float = math.inf,
) -> Solution:
    """Stops when a Newton step would gain less than `tol` of the objective, or at the deadline."""
    evaluations = 0

    def evaluate(parameters: Array) -> LossSums:
        nonlocal evaluations
        stop_if_abandoned()
        evaluations += 1
        return objective(parameters)

    point, here = start, evaluate(start)
    history: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
    for _ in range(most_steps):
        direction = -_inverse_hessian_times(here.gradient, history, solve)
        slope = float(np.vdot(direction, here.gradient))
        if -slope / 2 <= tol * here.loss:
            return Solution(point, here.loss, True, evaluations)
        if time.monotonic() > deadline:
            break
        length = 1.0
        while not (there := evaluate(point + length * direction)).loss <= here.loss + 1e-4 * length * slope:
            length /= 3
            if length < 1e-6:  # rounding now outweighs what is left to gain
                return Solution(point, here.loss, -slope / 2 <= 1e-4 * here.loss, evaluations)
        step, change = length * direction, there.gradient - here.gradient
        if np.vdot(step, change) > 0:
            history.append((step, change))
        point, here = point + step, there
    return Solution(point, here.loss, False, evaluations)


def _inverse_hessian_times(gradient: Array, history: Sequence[tuple[Array, Array]], solve: Solve) -> Array:
    """L-BFGS's two loops (Nocedal and Wright, algorithm 7.4), over pairs of a step and its change in the gradient."""
    result, factors = gradient.copy(), []
    for step, change in reversed(history):
        factors.append(np.vdot(step, result) / np.vdot(step, change))
        result -= factors[-1] * change
    result = solve(result)
    if history:
        step, change = history[-1]
        result *= np.vdot(step, change) / np.vdot(change, solve(change))
    for (step, change), factor in zip(history, reversed(factors), strict=True):
        result += (factor - np.vdot(change, result) / np.vdot(step, change)) * step
    return result
