"""Two-level SMO for one two-class problem: working sets outside, `smo` within. See `smo` for the notation."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import stop_if_abandoned
from kernmill.kernels.operator import Gram
from kernmill.svm.smo import smo

WORKING_SET = 768
SHRINKS_BELOW = 0.6  # of the rows
SHRUNK_GAIN = 30  # by which the violation falls before the other rows are looked at again
WHOLE_GRAM_UP_TO = 1280
_STEPS_BETWEEN_CHECKS = 200_000


@dataclass
class Effort:
    """How much longer a solve may go on. `steps` is also charged for the work between SMO's steps."""

    steps: int
    deadline: float = math.inf
    most_taken: float = math.inf
    taken: int = 0  # SMO's own steps

    @property
    def spent(self) -> bool:
        stop_if_abandoned()
        return self.steps <= 0 or self.taken >= self.most_taken or time.monotonic() > self.deadline


@dataclass
class Dual:
    beta: Array
    gradient: Array
    low: Array
    high: Array

    def take(self, rows: Array) -> Dual:
        return Dual(self.beta[rows], self.gradient[rows], self.low[rows], self.high[rows])

    def scores(self) -> tuple[Array, Array]:
        """How much each row gains by rising, and by falling; −∞ where it cannot."""
        return (
            np.where(self.beta < self.high, self.gradient, -np.inf),
            np.where(self.beta > self.low, -self.gradient, -np.inf),
        )

    def violation(self) -> float:
        rising, falling = self.scores()
        return float(rising.max() + falling.max())

    def likely_to_move(self) -> Array:
        """Shrinking: all the rows but those at a bound whose gradient lies beyond the violating range."""
        rising, falling = self.scores()
        top, bottom = rising.max(), -falling.max()
        slack = (top - bottom) / 8
        return np.flatnonzero((rising >= bottom - slack) | (-falling <= top + slack))

    def adopt(self, rows: Array, part: Dual, times: Callable[[Array, Array], Array]) -> bool:
        """Take over these rows' multipliers, and return whether any moved. `times` gives K[:, changed] @ steps."""
        moved = np.flatnonzero(part.beta != self.beta[rows])
        if len(moved):
            changed = rows[moved]
            self.gradient -= times(changed, part.beta[moved] - self.beta[changed])
            self.beta[rows] = part.beta
        return bool(len(moved))


def solve_on_gram(matrix: Array, dual: Dual, tol: float, effort: Effort, max_steps: float = math.inf) -> None:
    scratch = np.empty((3, len(matrix)))
    while max_steps > 0 and not effort.spent:
        allowed = int(min(max_steps, effort.steps, effort.most_taken - effort.taken, _STEPS_BETWEEN_CHECKS))
        steps = smo(matrix, dual.beta, dual.gradient, dual.low, dual.high, scratch, tol, allowed)
        effort.steps -= steps + 1
        effort.taken += steps
        max_steps -= steps
        if steps < allowed:
            break


def solve(gram: Gram, dual: Dual, tol: float, effort: Effort) -> None:
    """Improve the dual in place, from any feasible start, until its violation is under tol or the effort is spent."""
    if len(gram) <= WHOLE_GRAM_UP_TO:
        solve_on_gram(gram.matrix(), dual, tol, effort)
        return
    kernel_rows = gram.columns()
    working = np.empty(0, np.int64)
    while not effort.spent:
        violation = dual.violation()
        if not violation >= tol:
            return
        active = dual.likely_to_move()
        if len(active) < SHRINKS_BELOW * len(gram) and not kernel_rows.are_mostly_kept:
            working, part = active, dual.take(active)
            kernel_rows.forget()  # the smaller problem makes better use of the memory
            solve(gram.take(active), part, max(tol, violation / SHRUNK_GAIN), effort)
        else:
            working, part = solve_worst(gram, dual, working, tol, effort)
        if not dual.adopt(working, part, kernel_rows.times):
            return


def solve_worst(gram: Gram, dual: Dual, previous: Array, tol: float, effort: Effort) -> tuple[Array, Dual]:
    """The next working set, and its improved part of the dual."""
    rising, falling = dual.scores()
    target = max(0.9 * tol, float(rising.max() + falling.max()) / 10)
    working = _working_set(dual, rising, falling, previous)
    part = dual.take(working)
    solve_on_gram(gram.take(working).matrix(), part, target, effort, 20 * WORKING_SET)
    effort.steps -= WORKING_SET  # the update of the gradient is work too
    return working, part


def _working_set(dual: Dual, rising: Array, falling: Array, previous: Array) -> Array:
    """Up to half are the last set's free rows, which stops zigzagging; the rest are each side's worst violators."""
    beta = dual.beta[previous]
    kept = previous[(beta > dual.low[previous]) & (beta < dual.high[previous])][-WORKING_SET // 2 :]
    count = (WORKING_SET - len(kept)) // 2
    chosen = [kept]
    for gains in (rising, falling):
        for taken in chosen:
            gains[taken] = -np.inf
        able = np.flatnonzero(gains > -np.inf)  # selection is slow among many equal values
        chosen.append(np.sort(able[np.argpartition(gains[able], -count)[-count:]]) if len(able) > count else able)
    return np.concatenate(chosen)
