"""The SVM's dual for two classes, solved by second-order SMO (Fan, Chen & Lin 2005) on working sets.

In signed multipliers β = y·λ: maximise Σ y·β − ½ βᵀKβ with Σ β = 0 and low ≤ β ≤ high. Its gradient is g = y − Kβ.
The violation is the largest g that may rise less the smallest g that may fall.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.jit import inlined, jit, vectorised
from kernmill.core.threads import stop_if_abandoned
from kernmill.kernels.operator import Gram

WORKING_SET = 768
WHOLE_GRAM_UP_TO = 1280
MOST_SMO_ROWS = 1 << 12
SHRINKS_BELOW = 0.6  # of the rows
SHRUNK_GAIN = 30  # by which the violation falls before the other rows are looked at again
_STEPS_BETWEEN_CHECKS = 200_000
_RANKS = 32 * 64  # of a row's distance from the worst violator: 64 for each doubling


@dataclass(frozen=True)
class Sizes:
    """How the exact SVM divides its work. They set its speed and its memory, and not its optimum."""

    start_rows: int = 2000  # the first candidates
    batch_rows: int = 8000  # the violators that a pass takes in, or as many as there are support vectors
    cells_from_mistakes: int = 32_000  # with more in the first pass, the second starts from cells
    cell_rows: int = 6000
    blocks_from: int = 30_000  # rows of a pair of classes; fewer take the driver less time than a few jobs
    block_rows: int = 2400  # on average, so that most are within MOST_SMO_ROWS
    working_set: int = 512  # of the driver's steps between two rounds of blocks
    tasks_a_core: int = 3  # enough for the cores to end together; on Spark a task costs about as much as a block
    values_worth_a_job: float = 5e8  # fewer kernel values take the driver less time
    one_gram_up_to: int = 7000  # rows of many small classes whose Gram matrix is kept whole


SIZES = Sizes()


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

    @staticmethod
    def of(y: Array, bounds: Array, multipliers: Array, sums: Array) -> Dual:
        """From λ in [0, bound], and the margins without the bias."""
        return Dual(y * multipliers, y * (1 - sums), (y * bounds).clip(max=0), (y * bounds).clip(min=0))

    def take(self, rows: Array) -> Dual:
        return Dual(self.beta[rows], self.gradient[rows], self.low[rows], self.high[rows])

    def violating_range(self) -> tuple[float, float]:
        """The largest gradient that may rise and the smallest that may fall. NaN if any gradient is."""
        top, bottom = _violating_range(self.beta, self.gradient, self.low, self.high)
        return top, bottom

    def violation(self) -> float:
        top, bottom = self.violating_range()
        return top - bottom

    def likely_to_move(self) -> Array:
        """Shrinking: all the rows but those at a bound whose gradient lies beyond the violating range."""
        rows = np.empty(len(self.beta), np.int64)
        return rows[: _list_likely_to_move(self.beta, self.gradient, self.low, self.high, rows)]

    def adopt(self, rows: Array, part: Dual, times: Callable[[Array, Array], Array]) -> bool:
        """Take over these rows' multipliers, and return whether any moved. `times` gives K[:, changed] @ steps."""
        moved = np.flatnonzero(part.beta != self.beta[rows])
        if len(moved):
            changed = rows[moved]
            self.gradient -= times(changed, part.beta[moved] - self.beta[changed])
            self.beta[rows] = part.beta
        return bool(len(moved))


def _solve_on_matrix(matrix: Array, dual: Dual, tol: float, effort: Effort, max_steps: float = math.inf) -> None:
    scratch = np.empty((3, len(matrix)))
    while max_steps > 0 and not effort.spent:
        allowed = int(min(max_steps, effort.steps, effort.most_taken - effort.taken, _STEPS_BETWEEN_CHECKS))
        steps = smo(matrix, dual.beta, dual.gradient, dual.low, dual.high, scratch, tol, allowed)
        effort.steps -= steps + 1
        effort.taken += steps
        max_steps -= steps
        if steps < allowed:
            break


def solve(gram: Gram, dual: Dual, tol: float, effort: Effort, whole_up_to: int = WHOLE_GRAM_UP_TO) -> None:
    """Improve the dual in place, from any feasible start, until its violation is under tol or the effort is spent."""
    if len(gram) <= whole_up_to:
        _solve_on_matrix(gram.matrix(), dual, tol, effort)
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
            working, part = solve_worst(gram, dual, working, max(0.9 * tol, violation / 10), effort)
        if not dual.adopt(working, part, kernel_rows.times):
            return


def solve_worst(
    gram: Gram, dual: Dual, previous: Array, tol: float, effort: Effort, size: int = WORKING_SET
) -> tuple[Array, Dual]:
    """The next working set, and its part of the dual, solved to tol."""
    working, room = np.empty(size, np.int64), (np.empty(len(gram), np.uint16), np.empty(_RANKS + 1, np.int32))
    working = working[: _list_working_set(dual.beta, dual.gradient, dual.low, dual.high, previous, working, *room)]
    part = dual.take(working)
    _solve_on_matrix(gram.take(working).matrix(), part, tol, effort, 20 * size)
    effort.steps -= size  # the update of the gradient is work too
    return working, part


@jit
def _list_working_set(
    beta: Array, gradient: Array, low: Array, high: Array, previous: Array, rows: Array, ranks: Array, counts: Array
) -> int:
    """Up to half are the last set's free rows, which stops zigzagging; the rest are each side's worst violators.

    Those are selected by counting. A row's rank is the leading bits of its distance from the worst.
    """
    free = count = 0
    for row in previous:
        free += low[row] < beta[row] < high[row]
    for row in previous:
        if low[row] < beta[row] < high[row]:
            rows[count], free = row, free - 1
            count += free < len(rows) // 2
    top, bottom = _violating_range(beta, gradient, low, high)
    wanted, first_rank = (len(rows) - count) // 2, np.float64((top - bottom) / 1024).view(np.int64) >> 46
    for worst, bound in ((top, high), (bottom, low)):
        for row in range(len(beta)):
            rank = (np.float64(abs(gradient[row] - worst)).view(np.int64) >> 46) - first_rank
            ranks[row] = min(max(rank, 0), _RANKS - 1) if beta[row] != bound[row] else _RANKS
        for row in rows[:count]:
            ranks[row] = _RANKS
        counts[:] = 0
        for row in range(len(beta)):
            counts[ranks[row]] += 1
        last_rank, left = 0, wanted
        while last_rank < _RANKS - 1 and counts[last_rank] < left:
            last_rank, left = last_rank + 1, left - counts[last_rank]
        for row in range(len(beta)):
            if ranks[row] <= last_rank and (ranks[row] < last_rank or left > 0):
                rows[count] = row
                count, left = count + 1, left - (ranks[row] == last_rank)
    return count


# A search for the best row is a maximum over integers, which vectorises: a float's bits with the row in the last 12.
_ROW = MOST_SMO_ROWS - 1
_MAGNITUDE = 2**63 - 1
_BARRED = 1e300


@inlined
def _in_order(bits: Any) -> Any:
    """From a float's bits to an integer that orders like it, and back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@jit
def _violating_range(beta: Array, gradient: Array, low: Array, high: Array) -> tuple[Any, Any]:
    lowest, highest = _in_order(np.float64(-np.inf).view(np.int64)), np.float64(np.inf).view(np.int64)
    top, bottom, largest = lowest, highest, np.int64(0)
    for row in range(len(beta)):
        bits = np.float64(gradient[row]).view(np.int64)
        top = max(top, _in_order(bits) if beta[row] < high[row] else lowest)
        bottom = min(bottom, _in_order(bits) if beta[row] > low[row] else highest)
        largest = max(largest, bits & _MAGNITUDE)
    if largest > highest:
        return np.nan, np.nan
    return np.int64(_in_order(top)).view(np.float64), np.int64(_in_order(bottom)).view(np.float64)


@jit
def _list_likely_to_move(beta: Array, gradient: Array, low: Array, high: Array, rows: Array) -> int:
    top, bottom = _violating_range(beta, gradient, low, high)
    slack, count = (top - bottom) / 8, 0
    for row in range(len(beta)):
        may_rise = (beta[row] < high[row]) & (gradient[row] >= bottom - slack)
        may_fall = (beta[row] > low[row]) & (gradient[row] <= top + slack)
        rows[count] = row
        count += may_rise | may_fall
    return count


@inlined
def _argmax_key(value: float, row: int) -> Any:
    """An integer that orders like the value, with the row in its last bits."""
    return (_in_order(np.float64(value).view(np.int64)) & ~_ROW) | row


@inlined
def _positive_argmax_key(value: float, row: int) -> Any:
    return (np.float64(value).view(np.int64) & ~_ROW) | row


@vectorised
def smo(
    gram: Array, beta: Array, gradient: Array, low: Array, high: Array, scratch: Array, tol: float, max_steps: int
) -> int:
    """Improve beta and its gradient in place, on at most 4,096 rows, until the violation is under tol.

    Returns the steps taken.
    """
    size = len(beta)
    diagonal, cannot_rise, cannot_fall = scratch[0], scratch[1], scratch[2]
    for row in range(size):
        diagonal[row] = gram[row, row]
        cannot_rise[row] = 0.0 if beta[row] < high[row] else _BARRED
        cannot_fall[row] = 0.0 if beta[row] > low[row] else _BARRED
    i = j = 0
    best: Any
    widest: Any
    step = 0.0
    for steps in range(max_steps + 1):
        # Apply the last step, g −= step·(K_i − K_j), and pick i = argmax g among the rows that may rise.
        row_i, row_j = gram[i], gram[j]
        best = -_MAGNITUDE
        for row in range(size):
            updated = gradient[row] - step * (np.float64(row_i[row]) - np.float64(row_j[row]))
            gradient[row] = updated
            best = max(best, _argmax_key(updated - cannot_rise[row], row))
        i = best & _ROW
        if steps == max_steps or cannot_rise[i] > 0:
            return steps
        # j = argmax (g_i − g_j)² / (K_ii + K_jj − 2·K_ij) among the rows that may fall.
        row_i, top, diagonal_i = gram[i], gradient[i], diagonal[i]
        best = widest = 0
        for row in range(size):
            gap = top - gradient[row] - cannot_fall[row]
            gap = gap if gap > 0 else 0.0
            curvature = diagonal_i + diagonal[row] - 2 * np.float64(row_i[row])
            gain = gap * gap / (curvature if curvature > 1e-12 else 1e-12)
            best = max(best, _positive_argmax_key(gain, row))
            widest = max(widest, np.float64(gap).view(np.int64))
        if widest < np.float64(tol).view(np.int64):
            return steps
        j = best & _ROW
        # The Newton step along β_i − β_j, cut at the bounds.
        room_i, room_j = high[i] - beta[i], beta[j] - low[j]
        curvature = max(diagonal_i + diagonal[j] - 2 * np.float64(row_i[j]), 1e-12)
        step = min((top - gradient[j]) / curvature, min(room_i, room_j))
        # Land on a bound exactly, also when rounding would leave a crumb.
        beta[i] = high[i] if step >= room_i * (1 - 1e-12) else beta[i] + step
        beta[j] = low[j] if step >= room_j * (1 - 1e-12) else beta[j] - step
        cannot_rise[i] = 0.0 if beta[i] < high[i] else _BARRED
        cannot_fall[j] = 0.0 if beta[j] > low[j] else _BARRED
        cannot_fall[i] = cannot_rise[j] = 0.0
    return max_steps
