"""Two-level SMO for one two-class problem: working sets outside, `smo` within. See `smo` for the notation."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.threads import stop_if_abandoned
from kernmill.svm.gram import Gram
from kernmill.svm.smo import smo

WORKING_SET = 768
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
        rising, falling = dual.scores()
        top, bottom = rising.max(), -falling.max()
        violation = float(top - bottom)
        if not violation >= tol:
            return
        # Shrinking: a row at a bound whose gradient lies beyond the violating range is unlikely to move.
        active = np.flatnonzero((rising >= bottom - violation / 8) | (-falling <= top + violation / 8))
        if len(active) < 0.6 * len(gram) and not kernel_rows.are_mostly_kept:
            working, part = active, dual.take(active)
            kernel_rows.forget()  # the smaller problem makes better use of the memory
            solve(gram.take(active), part, max(tol, violation / 30), effort)
        else:
            working = _working_set(dual, rising, falling, working)
            part = dual.take(working)
            target = max(0.9 * tol, violation / 10)
            solve_on_gram(gram.take(working).matrix(), part, target, effort, 20 * WORKING_SET)
            effort.steps -= WORKING_SET  # the update below is work too
        moved = np.flatnonzero(part.beta != dual.beta[working])
        if not len(moved):
            return
        changed = working[moved]
        dual.gradient -= kernel_rows.times(changed, part.beta[moved] - dual.beta[changed])
        dual.beta[working] = part.beta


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
